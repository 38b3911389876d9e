"""The background loop. Every worker runs it, and the one that holds the lease does the work."""

import asyncio
from contextlib import suppress

from bsiwatch.clinical.times import SECOND
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.errors import Unavailable, log_failure
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.jobs.hourly import HourlyScoring
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.store import Store

# Longer than a living worker can take between a commit and its score.
_ABANDONED_AFTER = 2 * SECOND


async def run_jobs(
    store: Store, scorer: StateScorer, hourly: HourlyScoring, metrics: Metrics
) -> None:
    while True:
        try:
            with suppress(Unavailable):  # the link has logged it
                if await store.hold_job_lease() and (now := await store.clock.now()) is not None:
                    await hourly.close_hours(now)
                    await score_abandoned(store, scorer)
        except Exception as error:
            metrics.job_failures.inc()
            log_failure("Background scoring", error)
        await asyncio.sleep(1)


async def score_abandoned(store: Store, scorer: StateScorer) -> None:
    """Score the commits whose worker died, or lost Redis, before it logged their score."""
    places = await store.patients.unscored(wall_time() - _ABANDONED_AFTER)
    for start in range(0, len(places), BATCH_WINDOWS):
        # At the instant of its last commit, so that each gets the score that it would have had.
        snapshots = await store.patients.read(places[start : start + BATCH_WINDOWS], now=0)
        scores = scorer.score(snapshots)
        await scorer.exchange(
            [], [(each.place, one) for each, one in zip(snapshots, scores, strict=True)]
        )
