"""The log of recent scores. Nothing in it ever changes, and the archive has the older ones."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bsiwatch.scoring.results import Legend
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.client import Command, Link
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.scripts import even_when_full

_LOG_SCORE = scripts.load(__name__, "log_score")
_SETTLING_SECONDS, _SETTLING_LOOKS = 0.5, 50


class Entry(NamedTuple):
    logged: Logged
    official: bool


class ScoreLog:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._legends: dict[str, Legend] = {}

    async def register(self, legend: Legend) -> None:
        """Store a bundle's legend, so that its scores can be read after the bundle is gone."""
        packed = codec.pack_legend(legend)
        await self._link.one(*even_when_full(b"HSET", keys.LEGENDS, legend.model.encode(), packed))
        self._legends[legend.model] = legend

    def known_legend(self, model: str) -> Legend:
        """That of a bundle which this worker has registered."""
        return self._legends[model]

    async def legend(self, model: str) -> Legend:
        if model not in self._legends:
            packed = await self._link.one(b"HGET", keys.LEGENDS, model.encode())
            self._legends[model] = codec.unpack_legend(packed)
        return self._legends[model]

    def commands(self, scores: Sequence[tuple[Place, Logged]]) -> list[Command]:
        return [_add(place, logged) for place, logged in scores]

    async def history(
        self, place: Place, since: int | None, until: int | None, kinds: Sequence[bool], limit: int
    ) -> list[Entry]:
        """The newest `limit`, oldest first. `kinds` lists the values of `official` wanted."""
        # A score is logged just after its caller is answered, and that caller may be asking.
        for _ in range(_SETTLING_LOOKS):
            if await self._link.one(b"ZSCORE", place.partition.unscored, place.member) is None:
                break
            await asyncio.sleep(_SETTLING_SECONDS / _SETTLING_LOOKS)
        bounds = (b"+inf" if until is None else until, b"-inf" if since is None else since)
        replies = await self._link.run(
            [
                (
                    b"ZREVRANGEBYSCORE",
                    place.stem + (keys.HOURLY if official else keys.SCORES),
                    *(*bounds, b"LIMIT", 0, limit),
                )
                for official in kinds
            ]
        )
        return in_order(
            Entry(codec.unpack_score(packed), official)
            for official, members in zip(kinds, replies, strict=True)
            for packed in members
        )[-limit:]


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda each: (each.logged.result.at, each.logged.revision))


def _add(place: Place, logged: Logged) -> Command:
    return (
        *(b"EVALSHA", _LOG_SCORE, b"4"),
        *(place.stem + keys.STATE, place.stem + keys.SCORES),
        *(place.partition.journal, place.partition.unscored),
        *(place.member, logged.revision, logged.result.at, codec.pack_score(logged)),
    )
