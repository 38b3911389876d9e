"""Many commands in one round trip, to one Redis or to a Redis Cluster, within a deadline."""

import asyncio
from collections.abc import Sequence
from typing import Any

from redis.exceptions import AuthenticationError, NoScriptError, RedisError

from bsiwatch_service.errors import StartError, Unavailable, log
from bsiwatch_service.store import keys
from bsiwatch_service.store.cluster import FAILURES, Topology, key_of
from bsiwatch_service.store.nodes import Command, Node
from bsiwatch_service.store.scripts import READ_ONLY, SOURCES, even_when_full

__all__ = ["Command", "RedisClient"]

# Leaves time to answer 503 within a second when Redis hangs.
DEADLINE_SECONDS = 0.8
_REPLICA_MILLISECONDS = 600
# Any other command is taken for a write, which is safe.
_READS = {
    *(b"GET", b"EXISTS", b"HGET", b"HMGET", b"HGETALL", b"HKEYS", b"HLEN", b"HSCAN", b"HEXISTS"),
    *(b"ZSCORE", b"ZCOUNT", b"ZCARD", b"ZRANGE", b"ZRANGEBYSCORE", b"ZREVRANGEBYSCORE"),
    *(b"GETBIT", b"XLEN", b"XRANGE", b"XREVRANGE", b"SMEMBERS", b"LRANGE"),
}


class ReplicaBehind(RedisError):
    """Too few replicas confirmed a write in time."""


class RedisClient:
    """The service's connection to Redis.

    Every failure is `Unavailable`. A write returns only once its shard's replicas have it.
    Nothing is retried here but a script that Redis forgot. Each command must start with its key.
    """

    def __init__(self, url: str, trial: bool = False) -> None:
        self.topology = Topology(url, trial)
        self._watching: asyncio.Task[None] | None = None
        self._trouble: str | None = None

    async def one(self, *command: bytes | int) -> Any:
        return (await self.run([command]))[0]

    async def run(
        self, commands: Sequence[Command], seconds: float = DEADLINE_SECONDS, settled: bool = False
    ) -> list[Any]:
        """Send commands. With `settled`, reads too wait for replicas, so none can be undone."""
        if not commands:
            return []
        try:
            async with asyncio.timeout(seconds):
                if self._watching is None:
                    await self._introduce()
                replies = await self._run(commands, settled)
        except (*FAILURES, StartError) as error:
            # A Redis error's text can quote a command's arguments, so only its kind is told.
            trouble = str(error) if isinstance(error, StartError) else type(error).__name__
            if trouble != self._trouble:
                log.warning("Redis is unavailable: %s", trouble)
            self._trouble = trouble
            raise Unavailable(f"Redis is unavailable ({trouble}); send the request again") from None
        if self._trouble is not None and any(map(_writes, commands)):
            log.info("Redis is available again")
            self._trouble = None
        return replies

    async def whole_hash(self, key: bytes) -> dict[bytes, bytes]:
        """A large hash, a part at a time so that Redis is never held for long."""
        held: dict[bytes, bytes] = {}
        cursor = b"0"
        while True:
            cursor, flat = await self.one(b"HSCAN", key, cursor, b"COUNT", 5000)
            held.update(zip(flat[::2], flat[1::2], strict=True))
            if cursor == b"0":
                return held

    async def memory(self) -> tuple[int, int]:
        """The bytes in use on the fullest primary, and its limit or 0."""
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                infos = [await node.info(b"memory") for node in self.topology.primaries]
        except FAILURES as error:
            raise Unavailable(f"Redis is unavailable ({type(error).__name__})") from None
        sizes = [(int(info["used_memory"]), int(info["maxmemory"])) for info in infos]
        return max(sizes, key=lambda size: size[0] / (size[1] or 2**62))

    async def check(self) -> bool:
        """At start-up: whether Redis answers. Raises `StartError` for what waiting cannot cure."""
        try:
            async with asyncio.timeout(5):
                await self._introduce()
        except AuthenticationError:
            raise StartError("Redis refused the user name or password in its URL") from None
        except FAILURES as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StartError(
                    "Redis's certificate is not trusted: add ?ssl_ca_certs=FILE to its URL"
                ) from None
            log.warning("Redis is not answering (%s); waiting for it", type(error).__name__)
            return False
        return True

    async def close(self) -> None:
        if self._watching is not None:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        await self.topology.close()

    async def _introduce(self) -> None:
        """Learn what kind of Redis this is, and refuse state in another format."""
        await self.topology.learn()
        (found,) = await self._run([(b"GET", keys.FORMAT)], False)
        if found is None:
            await self._run([(b"SETNX", keys.FORMAT, keys.FORMAT_VERSION)], False)
        elif found != b"%d" % keys.FORMAT_VERSION:
            raise StartError(
                f"Redis holds state in the unknown format version {found.decode()}; "
                f"this release reads version {keys.FORMAT_VERSION}"
            )
        self._watching = self._watching or asyncio.create_task(self.topology.watch())

    async def _run(self, commands: Sequence[Command], settled: bool) -> list[Any]:
        if self.topology.is_cluster:
            replies = await self._scatter(commands, settled)
        else:
            replies = await _send(self.topology.seed, commands, settled)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    async def _scatter(self, commands: Sequence[Command], settled: bool) -> list[Any]:
        shares: dict[Node, list[int]] = {}
        for index, command in enumerate(commands):
            shares.setdefault(self.topology.owner(key_of(command)), []).append(index)
        answers = await asyncio.gather(
            *(
                _send(node, [commands[index] for index in share], settled)
                for node, share in shares.items()
            ),
            return_exceptions=True,
        )
        replies: list[Any] = [None] * len(commands)
        for share, answer in zip(shares.values(), answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            for index, reply in zip(share, answer, strict=True):
                replies[index] = reply
        return replies


async def _send(node: Node, commands: Sequence[Command], settled: bool) -> list[Any]:
    if (awaited := node.replicas) and (settled or any(map(_writes, commands))):
        # WAIT covers only what its connection has written, and a duplicate writes nothing.
        key = key_of(commands[0])
        marker = b"%b:written" % (key[: key.find(b"}") + 1] or b"bsiwatch:{%b}" % key)
        write = _with_source(even_when_full(b"SET", marker, 1, b"EX", 60))
        wait = (b"WAIT", awaited, _REPLICA_MILLISECONDS)
        *replies, marked, copies = await node.send([*commands, write, wait])
        if isinstance(marked, Exception):
            raise marked
        if isinstance(copies, Exception) or copies < awaited:
            raise ReplicaBehind
    else:
        replies = await node.send(commands)
    if forgotten := [index for index, reply in enumerate(replies) if type(reply) is NoScriptError]:
        again = await _send(node, [_with_source(commands[index]) for index in forgotten], settled)
        for index, reply in zip(forgotten, again, strict=True):
            replies[index] = reply
    return replies


def _writes(command: Command) -> bool:
    return command[0] not in _READS and command[1] not in READ_ONLY


def _with_source(command: Command) -> Command:
    digest = command[1]
    assert isinstance(digest, bytes)
    return (b"EVAL", SOURCES[digest], *command[2:])
