"""From a request's key or session cookie to its caller."""

import hmac
from collections.abc import Mapping
from functools import lru_cache

from starlette.requests import Request

from bsiwatch_service.auth.api_keys import digest_of, principals_by_digest
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.auth.sessions import COOKIE, CSRF_HEADER, SessionStore
from bsiwatch_service.errors import Forbidden, Unauthorized, Unavailable
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import TtlStore


class Authenticator:
    """Finds the principal behind a key or a session cookie."""

    def __init__(self, client: RedisClient, admin_key: str) -> None:
        self.sessions = SessionStore(TtlStore(client, keys.SESSION))
        self._admin_key = admin_key
        self._principals = principals_by_digest({}, admin_key)
        self._loaded = False
        # Refusals are not kept, so wrong keys cannot push out right ones.
        self.bearer = lru_cache(maxsize=1024)(self._bearer)

    def follow(self, control: Mapping[str, bytes]) -> None:
        self._principals = principals_by_digest(control, self._admin_key)
        self._loaded = True
        self.bearer.cache_clear()

    def holder_of(self, key: str) -> Principal:
        if (principal := self._principals.get(digest_of(key.strip()))) is not None:
            return principal
        if not self._loaded:
            raise Unavailable("Redis is unavailable, so keys cannot be checked; send it again")
        raise Unauthorized("the key is not valid")

    def _bearer(self, authorization: str) -> Principal:
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("send a key in the header Authorization: Bearer KEY")
        return self.holder_of(key)

    async def signed_in(self, request: Request) -> Principal:
        """Return the principal of the request's session.

        A request that changes anything must carry the session's CSRF token, which pages are given.
        """
        if (cookie := request.cookies.get(COOKIE)) is None:
            return self.bearer("")
        session = await self.sessions.find(cookie)
        if session is None or (
            session.principal.key and session.principal.key not in self._principals
        ):
            raise Unauthorized("the session has ended: sign in again")
        token = request.headers.get(CSRF_HEADER, "").encode()
        if request.method != "GET" and not hmac.compare_digest(token, session.csrf.encode()):
            raise Forbidden("the request did not come from this service's pages: reload the page")
        request.scope["csrf"] = session.csrf
        return session.principal
