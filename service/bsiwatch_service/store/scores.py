"""The log of scores. Nothing in it ever changes."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from bsiwatch.scoring.results import Legend
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.link import Command, Link

_SETTLING_SECONDS, _SETTLING_LOOKS = 0.5, 50


class Entry(NamedTuple):
    logged: Logged
    official: bool


class ScoreLog:
    def __init__(self, link: Link, legend: Legend) -> None:
        self._link, self._legend = link, legend
        self._legends = {legend.model: legend}
        self._registered = False

    async def register(self) -> None:
        """Store the bundle's legend, so that its scores can be read after the bundle is gone."""
        if not self._registered:
            model = self._legend.model.encode()
            await self._link.one(b"HSETNX", keys.LEGENDS, model, codec.pack_legend(self._legend))
            self._registered = True

    async def legend(self, model: str) -> Legend:
        if model not in self._legends:
            packed = await self._link.one(b"HGET", keys.LEGENDS, model.encode())
            self._legends[model] = codec.unpack_legend(packed)
        return self._legends[model]

    async def commands(self, scores: Sequence[tuple[Place, Logged]]) -> list[Command]:
        await self.register()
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
        entries = [
            Entry(codec.unpack_score(packed), official)
            for official, members in zip(kinds, replies, strict=True)
            for packed in members
        ]
        entries.sort(key=lambda each: (each.logged.result.at, each.logged.revision))
        return entries[-limit:]


def _add(place: Place, logged: Logged) -> Command:
    return (
        *(b"EVALSHA", scripts.LOG_SCORE, b"4"),
        *(place.stem + keys.STATE, place.stem + keys.SCORES),
        *(place.partition.journal, place.partition.unscored),
        *(place.member, logged.revision, logged.result.at, codec.pack_score(logged)),
    )
