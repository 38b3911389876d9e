"""People who have signed in. The cookie is a random name for a record in Redis."""

import secrets
from typing import NamedTuple

import orjson

from bsiwatch_service.auth.api_keys import digest_of
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.store.hashes import TtlStore

COOKIE = "bsiwatch_session"
CSRF_HEADER = "x-csrf-token"
SESSION_SECONDS = 13 * 3600  # This covers a long shift and its handover.
TICKET_SECONDS = 3600
_TICKET = b"ticket:"


class Session(NamedTuple):
    """A signed-in person, and the CSRF token that their pages must send."""

    principal: Principal
    csrf: str


class SessionStore:
    """Sessions and one-time sign-in tickets, each stored under the digest of its secret."""

    def __init__(self, stored: TtlStore) -> None:
        self._stored = stored

    async def open(self, principal: Principal) -> str:
        """Start a session, and return its cookie's value."""
        return await self._keep(b"", principal, SESSION_SECONDS)

    async def find(self, cookie: str) -> Session | None:
        return _unpack(await self._stored.get(digest_of(cookie).encode()))

    async def close(self, cookie: str) -> None:
        await self._stored.take(digest_of(cookie).encode())

    async def issue_ticket(self, principal: Principal) -> str:
        """Return a secret that can be exchanged for a session once."""
        return await self._keep(_TICKET, principal, TICKET_SECONDS)

    async def redeem(self, ticket: str) -> Principal | None:
        session = _unpack(await self._stored.take(_TICKET + digest_of(ticket).encode()))
        return session.principal if session else None

    async def _keep(self, prefix: bytes, principal: Principal, seconds: int) -> str:
        secret = secrets.token_urlsafe(32)
        record = (principal.name, sorted(principal.roles), principal.key, secrets.token_urlsafe(24))
        await self._stored.put(prefix + digest_of(secret).encode(), orjson.dumps(record), seconds)
        return secret


def _unpack(record: bytes | None) -> Session | None:
    if record is None:
        return None
    name, roles, key, csrf = orjson.loads(record)
    return Session(Principal(name, frozenset(roles), key), csrf)
