"""The journal: each partition's stream of all that is still to be archived."""

from collections.abc import Iterable, Mapping

from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.keys import Partition
from bsiwatch_service.store.scripts import even_when_full

_REPACK = scripts.load(__name__, "repack")
# An entry's id, and its fields and values in turn.
JournalEntry = tuple[bytes, list[bytes]]
_TIMEOUT_SECONDS = 10


class Journal:
    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def add(self, entries: Iterable[tuple[Partition, Command]]) -> None:
        await self._client.run(
            [even_when_full(b"XADD", each.journal, b"*", *fields) for each, fields in entries]
        )

    async def lengths(self) -> list[int]:
        return await self._client.run([(b"XLEN", each.journal) for each in keys.ALL_PARTITIONS])

    async def ends(self) -> dict[Partition, bytes]:
        """The newest entry of each journal that has any."""
        replies = await self._client.run(
            [(b"XREVRANGE", each.journal, b"+", b"-", b"COUNT", 1) for each in keys.ALL_PARTITIONS],
            _TIMEOUT_SECONDS,
        )
        return {
            p: found[0][0] for p, found in zip(keys.ALL_PARTITIONS, replies, strict=True) if found
        }

    async def read(
        self, partition: Partition, after: bytes, last: bytes, most: int
    ) -> list[JournalEntry]:
        """Only what the replicas have too, since a failover would undo the rest."""
        command = (b"XRANGE", partition.journal, b"(" + after, last, b"COUNT", most)
        entries: list[JournalEntry] = (
            await self._client.run([command], _TIMEOUT_SECONDS, settled=True)
        )[0]
        return entries

    async def trim(self, through: Mapping[Partition, bytes]) -> None:
        for partition, last in through.items():  # one at a time, so that requests get their turn
            milliseconds, number = last.split(b"-")
            first_kept = b"%b-%d" % (milliseconds, int(number) + 1)
            command = (b"XTRIM", partition.journal, b"MINID", first_kept)
            await self._client.run([command], _TIMEOUT_SECONDS)

    async def repack(self, partitions: Iterable[Partition]) -> None:
        commands = [(b"EVALSHA", _REPACK, 1, each.journal) for each in partitions]
        await self._client.run(commands, _TIMEOUT_SECONDS)
