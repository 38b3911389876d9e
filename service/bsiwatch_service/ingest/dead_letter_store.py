"""Messages that could not be wholly used. They are patient data, so they are bounded."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from bsiwatch.clinical.times import DAY
from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import Command, Link
from bsiwatch_service.store.clock import wall_time

# Two shelves, so that a flood of unmapped codes cannot push out a reject.
Shelf = Literal["rejected", "unmapped"]
SHELVES: tuple[Shelf, ...] = get_args(Shelf)
MOST_MESSAGES = 10_000
MOST_BYTES = 32 * 1024 * 1024
KEPT_DAYS = 14

_KEEP = scripts.load(__name__, "keep")
# A sorted set of ids by when they came, a hash of their bodies, and a hash of their notes.
_KEYS = {
    shelf: [
        keys.COMMON.prefix + f"{shelf}:{part}".encode() for part in ("order", "bodies", "notes")
    ]
    for shelf in SHELVES
}


class Label(NamedTuple):
    received_at: int
    id: str
    shelf: Shelf


class Shelves:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def put(self, messages: Sequence[tuple[Label, bytes, bytes]]) -> None:
        """Each with its body and its note."""
        await self._link.run([_command(*each) for each in messages])

    async def remove(self, labels: Sequence[Label]) -> None:
        await self._link.run([_command(each, b"", b"") for each in labels])

    async def drop_old(self) -> None:
        await self.remove([Label(0, "none", shelf) for shelf in SHELVES])

    async def labels(self) -> list[Label]:
        """The oldest first."""
        reads = [(b"ZRANGE", _KEYS[shelf][0], 0, -1, b"WITHSCORES") for shelf in SHELVES]
        return sorted(
            Label(int(float(time)), name.decode(), shelf)
            for shelf, flat in zip(SHELVES, await self._link.run(reads), strict=True)
            for name, time in zip(flat[::2], flat[1::2], strict=True)
        )

    async def sizes(self) -> dict[Shelf, int]:
        counts = await self._link.run([(b"ZCARD", _KEYS[shelf][0]) for shelf in SHELVES])
        return dict(zip(SHELVES, counts, strict=True))

    async def bodies(self, labels: Sequence[Label]) -> list[bytes | None]:
        return await self._link.run(
            [(b"HGET", _KEYS[e.shelf][1], e.id.encode()) for e in labels], 5
        )

    async def notes(self, labels: Sequence[Label]) -> list[bytes | None]:
        return await self._link.run(
            [(b"HGET", _KEYS[e.shelf][2], e.id.encode()) for e in labels], 5
        )


def _command(label: Label, body: bytes, note: bytes) -> Command:
    limits = (MOST_MESSAGES, MOST_BYTES, wall_time() - KEPT_DAYS * DAY)
    message = (label.id.encode(), label.received_at, body, note)
    return (b"EVALSHA", _KEEP, 3, *_KEYS[label.shelf], *message, *limits)
