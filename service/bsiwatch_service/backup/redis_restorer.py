"""Filling an empty Redis, of any shape, from snapshots.

A server with an append-only file ignores an RDB file put beside it, and a cluster needs each key on
its own node. So a temporary server reads each snapshot, and the keys are copied from there.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bsiwatch.errors import BsiwatchError
from bsiwatch_service.errors import StartError
from bsiwatch_service.store import keys
from bsiwatch_service.store.cluster import Topology, key_of
from bsiwatch_service.store.embedded import embedded_redis
from bsiwatch_service.store.nodes import Command, Node
from bsiwatch_service.store.snapshots import ANSWER_SECONDS, learn

# This replaces the format version until the end, so that no service starts on half of the data.
UNFINISHED = b"unfinished-restore"
# These keys belong to processes that are gone, and nobody should find themselves signed in again.
_LEFT_OUT = (keys.FORMAT, keys.LEASE, keys.SESSION, keys.ANSWER)
_KEY_BATCH_SIZE = 100


class RedisRestorer:
    """Copies the keys in a backup's snapshots to a Redis or a Redis Cluster."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology

    async def begin(self) -> None:
        """Mark the restore as unfinished, and clear what an earlier attempt left.

        A Redis that holds any other state of a service is refused.
        """
        if await learn(self._topology) != UNFINISHED:
            for node in self._topology.primaries:
                async for _ in _service_keys(node):
                    raise BsiwatchError(
                        "this Redis already holds a service's state, and nothing is overwritten: "
                        "restore to a new --data-dir, or to an empty Redis that no service is using"
                    )
        await self._write([(b"SET", keys.FORMAT, UNFINISHED)])
        for node in self._topology.primaries:
            async for names in _service_keys(node):
                await self._write([(b"UNLINK", name) for name in names if name != keys.FORMAT])

    async def copy(
        self, snapshot: Path, release: str, database: int, advance: Callable[[int], None]
    ) -> int:
        """Copy a snapshot's keys and return how many. `release` names the server that wrote it."""
        copied = 0
        with _server_on(snapshot, release) as url:
            source = Node.at(f"{url}?db={database}")
            try:
                async for scanned in _service_keys(source):
                    names = [name for name in scanned if not name.startswith(_LEFT_OUT)]
                    reads = [(read, name) for name in names for read in (b"PEXPIRETIME", b"DUMP")]
                    replies = await _ask(source, reads) if reads else []
                    writes: list[Command] = [
                        # SCAN may give a key twice, and one may expire before it is read.
                        (b"RESTORE", name, max(expiry, 0), value, b"ABSTTL", b"REPLACE")
                        for name, expiry, value in zip(
                            names, replies[::2], replies[1::2], strict=True
                        )
                        if value is not None
                    ]
                    await self._write(writes)
                    copied += len(writes)
                    advance(len(writes))
            except _OlderTarget:
                raise BsiwatchError(
                    "the redis-server on PATH is newer than the Redis to restore to: "
                    "put one of that Redis's release first on PATH"
                ) from None
            finally:
                await source.close()
        return copied

    async def finish(self, journal_entry: Command) -> None:
        """Write the journal entry, and let services start."""
        await self._write([(b"XADD", keys.COMMON.journal, b"*", *journal_entry)])
        await self._write([(b"SET", keys.FORMAT, keys.FORMAT_VERSION)])

    async def _write(self, commands: Sequence[Command]) -> None:
        by_node: dict[Node, list[Command]] = {}
        topology = self._topology
        for command in commands:
            node = topology.owner(key_of(command)) if topology.is_cluster else topology.seed
            by_node.setdefault(node, []).append(command)
        for node, node_commands in by_node.items():
            wait = (b"WAIT", node.replicas, ANSWER_SECONDS * 500)
            if (await _ask(node, [*node_commands, wait]))[-1] < node.replicas:
                raise BsiwatchError("a Redis replica has fallen behind: mend it and restore again")


class _OlderTarget(Exception):
    pass


async def _ask(node: Node, commands: Sequence[Command]) -> list[Any]:
    async with asyncio.timeout(ANSWER_SECONDS):
        replies = await node.send(commands)
    for reply in replies:
        if isinstance(reply, Exception):
            raise _OlderTarget if "payload version" in str(reply) else reply
    return replies


async def _service_keys(node: Node) -> AsyncIterator[list[bytes]]:
    cursor = b"0"
    while True:
        scan = (b"SCAN", cursor, b"MATCH", b"bsiwatch:*", b"COUNT", _KEY_BATCH_SIZE)
        ((cursor, names),) = await _ask(node, [scan])
        if names:
            yield names
        if cursor == b"0":
            return


@contextmanager
def _server_on(snapshot: Path, release: str) -> Iterator[str]:
    """Run a temporary server on a snapshot, and yield its URL.

    The snapshot is the base of the server's append-only file, so it is only read.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bsiwatch-")))
        files = folder / "appendonlydir"
        base = "appendonly.aof.1.base.rdb"
        files.mkdir()
        (files / base).symlink_to(snapshot.resolve())
        (files / "appendonly.aof.manifest").write_text(f"file {base} seq 1 type b\n")
        try:
            url = stack.enter_context(embedded_redis(folder))
        except StartError:
            raise BsiwatchError(
                f"{snapshot} was written by {release}: reading it needs a server of that release "
                "first on PATH, and the memory to hold it"
            ) from None
        yield url
