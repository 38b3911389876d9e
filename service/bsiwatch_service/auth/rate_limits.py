"""Rate and concurrency limits, so that a worker refuses at once what it could only queue."""

from typing import Literal

from bsiwatch_service.auth.principals import Role
from bsiwatch_service.errors import TooManyRequests, Unavailable

Pool = Role | Literal["health"]
# Each role has its own pool, so that a flood of events cannot blind the board or the operators.
MAX_CONCURRENT: dict[Pool, int] = {
    "ingest": 1024,
    "clinician": 256,
    "monitor": 64,
    "admin": 16,
    "public": 256,
    "health": 256,
}


class RateLimiter:
    """Limits each caller's requests a second, and each pool's concurrent requests."""

    def __init__(self, requests_per_second: int) -> None:
        self._rate = requests_per_second
        self._second = 0
        self._counts: dict[str, int] = {}
        self._under_way = dict.fromkeys(MAX_CONCURRENT, 0)

    def enter(self, pool: Pool, principal: str, seconds: float) -> None:
        """Admit a request, or raise if it is over a limit.

        An admitted request must call `leave`.
        """
        if int(seconds) != self._second:
            self._second = int(seconds)
            self._counts = {}
        count = self._counts[principal] = self._counts.get(principal, 0) + 1
        if count > self._rate and principal:
            raise TooManyRequests(f"over {self._rate} requests a second; send the request again")
        if self._under_way[pool] >= MAX_CONCURRENT[pool]:
            raise Unavailable("the service is overloaded; send the request again")
        self._under_way[pool] += 1

    def leave(self, pool: Pool) -> None:
        self._under_way[pool] -= 1
