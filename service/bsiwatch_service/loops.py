"""Work that is tried again for ever, whatever went wrong the last time."""

import asyncio
from collections.abc import Awaitable, Callable

from bsiwatch_service.errors import Unavailable, log_failure

Work = Callable[[], Awaitable[object]]


async def attempt(what: str, work: Work, failed: Callable[[], None] = lambda: None) -> bool:
    """Run `work` once, and return False after an unexpected failure, which is logged."""
    try:
        await work()
    except Unavailable:  # The Redis client has logged it.
        pass
    except Exception as error:
        failed()
        log_failure(what, error)
        return False
    return True


async def repeat(
    what: str, work: Work, seconds: float, failed: Callable[[], None] = lambda: None
) -> None:
    while True:
        went_well = await attempt(what, work, failed)
        await asyncio.sleep(seconds if went_well else max(seconds, 1))
