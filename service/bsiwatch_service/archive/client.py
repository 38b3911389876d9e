"""What a worker asks of the archiver, which may be on another machine. It goes through Redis."""

import asyncio
import secrets
import time
from typing import Any, Literal

import orjson

from bsiwatch_service.errors import RequestError, Unavailable
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.store import Store

RequestKind = Literal["drain", "assess", "freeze", "history", "audit", "erase"]
LEASE = b"archiver"
TIMEOUT_SECONDS = 120
_MAX_WAITING = 8
_ABSENT_SECONDS = 15


class ArchiverClient:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting = 0

    async def ask(self, kind: RequestKind, **arguments: object) -> Any:
        """An erasure goes on after its caller has given up. Any other errand is dropped."""
        if self._waiting >= _MAX_WAITING:
            raise Unavailable("too many requests are waiting for the archive; send it again")
        self._waiting += 1
        try:
            name = f"{wall_time()}-{secrets.token_hex(8)}"
            await self._store.errands.put({name: orjson.dumps((kind, arguments))})
            status, answer = orjson.loads(await self._answer(name.encode()))
        finally:
            self._waiting -= 1
        if status == 200:
            return answer
        error = Unavailable(answer) if status == Unavailable.status else RequestError(answer)
        error.status = status
        raise error

    async def _answer(self, name: bytes) -> bytes:
        asked = seen = time.monotonic()
        while await self._store.answers.get(name) is None:
            now = time.monotonic()
            seen = now if await self._store.is_leased(LEASE) else seen
            if now - seen > _ABSENT_SECONDS:
                raise Unavailable("no archiver is running: see the service's log")
            if now - asked > TIMEOUT_SECONDS:
                raise Unavailable("the archiver is still at work; send the request again later")
            await asyncio.sleep(min(0.01 + (now - asked) / 10, 0.5))
        return await self._store.answers.take(name) or b""
