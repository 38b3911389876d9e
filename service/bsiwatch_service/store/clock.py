"""What "now" is: the wall clock or, for replays, the newest time that any event has carried."""

import time

from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient


def wall_time() -> int:
    return time.time_ns() // 1000


class Clock:
    """The service's clock, which follows either the wall clock or the events."""

    def __init__(self, client: RedisClient, follows_events: bool) -> None:
        self._client = client
        self.follows_events = follows_events

    async def now(self) -> int | None:
        """Return the time, or None if the clock follows events and there has been none."""
        if not self.follows_events:
            return wall_time()
        newest = await self._client.one(b"ZSCORE", keys.CLOCK, b"now")
        return None if newest is None else int(float(newest))

    async def advance(self, instant: int) -> None:
        await self._client.one(b"ZADD", keys.CLOCK, b"GT", instant, b"now")
