"""Many commands in one round trip, to one Redis or to a Redis Cluster, within a deadline."""

import asyncio
from collections.abc import Sequence
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    NoScriptError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from bsiwatch_service.errors import StartError, Unavailable, log
from bsiwatch_service.store import keys
from bsiwatch_service.store.scripts import SOURCES

# Leaves time to answer 503 within a second when Redis hangs.
DEADLINE_SECONDS = 0.8

Command = tuple[bytes | int, ...]


class Link:
    """Every failure is `Unavailable`. Nothing is retried here but a script that Redis forgot."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._options: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": None,
            "socket_read_size": 1 << 20,
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 2048,
        }
        try:
            self._pool = ConnectionPool.from_url(url, **self._options)
        except ValueError:
            raise StartError("the Redis URL must look like redis://host:6379") from None
        self._cluster: RedisCluster | None = None
        self._introduced = False
        self._trouble: str | None = None

    async def one(self, *command: bytes | int) -> Any:
        return (await self.run([command]))[0]

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        if not commands:
            return []
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                if not self._introduced:
                    await self.introduce()
                replies = await self._run(commands)
        except (RedisError, RedisClusterException, OSError, StartError) as error:
            # A Redis error's text can quote a command's arguments, so only its kind is told.
            trouble = str(error) if isinstance(error, StartError) else type(error).__name__
            if trouble != self._trouble:
                log.warning("Redis is unavailable: %s", trouble)
            self._trouble = trouble
            raise Unavailable(f"Redis is unavailable ({trouble}); send the request again") from None
        if self._trouble is not None:
            log.info("Redis is available again")
            self._trouble = None
        return replies

    async def check(self) -> None:
        """At start-up: raise `StartError` for what waiting cannot cure, and log the rest."""
        try:
            async with asyncio.timeout(5):
                await self.introduce()
                settings = await Redis(connection_pool=self._pool).config_get("append*")
        except AuthenticationError:
            raise StartError("Redis refused the user name or password in its URL") from None
        except ResponseError:
            log.warning(
                "Redis does not show its settings: make sure that it has appendfsync always"
            )
        except (RedisError, RedisClusterException, OSError) as error:
            log.warning("Redis is not answering (%s); waiting for it", type(error).__name__)
        else:
            if (settings.get("appendonly"), settings.get("appendfsync")) != ("yes", "always"):
                log.warning(
                    "This Redis can lose acknowledged events: "
                    "set appendonly yes and appendfsync always"
                )

    async def introduce(self) -> None:
        """Learn what kind of Redis this is, and refuse state in another format."""
        about = await Redis(connection_pool=self._pool).info()
        if int(str(about["redis_version"]).partition(".")[0]) < 7:
            raise StartError(f"Redis 7.0 or later is needed, and this is {about['redis_version']}")
        if about.get("cluster_enabled") and self._cluster is None:
            self._cluster = RedisCluster.from_url(self._url, **self._options)
        (found,) = await self._run([(b"GET", keys.FORMAT)])
        if found is None:
            await self._run([(b"SETNX", keys.FORMAT, keys.FORMAT_VERSION)])
        elif found != b"%d" % keys.FORMAT_VERSION:
            raise StartError(
                f"Redis holds state in the unknown format version {found.decode()}; "
                f"this release reads version {keys.FORMAT_VERSION}"
            )
        self._introduced = True

    async def close(self) -> None:
        await self._pool.disconnect()
        if self._cluster is not None:
            await self._cluster.aclose()

    async def _run(self, commands: Sequence[Command]) -> list[Any]:
        replies = await self._send(commands)
        failed = [place for place, reply in enumerate(replies) if isinstance(reply, Exception)]
        if forgotten := [place for place in failed if isinstance(replies[place], NoScriptError)]:
            again = [_with_source(commands[place]) for place in forgotten]
            for place, reply in zip(forgotten, await self._send(again), strict=True):
                replies[place] = reply
        for place in failed:
            if isinstance(replies[place], Exception):
                raise replies[place]
        return replies

    async def _send(self, commands: Sequence[Command]) -> list[Any]:
        if self._cluster is not None:
            return await _send_to_cluster(self._cluster, commands)
        # redis-py's own pipeline costs several times more for each command.
        connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
        replies: list[Any] = []
        try:
            packed = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
            await connection.send_packed_command(packed, check_health=False)
            for _ in commands:
                try:
                    replies.append(await connection.read_response())
                except ResponseError as error:
                    replies.append(error)
        finally:
            if len(replies) < len(commands):  # or the next caller would read these replies
                await connection.disconnect(nowait=True)
            await self._pool.release(connection)
        return replies


async def _send_to_cluster(cluster: RedisCluster, commands: Sequence[Command]) -> list[Any]:
    pipeline = cluster.pipeline()
    for name, *arguments in commands:
        assert isinstance(name, bytes)
        # Without its callback, each reply is as Redis sent it, like a single node's.
        cluster.response_callbacks.pop(name.decode(), None)
        pipeline.execute_command(name.decode(), *arguments)
    return await pipeline.execute(raise_on_error=False)


def _with_source(command: Command) -> Command:
    digest = command[1]
    assert isinstance(digest, bytes)
    return (b"EVAL", SOURCES[digest], *command[2:])
