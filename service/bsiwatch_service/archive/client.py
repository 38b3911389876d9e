"""A worker's requests to the archiver, which may be on another machine. They go through Redis."""

import asyncio
import secrets
import time
from typing import Any, Literal

import orjson

from bsiwatch_service.errors import RequestError, Unavailable
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import HashStore, TtlStore
from bsiwatch_service.store.lease import Lease

RequestKind = Literal["drain", "assess", "freeze", "erase"]
LEASE = b"archiver"
TIMEOUT_SECONDS = 120
_MAX_WAITING = 8
_ABSENT_SECONDS = 15


class ArchiverClient:
    """Sends a request to whichever archiver holds `lease`, and waits for its answer."""

    def __init__(self, client: RedisClient) -> None:
        self._requests = HashStore(client, keys.ARCHIVER_REQUESTS)
        self._answers = TtlStore(client, keys.ANSWER)
        self._waiting = 0
        self.lease = Lease(client, LEASE)

    async def ask(self, kind: RequestKind, **arguments: object) -> Any:
        """Return the answer. If the caller gives up, an erasure goes on and the rest is dropped."""
        if self._waiting >= _MAX_WAITING:
            raise Unavailable("too many requests are waiting for the archive; send it again")
        self._waiting += 1
        try:
            name = f"{wall_time()}-{secrets.token_hex(8)}"
            await self._requests.put({name: orjson.dumps((kind, arguments))})
            status, answer = orjson.loads(await self._answer(name.encode()))
        finally:
            self._waiting -= 1
        if status == 200:
            return answer
        error = Unavailable(answer) if status == Unavailable.status else RequestError(answer)
        error.status = status
        raise error

    async def _answer(self, name: bytes) -> bytes:
        started = seen = time.monotonic()
        while await self._answers.get(name) is None:
            now = time.monotonic()
            seen = now if await self.lease.is_held() else seen
            if now - seen > _ABSENT_SECONDS:
                raise Unavailable("no archiver is running: see the service's log")
            if now - started > TIMEOUT_SECONDS:
                raise Unavailable("the archiver is still at work; send the request again later")
            await asyncio.sleep(min(0.01 + (now - started) / 10, 0.5))
        return await self._answers.take(name) or b""
