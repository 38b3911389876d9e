"""Patients' alerts in Redis, the indexes of who is due a check, and counts of the alert burden."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import orjson

from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.stays import Stay
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import ALL_PARTITIONS, Partition, PatientKeys

# These name sorted sets of `Partition`.
Index = Literal["alerted", "standing", "outbox", "closed"]
BURDEN_DAYS = 90
_BURDEN_MILLISECONDS = (BURDEN_DAYS + 1) * 86_400_000
_NO_HOUR = -(2**20)
_READ = scripts.load(__name__, "read_alerts")
_COMMIT = scripts.load(__name__, "commit_alerts")
_RETIRE = scripts.load(__name__, "retire_alerts")
# Each count is keyed by a UTC day, a unit and a name.
BurdenCounts = Counter[tuple[int, str, str]]


class StoredAlerts(NamedTuple):
    """One patient's stored alerts, with what is needed to update them.

    `hourly` has the official scores after the last committed hour, oldest first.
    """

    patient_keys: PatientKeys
    revision: bytes
    record: bytes
    stays: list[Stay]
    cultures: list[Culture]
    hourly: list[StoredScore]
    merged_into: PatientKeys | None


class AlertChange(NamedTuple):
    """A change to one patient's alerts, ready to commit.

    None in `alerted_at` or `check_at` takes the patient out of that index.
    """

    before: StoredAlerts
    record: bytes
    hour: int | None
    alerted_at: int | None
    check_at: int | None
    has_pending_notifications: bool
    records: Sequence[tuple[int, Mapping[str, object]]]
    counts: BurdenCounts


class AlertStore:
    """The Redis commands that read and write alerts."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def read(self, patients: Sequence[PatientKeys]) -> list[StoredAlerts]:
        """Return each patient's alerts. An unknown, erased or retired patient has no stays."""
        suffixes = (keys.ALERTS, keys.STATE, keys.HOURLY)
        replies = await self._client.run(
            [
                (b"EVALSHA", _READ, 3, *(patient_keys.key_prefix + key for key in suffixes))
                for patient_keys in patients
            ]
        )
        return [
            StoredAlerts(
                patient_keys,
                revision,
                record,
                codec.unpack_stays(patient_keys.patient, stays),
                [codec.unpack_fact(patient_keys.patient, line) for line in cultures.splitlines()],
                list(map(codec.unpack_score, hourly)),
                PatientKeys.of_member(into) if into else None,
            )
            for patient_keys, (revision, record, stays, cultures, into, hourly) in zip(
                patients, replies, strict=True
            )
        ]

    async def commit(self, changes: Sequence[AlertChange]) -> list[bool]:
        """Apply each change atomically, and return which were applied.

        One is skipped if the patient's alerts have changed since they were read.
        """
        return list(map(bool, await self._client.run(list(map(_commit, changes)))))

    async def retire(self, before: StoredAlerts) -> bool:
        patient_keys = before.patient_keys
        script_keys = (
            patient_keys.key_prefix + keys.ALERTS,
            patient_keys.partition.closed,
            *patient_keys.partition.alert_indexes,
        )
        return bool(
            await self._client.one(
                b"EVALSHA", _RETIRE, 5, *script_keys, patient_keys.member, before.revision
            )
        )

    async def members(
        self,
        *ranges: tuple[Index, int | None, int | None],
        partitions: Sequence[Partition] = ALL_PARTITIONS,
    ) -> dict[bytes, float]:
        """Return the patients within any of these inclusive ranges, each with their score."""
        replies = await self._client.run(
            [
                (
                    *(b"ZRANGEBYSCORE", getattr(partition, index)),
                    *(b"-inf" if low is None else low, b"+inf" if high is None else high),
                    b"WITHSCORES",
                )
                for index, low, high in ranges
                for partition in partitions
            ]
        )
        return {member: float(score) for flat in replies for member, score in _pairs(flat)}

    async def counts(self, days: Iterable[int]) -> BurdenCounts:
        counts: BurdenCounts = Counter()
        for day in days:
            commands = [(b"HGETALL", _burden(partition, day)) for partition in ALL_PARTITIONS]
            for flat in await self._client.run(commands):
                for field, count in _pairs(flat):
                    name, _, location = field.decode().partition(" ")
                    counts[day, location, name] += int(count)
        return counts

    async def forget_counts(self, days: Iterable[int]) -> None:
        await self._client.run(
            [(b"UNLINK", _burden(partition, day)) for day in days for partition in ALL_PARTITIONS]
        )


def _commit(change: AlertChange) -> Command:
    before = change.before
    patient_keys = before.patient_keys
    partition = before.patient_keys.partition
    days = {day: number for number, day in enumerate({day for day, *_ in change.counts}, 1)}
    counts = [
        (days[day], f"{name} {unit}", str(n)) for (day, unit, name), n in change.counts.items()
    ]
    return (
        *(b"EVALSHA", _COMMIT, 8 + len(days)),
        *(patient_keys.key_prefix + key for key in (keys.ALERTS, keys.STATE, keys.HOURLY)),
        *(partition.closed, partition.journal),
        *partition.alert_indexes,
        *(_burden(partition, day) for day in days),
        *(patient_keys.member, before.revision),
        b"" if change.record == before.record else change.record,
        _NO_HOUR if change.hour is None else change.hour,
        *(b"" if instant is None else instant for instant in (change.alerted_at, change.check_at)),
        *(int(change.has_pending_notifications), orjson.dumps(counts), _BURDEN_MILLISECONDS),
        *(
            part
            for at, body in change.records
            for part in codec.pack_record("alert", at, body, patient_keys.member)
        ),
    )


def _burden(partition: Partition, day: int) -> bytes:
    return partition.prefix + b"burden:%d" % day


def _pairs(flat: list[bytes]) -> Iterable[tuple[bytes, bytes]]:
    return zip(flat[::2], flat[1::2], strict=True)
