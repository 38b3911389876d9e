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
# How long Redis keeps official scores, and a patient who has left and is no more heard of.
HISTORY_DAYS = 32
MAX_LOOKBACK_HOURS = WINDOW_HOURS + MAX_CARRY_HOURS


class DuePatient(NamedTuple):
    place: PatientKeys
    hour: int


class OpenHours(NamedTuple):
    """`chart` is exact at the end of `first_hour`, and at every instant after it."""

    place: PatientKeys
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
    place: PatientKeys
    revision: int
    in_icu: bool
    scores: list[HourlyScore]


class HourStore:
    def __init__(self, client: RedisClient, retention: int) -> None:
        self._client = client
        self._retention = retention
        self._history = max(HISTORY_DAYS * DAY, retention)

    async def whole_since(self, place: PatientKeys, kinds: Sequence[bool], now: int) -> int | None:
        """The patient's scores from before this may have left Redis. None if none has.

        `kinds` lists the values of `official` wanted.
        """
        bits = await self._client.run(
            [(b"GETBIT", place.partition.thinned, place.thinned_bit(each)) for each in kinds]
        )
        ages = [
            self._history if k else self._retention
            for k, bit in zip(kinds, bits, strict=True)
            if bit
        ]
        return now - min(ages) if ages else None

    async def due(self, by_hour: int, each_partition: int = -1) -> list[DuePatient]:
        """Every patient in a stay is due by the running hour, as are those heard of in it."""
        replies = await self._client.run(
            [
                (
                    b"ZRANGEBYSCORE",
                    each.due,
                    b"-inf",
                    by_hour,
                    b"WITHSCORES",
                    b"LIMIT",
                    0,
                    each_partition,
                )
                for each in keys.ALL_PARTITIONS
            ]
        )
        return [
            DuePatient(PatientKeys.of_member(member), int(hour))
            for flat in replies
            for member, hour in zip(flat[::2], flat[1::2], strict=True)
        ]

    async def count_due(self, by_hour: int) -> int:
        commands = [(b"ZCOUNT", each.due, b"-inf", by_hour) for each in keys.ALL_PARTITIONS]
        return sum(await self._client.run(commands))

    async def read(self, due: Sequence[DuePatient], last_hour: int) -> list[OpenHours]:
        replies = await self._client.run(
            [
                (
                    *(b"EVALSHA", _READ_HOURS, 2),
                    *(place.key_prefix + key for key in (keys.STATE, keys.CHANGES)),
                    *(hour, last_hour, MAX_LOOKBACK_HOURS),
                )
                for place, hour in due
            ]
        )
        found = []
        for (place, _), reply in zip(due, replies, strict=True):
            revision, first, stays, cultures, blocks, readings, later = reply
            cells = codec.unpack_cells(b"".join(filter(None, blocks)))
            chart = Chart(
                place.patient,
                codec.unpack_stays(place.patient, stays),
                rewind(cells, codec.unpack_changes(later), end_of_hour(first)),
                codec.unpack_growth(place.patient, cultures),
                readings=codec.unpack_readings(b"".join(filter(None, readings))),
            )
            found.append(OpenHours(place, revision, first, chart))
        return found

    async def close(self, closings: Sequence[HourClosing], last_hour: int) -> list[StoredScore]:
        """Returns the champion's scores that no other worker had logged first."""
        before = await self._client.run([self._close(each, last_hour) for each in closings])
        return [
            score.stored_score
            for each, closed in zip(closings, before, strict=True)
            for score in each.scores
            if score.champion and score.stored_score.result.at // HOUR > closed
        ]

    def _close(self, closing: HourClosing, last_hour: int) -> Command:
        place = closing.place
        partition = place.partition
        used = (*place.keys(), partition.thinned, partition.journal, *partition.indexes)
        return (
            *(b"EVALSHA", _CLOSE_HOURS, len(used)),
            *used,
            *(place.member, closing.revision, int(closing.in_icu), last_hour),
            *(self._retention, self._history, place.thinned_bit(official=False)),
            *(part for score in closing.scores for part in _pack(score)),
        )


def _pack(score: HourlyScore) -> Command:
    context = b"%b\0%b" % ((score.location or "").encode(), score.latest_values)
    kind = b"hourly" if score.champion else b"challenger"
    return score.stored_score.result.at, kind, codec.pack_score(score.stored_score), context
