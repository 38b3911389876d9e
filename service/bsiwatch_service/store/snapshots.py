"""Taking each primary's data as of one instant, over the network, as an RDB file.

Redis forks and sends it as it would to a replica, so requests go on being answered.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.exceptions import AuthenticationError, ResponseError

from bsiwatch.errors import BsiwatchError
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.cluster import FAILURES, Topology
from bsiwatch_service.store.nodes import Node

ANSWER_SECONDS = 120
_CHUNK_BYTES = 2**20


@contextmanager
def redis_failures() -> Iterator[None]:
    """Turn each Redis failure into a one-line `BsiwatchError`."""
    try:
        yield
    except AuthenticationError:
        raise BsiwatchError("Redis refused the user name or password in its URL") from None
    except ResponseError as error:
        cause = str(error).partition(", with args")[0]  # The rest would quote the arguments.
        raise BsiwatchError(f"Redis refused: {cause}") from None
    except TimeoutError:
        raise BsiwatchError("Redis stopped answering") from None
    except asyncio.IncompleteReadError:
        raise BsiwatchError("Redis closed the connection before its snapshot ended") from None
    except FAILURES as error:
        if type(error).__module__ == "builtins" and not isinstance(error, ConnectionError):
            raise  # This error is about a file, not Redis.
        raise BsiwatchError(f"Redis is unavailable: {error}") from None


async def learn(topology: Topology) -> bytes | None:
    """Find the primaries, and the format of their state if they hold any. Writes nothing."""
    async with asyncio.timeout(10):
        await topology.learn()
        holder = topology.owner(keys.FORMAT) if topology.is_cluster else topology.seed
        version: bytes | None = await holder.one(b"GET", keys.FORMAT)
        return version


async def describe(topology: Topology) -> tuple[str, int]:
    """Return the release of Redis, and the number of the database in use."""
    info = await topology.seed.info(b"server")
    release = f"Redis {info['redis_version']}"
    if "valkey_version" in info:
        release = f"Valkey {info['valkey_version']}"
    return release, int(topology.seed.pool.connection_kwargs.get("db", 0))


async def until_free_to_fork(topology: Topology) -> None:
    """Wait until no primary is forked, or a snapshot would wait for that fork or be given it."""
    busy = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress")
    for node in topology.primaries:
        while True:
            async with asyncio.timeout(ANSWER_SECONDS):
                info = await node.info(b"persistence")
            if all(info[name] == "0" for name in busy):
                break
            await asyncio.sleep(0.2)


async def spanning_state(client: RedisClient) -> object | None:
    """Return the state that spans shards.

    Shards fork moments apart, so their snapshots fit together only if this stayed the same. It is
    None while a merge or a slot is on its way between shards, or a primary is unknown.
    """
    if not client.topology.is_cluster:
        return ()
    merging, *state = await client.run(
        [
            (b"ZCARD", keys.MERGING),
            (b"HLEN", keys.MERGED),
            (b"HGET", keys.CONTROL, keys.REGISTRY.encode()),
        ]
    )
    covered = 0
    for node in client.topology.primaries:
        lines = (await node.one(b"CLUSTER", b"NODES")).splitlines()
        myself = next(fields for fields in map(bytes.split, lines) if b"myself" in fields[2])
        name = myself[0]
        slots = myself[8:]
        if not slots or any(slot.startswith(b"[") for slot in slots):
            return None
        covered += sum(
            int(ends[-1]) - int(ends[0]) + 1 for ends in (slot.split(b"-") for slot in slots)
        )
        state.append((name, slots))
    return None if merging or covered != REDIS_CLUSTER_HASH_SLOTS else state


class RdbSnapshot:
    """A snapshot that Redis has begun to send."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the file's bytes. Redis first gives either its length or a marker that ends it."""
        header = await _line(self._reader)
        if header.startswith(b"$EOF:"):
            end_marker = header.removeprefix(b"$EOF:")
            held = b""
            while held != end_marker:
                both = held + await self._read(_CHUNK_BYTES)
                held = both[-len(end_marker) :]
                yield both[: -len(end_marker)]
        else:
            left = int(header.removeprefix(b"$"))
            while left:
                chunk = await self._read(min(left, _CHUNK_BYTES))
                yield chunk
                left -= len(chunk)

    async def _read(self, max_bytes: int) -> bytes:
        async with asyncio.timeout(ANSWER_SECONDS):
            if not (chunk := await self._reader.read(max_bytes)):
                raise asyncio.IncompleteReadError(b"", max_bytes)
        return chunk


@asynccontextmanager
async def snapshots_of(topology: Topology) -> AsyncIterator[list[RdbSnapshot]]:
    """Yield each primary's snapshot once all have forked. No later write is in them."""
    async with AsyncExitStack() as stack:
        async with asyncio.timeout(ANSWER_SECONDS):
            readers = [await _ask(node, stack) for node in topology.primaries]
            for reader in readers:
                await _line(reader)  # This is FULLRESYNC, which Redis sends as it forks.
        yield list(map(RdbSnapshot, readers))


async def _ask(node: Node, stack: AsyncExitStack) -> asyncio.StreamReader:
    connection = node.pool.make_connection()  # type: ignore[no-untyped-call]
    stack.push_async_callback(connection.disconnect, nowait=True)
    # With rdb-only it is sent no later writes, and no write waits for it.
    await connection.send_command("REPLCONF", "capa", "eof", "rdb-only", 1)
    await connection.read_response()
    await connection.send_command("PSYNC", "?", -1)
    reader: asyncio.StreamReader = connection._reader  # What follows is not RESP.
    return reader


async def _line(reader: asyncio.StreamReader) -> bytes:
    """Return the next line, skipping the empty ones that Redis sends while it prepares."""
    while True:
        async with asyncio.timeout(ANSWER_SECONDS):
            line = (await reader.readuntil(b"\n")).strip()
        if line.startswith(b"-"):
            raise ResponseError(line[1:].decode())
        if line:
            return line
