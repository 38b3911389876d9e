"""The parts of the store, over one link to Redis."""

import secrets

from bsiwatch.clinical.times import DAY
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.settings import Settings
from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.hours import Hours
from bsiwatch_service.store.link import Link
from bsiwatch_service.store.patients import Patients
from bsiwatch_service.store.scores import ScoreLog

LEASE_MILLISECONDS = 4000


class Store:
    def __init__(self, link: Link, settings: Settings, scorer: Scorer) -> None:
        self._link, self._holder = link, secrets.token_hex(8).encode()
        extent = (scorer.builder.lookback_hours, settings.retention_days * DAY)
        self.patients = Patients(link, *extent)
        self.hours = Hours(link, *extent)
        self.scores = ScoreLog(link, scorer.legend)
        self.clock = Clock(link, settings.clock == "events")

    async def ping(self) -> None:
        """Raises `Unavailable` unless Redis answers with its data loaded."""
        await self._link.one(b"GET", keys.FORMAT)

    async def hold_job_lease(self) -> bool:
        """The lease only saves work: every job is safe to run twice at once."""
        lease = (keys.JOB_LEASE, self._holder, LEASE_MILLISECONDS)
        return bool(await self._link.one(b"EVALSHA", scripts.LEASE, 1, *lease))
