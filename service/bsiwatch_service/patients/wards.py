"""The small reads that let a page tell what has changed, without reading whole patients."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from bsiwatch.clinical.events import Patient, StayEvent
from bsiwatch.clinical.stays import Stay
from bsiwatch_service.store import codec, keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import ALL_PARTITIONS, PatientKeys

# A cursor says how far each partition's index of changed stays has been read.
Cursor = list[int]


class PatientVersion(NamedTuple):
    """A patient's version. While it stays the same, so does all that is stored of them."""

    revision: bytes | None
    closed_hour: bytes | None
    merged_into: bytes | None
    alerts: bytes | None


class WardReader:
    """Reads patients' movements, versions and official scores for the pages."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def cursor(self) -> Cursor:
        replies = await self._client.run(
            [(b"ZRANGE", partition.moved, -1, -1, b"WITHSCORES") for partition in ALL_PARTITIONS]
        )
        return [int(float(flat[1])) if flat else 0 for flat in replies]

    async def moved_since(self, cursor: Cursor) -> tuple[list[PatientKeys], Cursor]:
        """Return the patients admitted, moved or discharged since `cursor`, and the next cursor."""
        replies = await self._client.run(
            [
                (b"ZRANGEBYSCORE", partition.moved, seen + 1, b"+inf", b"WITHSCORES")
                for partition, seen in zip(ALL_PARTITIONS, cursor, strict=True)
            ]
        )
        moved = [PatientKeys.of_member(member) for flat in replies for member in flat[::2]]
        return moved, [
            int(float(flat[-1])) if flat else seen
            for flat, seen in zip(replies, cursor, strict=True)
        ]

    async def due(self, by_hour: int) -> AsyncIterator[list[PatientKeys]]:
        """Yield the patients of `HourStore.due` by partition, so that a worker is never held up."""
        for partition in ALL_PARTITIONS:
            members = await self._client.one(b"ZRANGEBYSCORE", partition.due, b"-inf", by_hour)
            yield list(map(PatientKeys.of_member, members))

    async def stays(self, patients: Sequence[PatientKeys]) -> list[list[Stay]]:
        return [codec.unpack_stays(*pair) for pair in await self._stay_lines(patients)]

    async def stay_events(self, patients: Sequence[PatientKeys]) -> dict[Patient, list[StayEvent]]:
        return {
            patient: [codec.unpack_fact(patient, line) for line in lines.splitlines()]
            for patient, lines in await self._stay_lines(patients)
        }

    async def _stay_lines(self, patients: Sequence[PatientKeys]) -> list[tuple[Patient, bytes]]:
        replies = await self._client.run(
            [(b"HGET", patient_keys.key_prefix + keys.STATE, b"stays") for patient_keys in patients]
        )
        return [
            (patient_keys.patient, lines or b"")
            for patient_keys, lines in zip(patients, replies, strict=True)
        ]

    async def versions(self, patients: Sequence[PatientKeys]) -> list[PatientVersion]:
        replies = await self._client.run(
            [
                (b"HMGET", patient_keys.key_prefix + keys.STATE, b"revision", b"hour", b"into")
                for patient_keys in patients
            ]
            + [
                (b"HGET", patient_keys.key_prefix + keys.ALERTS, b"revision")
                for patient_keys in patients
            ]
        )
        return [
            PatientVersion(revision, hour, into, alerts)
            for (revision, hour, into), alerts in zip(
                replies, replies[len(patients) :], strict=False
            )
        ]

    async def hourly(self, patients: Sequence[PatientKeys], since: int) -> list[list[StoredScore]]:
        """Return each patient's official scores from this instant on, oldest first."""
        replies = await self._client.run(
            [
                (b"ZRANGEBYSCORE", patient_keys.key_prefix + keys.HOURLY, since, b"+inf")
                for patient_keys in patients
            ]
        )
        return [list(map(codec.unpack_score, members)) for members in replies]
