"""The work that every worker does between requests."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from bsiwatch_service.alerts.evaluator import AlertEvaluator
from bsiwatch_service.errors import Conflict, log
from bsiwatch_service.ingest.service import IngestService
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.site_map.current import CurrentSite
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.hashes import control_store
from bsiwatch_service.store.keys import REGISTRY
from bsiwatch_service.store.lease import Lease

ControlListener = Callable[[Mapping[str, bytes]], None]


class ConfigPoller:
    """Brings the control documents from Redis to this worker's models and `listeners`."""

    def __init__(
        self,
        client: RedisClient,
        site: CurrentSite,
        models: ModelService,
        listeners: Sequence[ControlListener],
    ) -> None:
        self._control = control_store(client)
        self._site = site
        self._models = models
        self._listeners = listeners
        self._seen: Mapping[str, bytes] = {}

    async def poll(self) -> None:
        await self._models.arrivals.share()
        control = await self._control.all()
        if not self._models.settled or REGISTRY not in control:
            try:
                await self._models.start()
            except Conflict as error:
                log.error("The service cannot start: %s", error)
                await asyncio.sleep(10)
                return
            control = await self._control.all()
        if control != self._seen:
            for listener in self._listeners:
                listener(control)
            await self._site.follow(control)
            await self._models.follow(control)
            self._seen = control


async def run_shared_work(
    lease: Lease,
    clock: Clock,
    evaluator: AlertEvaluator,
    scorer: PatientScorer,
    ingest: IngestService,
) -> None:
    """Close hours, and finish what dead workers began.

    The lease only saves work: all of this is safe to do twice at once.
    """
    if await lease.hold() and (now := await clock.now()) is not None:
        await evaluator.advance_to(now)
        await scorer.score_abandoned()
        await ingest.finish_abandoned(now)
