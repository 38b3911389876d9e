"""Closing hours: first each patient's official score, and then the alert rule."""

import asyncio

from bsiwatch.clinical.times import DAY
from bsiwatch_service.alerts.repository import AlertRepository
from bsiwatch_service.alerts.storage import BURDEN_DAYS
from bsiwatch_service.patients.hourly import HourlyScorer
from bsiwatch_service.store.keys import PatientKeys


class AlertEvaluator:
    """Raises, escalates and ends alerts as time passes."""

    def __init__(self, hourly: HourlyScorer, repository: AlertRepository) -> None:
        self._hourly = hourly
        self._repository = repository
        self._running = asyncio.Lock()
        self._counted_from = 0

    async def advance_to(self, now: int) -> None:
        """Score the hours that have ended by `now`, and bring every alert up to then."""
        store = self._repository.store
        async with self._running:
            await self._hourly.close_hours(now)
            members = await store.members(("closed", None, None), ("standing", None, now))
            await self._repository.bring_up_to_date(list(map(PatientKeys.of_member, members)), now)
            if self._repository.policy().replaying:  # A replay's days pass faster than keys expire.
                first_kept_day = now // DAY - BURDEN_DAYS
                await store.forget_counts(
                    range(max(self._counted_from, first_kept_day - 31), first_kept_day)
                )
                self._counted_from = first_kept_day
