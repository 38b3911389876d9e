"""The loops that every worker runs. The one that holds the lease does the shared work."""

import asyncio
from collections.abc import Mapping

from bsiwatch.clinical.times import SECOND
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.auth.authenticator import Authenticator
from bsiwatch_service.errors import Conflict, log
from bsiwatch_service.ingest.service import IngestService
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.monitoring.reports import MonitoringReports
from bsiwatch_service.patients.hourly import HourlyScorer
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import ERASURES, REGISTRY
from bsiwatch_service.store.store import Store

# Longer than a living worker can take between a commit and its score.
_ABANDONED_AFTER = 2 * SECOND


class ConfigPoller:
    """Brings keys, the lineup and input faults from Redis to this worker."""

    def __init__(
        self,
        store: Store,
        authenticator: Authenticator,
        models: ModelService,
        findings: MonitoringReports,
    ) -> None:
        self._store = store
        self._authenticator = authenticator
        self._models = models
        self._findings = findings
        self._seen: Mapping[str, bytes] = {}

    async def follow(self) -> None:
        await self._models.arrivals.share()
        control = await self._store.control.all()
        if not self._models.settled or REGISTRY not in control:
            try:
                await self._models.start()
            except Conflict as error:
                log.error("The service cannot start: %s", error)
                await asyncio.sleep(10)
                return
            control = await self._store.control.all()
        if control != self._seen:
            self._authenticator.follow(control)
            self._findings.follow(control)
            self._models.arrivals.follow(control)
            if control.get(ERASURES) != self._seen.get(ERASURES):
                self._store.patients.redirects.clear()
            await self._models.follow(control)
            self._seen = control


async def shared_work(
    store: Store, scorer: PatientScorer, hourly: HourlyScorer, ingest: IngestService
) -> None:
    """The lease only saves work: all of this is safe to do twice at once."""
    if await store.hold_lease(b"jobs") and (now := await store.clock.now()) is not None:
        await hourly.close_hours(now)
        await _score_abandoned(store, scorer)
        await ingest.finish_abandoned(now)


async def _score_abandoned(store: Store, scorer: PatientScorer) -> None:
    """Score the commits whose worker died, or lost Redis, before it logged their score."""
    places = await store.patients.unscored(wall_time() - _ABANDONED_AFTER)
    for start in range(0, len(places), BATCH_WINDOWS):
        # At the instant of its last commit, so that each gets the score that it would have had.
        snapshots = await store.patients.read(places[start : start + BATCH_WINDOWS], now=0)
        scores = scorer.score(snapshots)
        await scorer.exchange(
            [], [(each.place, one) for each, one in zip(snapshots, scores, strict=True)]
        )
