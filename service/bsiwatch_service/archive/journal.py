"""The journal: each partition's stream of all that is still to be archived."""

from collections.abc import Iterable, Mapping

from bsiwatch_service.archive.entries import RawEntry
from bsiwatch_service.store import scripts
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.keys import ALL_PARTITIONS, Partition

_REPACK = scripts.load(__name__, "repack")
_TIMEOUT_SECONDS = 10


class Journal:
    """Reads and trims the streams. Whatever changes state appends to them in the same script."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def length(self) -> int:
        commands = [(b"XLEN", partition.journal) for partition in ALL_PARTITIONS]
        return sum(await self._client.run(commands))

    async def ends(self) -> dict[Partition, bytes]:
        """Return the id of the newest entry of each stream that has any."""
        commands = [
            (b"XREVRANGE", partition.journal, b"+", b"-", b"COUNT", 1)
            for partition in ALL_PARTITIONS
        ]
        replies = await self._client.run(commands, _TIMEOUT_SECONDS)
        return {
            partition: entries[0][0]
            for partition, entries in zip(ALL_PARTITIONS, replies, strict=True)
            if entries
        }

    async def read(
        self, partition: Partition, after: bytes, last: bytes, limit: int
    ) -> list[RawEntry]:
        """Return only entries that the replicas have too, since a failover would undo the rest."""
        command = (b"XRANGE", partition.journal, b"(" + after, last, b"COUNT", limit)
        (entries,) = await self._client.run([command], _TIMEOUT_SECONDS, settled=True)
        return list(entries)

    async def trim(self, through: Mapping[Partition, bytes]) -> None:
        # Streams are trimmed one at a time, so that requests get their turn.
        for partition, last in through.items():
            milliseconds, number = last.split(b"-")
            first_kept = b"%b-%d" % (milliseconds, int(number) + 1)
            command = (b"XTRIM", partition.journal, b"MINID", first_kept)
            await self._client.run([command], _TIMEOUT_SECONDS)

    async def repack(self, partitions: Iterable[Partition]) -> None:
        """Write these streams afresh, so that Redis keeps no bytes of trimmed entries."""
        commands = [(b"EVALSHA", _REPACK, 1, partition.journal) for partition in partitions]
        await self._client.run(commands, _TIMEOUT_SECONDS)
