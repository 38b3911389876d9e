"""Which patients have hours to close, what was known in those hours, and closing them."""

from collections.abc import Sequence
from typing import NamedTuple

from bsiwatch.clinical.charts import Chart, rewind
from bsiwatch.clinical.times import end_of_hour
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.link import Command, Link


class Due(NamedTuple):
    place: Place
    hour: int


class OpenHours(NamedTuple):
    """`chart` is exact at the end of `first_hour`, and at every instant after it."""

    place: Place
    revision: int
    first_hour: int
    chart: Chart


class Closing(NamedTuple):
    place: Place
    revision: int
    in_icu: bool
    scores: list[Logged]


class Hours:
    def __init__(self, link: Link, lookback_hours: int, retention: int) -> None:
        self._link, self._lookback_hours, self._retention = link, lookback_hours, retention

    async def due(self, by_hour: int, each_partition: int = -1) -> list[Due]:
        """Every patient in a stay is due by the running hour, as are those heard of in it."""
        replies = await self._link.run(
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
            Due(Place.of_member(member), int(hour))
            for flat in replies
            for member, hour in zip(flat[::2], flat[1::2], strict=True)
        ]

    async def count_due(self, by_hour: int) -> int:
        commands = [(b"ZCOUNT", each.due, b"-inf", by_hour) for each in keys.ALL_PARTITIONS]
        return sum(await self._link.run(commands))

    async def read(self, due: Sequence[Due], last_hour: int) -> list[OpenHours]:
        replies = await self._link.run(
            [
                (
                    *(b"EVALSHA", scripts.READ_HOURS, 2),
                    *(place.stem + key for key in (keys.STATE, keys.CHANGES)),
                    *(hour, last_hour, self._lookback_hours),
                )
                for place, hour in due
            ]
        )
        found = []
        for (place, _), reply in zip(due, replies, strict=True):
            revision, first, stays, cultures, blocks, later = reply
            cells = codec.unpack_cells(b"".join(filter(None, blocks)))
            chart = Chart(
                place.patient,
                codec.unpack_stays(place.patient, stays),
                rewind(cells, codec.unpack_changes(later), end_of_hour(first)),
                codec.unpack_growth(place.patient, cultures),
            )
            found.append(OpenHours(place, revision, first, chart))
        return found

    async def close(self, closings: Sequence[Closing], last_hour: int) -> list[Logged]:
        """Returns the scores that no other worker had logged first."""
        counts = await self._link.run([self._close(each, last_hour) for each in closings])
        return [
            score
            for each, count in zip(closings, counts, strict=True)
            for score in each.scores[len(each.scores) - count :]
        ]

    def _close(self, closing: Closing, last_hour: int) -> Command:
        place = closing.place
        own = (keys.STATE, keys.VERSIONS, keys.CHANGES, keys.HOURLY)
        scores = ((each.result.at, codec.pack_score(each)) for each in closing.scores)
        return (
            *(b"EVALSHA", scripts.CLOSE_HOURS, 6),
            *(place.stem + key for key in own),
            *(place.partition.journal, place.partition.due),
            *(place.member, closing.revision, int(closing.in_icu), last_hour, self._retention),
            *(part for score in scores for part in score),
        )
