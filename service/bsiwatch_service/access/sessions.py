"""People who have signed in. The cookie is a random name for a record in Redis."""

import secrets
from typing import NamedTuple

import orjson

from bsiwatch_service.access.callers import Caller
from bsiwatch_service.access.keys import digest_of
from bsiwatch_service.store.documents import Passing

COOKIE, CSRF_HEADER = "bsiwatch_session", "x-csrf-token"
SESSION_SECONDS = 13 * 3600  # a long shift and its handover


class Session(NamedTuple):
    caller: Caller
    csrf: str


class Sessions:
    def __init__(self, stored: Passing) -> None:
        self._stored = stored

    async def open(self, caller: Caller) -> str:
        """The cookie's value."""
        cookie = secrets.token_urlsafe(32)
        record = (caller.name, sorted(caller.roles), caller.key, secrets.token_urlsafe(24))
        await self._stored.put(digest_of(cookie).encode(), orjson.dumps(record), SESSION_SECONDS)
        return cookie

    async def find(self, cookie: str) -> Session | None:
        if (record := await self._stored.get(digest_of(cookie).encode())) is None:
            return None
        name, roles, key, csrf = orjson.loads(record)
        return Session(Caller(name, frozenset(roles), key), csrf)

    async def close(self, cookie: str) -> None:
        await self._stored.take(digest_of(cookie).encode())
