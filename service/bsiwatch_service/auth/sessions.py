"""People who have signed in. The cookie is a random name for a record in Redis."""

import secrets
from typing import NamedTuple

import orjson

from bsiwatch_service.auth.api_keys import digest_of
from bsiwatch_service.auth.principals import Caller
from bsiwatch_service.store.hashes import Passing

COOKIE, CSRF_HEADER = "bsiwatch_session", "x-csrf-token"
SESSION_SECONDS = 13 * 3600  # a long shift and its handover
TICKET_SECONDS = 3600
_TICKET = b"ticket:"


class Session(NamedTuple):
    caller: Caller
    csrf: str


class Sessions:
    def __init__(self, stored: Passing) -> None:
        self._stored = stored

    async def open(self, caller: Caller) -> str:
        """The cookie's value."""
        return await self._keep(b"", caller, SESSION_SECONDS)

    async def find(self, cookie: str) -> Session | None:
        return _unpack(await self._stored.get(digest_of(cookie).encode()))

    async def close(self, cookie: str) -> None:
        await self._stored.take(digest_of(cookie).encode())

    async def issue_ticket(self, caller: Caller) -> str:
        """A secret that can be exchanged for a session once."""
        return await self._keep(_TICKET, caller, TICKET_SECONDS)

    async def redeem(self, ticket: str) -> Caller | None:
        found = _unpack(await self._stored.take(_TICKET + digest_of(ticket).encode()))
        return found.caller if found else None

    async def _keep(self, prefix: bytes, caller: Caller, seconds: int) -> str:
        secret = secrets.token_urlsafe(32)
        record = (caller.name, sorted(caller.roles), caller.key, secrets.token_urlsafe(24))
        await self._stored.put(prefix + digest_of(secret).encode(), orjson.dumps(record), seconds)
        return secret


def _unpack(record: bytes | None) -> Session | None:
    if record is None:
        return None
    name, roles, key, csrf = orjson.loads(record)
    return Session(Caller(name, frozenset(roles), key), csrf)
