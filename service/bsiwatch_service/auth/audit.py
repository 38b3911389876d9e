"""The audit trail: who read which patient, and who changed what. It is kept in the archive."""

from collections.abc import Iterable, Mapping

from bsiwatch.clinical.times import MINUTE
from bsiwatch_service.logs import request_id
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.codec import pack_record
from bsiwatch_service.store.keys import Partition, PatientKeys
from bsiwatch_service.store.scripts import even_when_full

# A board polls every second, so within this time a worker records a repeated read only once.
READ_MINUTES = 15
_MAX_READS_REMEMBERED = 200_000


def audit_entry(
    by: str, action: str, details: Mapping[str, object], member: bytes = b""
) -> Command:
    """Return the journal fields of an audit entry. Its time is always the wall clock's."""
    body = {"by": by, "action": action, "request_id": request_id.get().decode() or None}
    return pack_record("audit", wall_time(), body | {"details": details}, member)


class AuditLog:
    """Writes the audit trail.

    Each call returns once its entries are durable, so nothing is shown that was not recorded.
    """

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._period = 0
        self._recorded: set[tuple[str, str, bytes]] = set()

    async def read(self, by: str, action: str, patients: Iterable[PatientKeys]) -> None:
        period = wall_time() // (READ_MINUTES * MINUTE)
        if period != self._period or len(self._recorded) > _MAX_READS_REMEMBERED:
            self._period = period
            self._recorded = set()
        new = [
            patient_keys
            for patient_keys in patients
            if (by, action, patient_keys.member) not in self._recorded
        ]
        for start in range(0, len(new), 1000):
            batch = new[start : start + 1000]
            await self._append(
                (patient_keys.partition, audit_entry(by, action, {}, patient_keys.member))
                for patient_keys in batch
            )
            self._recorded.update((by, action, patient_keys.member) for patient_keys in batch)

    async def change(
        self,
        by: str,
        action: str,
        details: Mapping[str, object],
        patient_keys: PatientKeys | None = None,
    ) -> None:
        """Record a change.

        Only an entry with `patient_keys` is erased with its patient, so no other may name one.
        """
        partition = patient_keys.partition if patient_keys else keys.COMMON
        member = patient_keys.member if patient_keys else b""
        await self._append([(partition, audit_entry(by, action, details, member))])

    async def _append(self, entries: Iterable[tuple[Partition, Command]]) -> None:
        await self._client.run(
            [
                even_when_full(b"XADD", partition.journal, b"*", *entry)
                for partition, entry in entries
            ]
        )
