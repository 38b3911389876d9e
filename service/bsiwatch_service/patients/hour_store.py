"""Which patients have hours to close, what was known in those hours, and closing them."""

from collections.abc import Sequence
from typing import NamedTuple

from bsiwatch.clinical.charts import Chart, rewind
from bsiwatch.clinical.times import DAY, HOUR, end_of_hour
from bsiwatch.windows.builder import MAX_CARRY_HOURS, WINDOW_HOURS
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import PatientKeys

_CLOSE_HOURS = scripts.load(__name__, "close_hours")
_READ_HOURS = scripts.load(__name__, "read_hours")
# Redis keeps official scores this long, and likewise a patient who has left and gets no new events.
HISTORY_DAYS = 32
MAX_LOOKBACK_HOURS = WINDOW_HOURS + MAX_CARRY_HOURS


class DuePatient(NamedTuple):
    """A patient with hours to close, and the first of those hours."""

    patient_keys: PatientKeys
    hour: int


class OpenHours(NamedTuple):
    """A patient's hours that are not yet closed.

    `chart` is exact at the end of `first_hour`, and at every instant after it.
    """

    patient_keys: PatientKeys
    revision: int
    first_hour: int
    chart: Chart


class HourlyScore(NamedTuple):
    """One bundle's score of one hour, with where the patient was and the last values it saw."""

    stored_score: StoredScore
    champion: bool
    location: str | None
    latest_values: bytes


class HourClosing(NamedTuple):
    """One patient's hourly scores, ready to log."""

    patient_keys: PatientKeys
    revision: int
    in_icu: bool
    scores: list[HourlyScore]


class HourStore:
    """The Redis commands that find, read and close patients' hours."""

    def __init__(self, client: RedisClient, retention: int) -> None:
        self._client = client
        self._retention = retention
        self._history = max(HISTORY_DAYS * DAY, retention)

    async def complete_since(
        self, patient_keys: PatientKeys, kinds: Sequence[bool], now: int
    ) -> int | None:
        """Return the instant before which the patient's scores may have left Redis.

        It is None if none has left. `kinds` lists the values of `official` wanted.
        """
        bits = await self._client.run(
            [
                (b"GETBIT", patient_keys.partition.thinned, patient_keys.thinned_bit(official))
                for official in kinds
            ]
        )
        ages = [
            self._history if k else self._retention
            for k, bit in zip(kinds, bits, strict=True)
            if bit
        ]
        return now - min(ages) if ages else None

    async def due(self, by_hour: int, per_partition: int = -1) -> list[DuePatient]:
        """Return the patients with an hour to close by `by_hour`.

        Every patient in a stay is due by the running hour, as is anyone with an event in it.
        """
        replies = await self._client.run(
            [
                (
                    b"ZRANGEBYSCORE",
                    partition.due,
                    b"-inf",
                    by_hour,
                    b"WITHSCORES",
                    b"LIMIT",
                    0,
                    per_partition,
                )
                for partition in keys.ALL_PARTITIONS
            ]
        )
        return [
            DuePatient(PatientKeys.of_member(member), int(hour))
            for flat in replies
            for member, hour in zip(flat[::2], flat[1::2], strict=True)
        ]

    async def count_due(self, by_hour: int) -> int:
        commands = [
            (b"ZCOUNT", partition.due, b"-inf", by_hour) for partition in keys.ALL_PARTITIONS
        ]
        return sum(await self._client.run(commands))

    async def read(self, due: Sequence[DuePatient], last_hour: int) -> list[OpenHours]:
        replies = await self._client.run(
            [
                (
                    *(b"EVALSHA", _READ_HOURS, 2),
                    *(patient_keys.key_prefix + key for key in (keys.STATE, keys.CHANGES)),
                    *(hour, last_hour, MAX_LOOKBACK_HOURS),
                )
                for patient_keys, hour in due
            ]
        )
        open_hours = []
        for (patient_keys, _), reply in zip(due, replies, strict=True):
            revision, first, stays, cultures, blocks, readings, later = reply
            cells = codec.unpack_cells(b"".join(filter(None, blocks)))
            chart = Chart(
                patient_keys.patient,
                codec.unpack_stays(patient_keys.patient, stays),
                rewind(cells, codec.unpack_changes(later), end_of_hour(first)),
                codec.unpack_growth(patient_keys.patient, cultures),
                readings=codec.unpack_readings(b"".join(filter(None, readings))),
            )
            open_hours.append(OpenHours(patient_keys, revision, first, chart))
        return open_hours

    async def close(self, closings: Sequence[HourClosing], last_hour: int) -> list[StoredScore]:
        """Log the scores, and return those of the champion that no other worker logged first."""
        before = await self._client.run([self._close(closing, last_hour) for closing in closings])
        return [
            score.stored_score
            for closing, closed in zip(closings, before, strict=True)
            for score in closing.scores
            if score.champion and score.stored_score.result.at // HOUR > closed
        ]

    def _close(self, closing: HourClosing, last_hour: int) -> Command:
        patient_keys = closing.patient_keys
        partition = patient_keys.partition
        used = (*patient_keys.keys(), partition.thinned, partition.journal, *partition.indexes)
        return (
            *(b"EVALSHA", _CLOSE_HOURS, len(used)),
            *used,
            *(patient_keys.member, closing.revision, int(closing.in_icu), last_hour),
            *(self._retention, self._history, patient_keys.thinned_bit(official=False)),
            *(part for score in closing.scores for part in _pack(score)),
        )


def _pack(score: HourlyScore) -> Command:
    context = b"%b\0%b" % ((score.location or "").encode(), score.latest_values)
    kind = b"hourly" if score.champion else b"challenger"
    return score.stored_score.result.at, kind, codec.pack_score(score.stored_score), context
