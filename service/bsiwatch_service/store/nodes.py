"""One Redis server: its connections, whether it keeps its data, and which replicas to wait for."""

import re
import time
from collections.abc import Sequence
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ResponseError

from bsiwatch_service.errors import StartError, log

Command = tuple[bytes | int, ...]

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_timeout": None,
    "socket_read_size": 1 << 20,
    "retry": Retry(NoBackoff(), 0),
    "max_connections": 2048,
}
_DURABLE = {
    b"appendonly": b"yes",
    b"appendfsync": b"always",
    b"no-appendfsync-on-rewrite": b"no",
    b"maxmemory-policy": b"noeviction",
}
_SILENT_SECONDS = 3  # A replica reports every second.


class Node:
    """One Redis server. `replicas` is how many must have a write before it is acknowledged."""

    def __init__(self, pool: ConnectionPool) -> None:
        self.pool = pool
        self.replicas = 0
        self.had_replicas = False
        self._short_since: float | None = None

    @classmethod
    def at(cls, url: str) -> "Node":
        try:
            return cls(ConnectionPool.from_url(url, **_OPTIONS))
        except (ValueError, TypeError):
            raise StartError("the Redis URL must look like redis://host:6379") from None

    @property
    def host(self) -> str:
        return str(self.pool.connection_kwargs.get("host", ""))

    def sibling(self, host: str, port: int) -> "Node":
        """Another server, reached with the same password and TLS settings."""
        options: dict[str, Any] = self.pool.connection_kwargs | _OPTIONS
        options |= {"host": host, "port": port}
        return Node(ConnectionPool(self.pool.connection_class, **options))

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip on one connection. A refused command's reply is its error."""
        # redis-py's own pipeline costs several times more for each command.
        connection = await self.pool.get_connection()  # type: ignore[no-untyped-call]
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
            if len(replies) < len(commands):  # The next caller must not read the remaining replies.
                await connection.disconnect(nowait=True)
            await self.pool.release(connection)
        return replies

    async def one(self, *command: bytes | int) -> Any:
        (reply,) = await self.send([command])
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def info(self, *sections: bytes) -> dict[str, str]:
        lines = (await self.one(b"INFO", *sections)).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    async def settings(self, *names: bytes) -> dict[bytes, bytes]:
        """Return these settings, or nothing where CONFIG is not allowed."""
        (flat,) = await self.send([(b"CONFIG", b"GET", *names)])
        return {} if isinstance(flat, Exception) else dict(zip(flat[::2], flat[1::2], strict=True))

    async def require_durable(self) -> None:
        if not (found := await self.settings(*_DURABLE)):
            cause = "Redis does not show whether it keeps its data: allow CONFIG GET"
        elif wrong := [b"%b %b" % pair for pair in _DURABLE.items() if pair not in found.items()]:
            needed = b", ".join(wrong).decode()
            cause = f"this Redis could forget or evict acknowledged events: set {needed}"
        else:
            return
        raise StartError(f"{cause}, or say with --trial that no real patient depends on it")

    async def count_replicas(self, patience_seconds: float, failed: bool = False) -> None:
        """Update `replicas`. One counts once it is in step, and until `patience_seconds` after.

        A primary that has been cut off or paused also finds itself alone, and must not take writes
        until it could have learnt that its replica has replaced it. `failed` says that most of the
        cluster has found every missing replica dead, which a primary that is cut off cannot learn.
        """
        listed = await self.list_replicas()
        present = sum(r["state"] == "online" and int(r["lag"]) < _SILENT_SECONDS for r in listed)
        if present >= self.replicas:
            self.expect(present)
        elif self._short_since is None and not failed:
            self._short_since = time.monotonic()
        elif failed or time.monotonic() - (self._short_since or 0) > patience_seconds:
            log.warning("A Redis replica is gone: writes now wait for %d", present)
            self.expect(present)

    async def list_replicas(self) -> list[dict[str, str]]:
        about = await self.info(b"replication")
        return [
            dict(part.split("=") for part in line.split(","))
            for name, line in about.items()
            if re.fullmatch(r"slave\d+", name)
        ]

    def expect(self, replicas: int) -> None:
        self.replicas = replicas
        self._short_since = None
        self.had_replicas |= replicas > 0

    async def close(self) -> None:
        await self.pool.disconnect()
