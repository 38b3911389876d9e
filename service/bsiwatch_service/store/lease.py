"""A lease, which lets one process at a time do a job."""

import secrets

from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import RedisClient

LEASE_MILLISECONDS = 4000
_LEASE = scripts.load(__name__, "lease")


class Lease:
    """One process's claim on a named lease, which runs out unless it is renewed."""

    def __init__(self, client: RedisClient, name: bytes) -> None:
        self._client = client
        self._key = keys.LEASE + name
        self._holder = secrets.token_hex(8).encode()

    async def hold(self, above: int = 0) -> int:
        """Take or renew it, and return its fencing token, or 0 if another process holds it.

        A new token is greater than `above`.
        """
        arguments = (self._holder, LEASE_MILLISECONDS, above)
        return int(await self._client.one(b"EVALSHA", _LEASE, 1, self._key, *arguments))

    async def is_held(self) -> bool:
        """Whether any process holds it."""
        return bool(await self._client.one(b"EXISTS", self._key))
