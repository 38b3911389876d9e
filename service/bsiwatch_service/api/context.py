"""What routes work with. The app's lifespan makes one for each worker."""

import asyncio
from dataclasses import dataclass, field

from starlette.requests import Request

from bsiwatch_service.access.keys import Access
from bsiwatch_service.api.bodies import Bodies
from bsiwatch_service.api.estimator import Estimator
from bsiwatch_service.ingest.intake import Intake
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.store import Store


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    access: Access
    metrics: Metrics
    store: Store
    scorer: StateScorer
    intake: Intake
    estimator: Estimator = field(default_factory=Estimator)
    bodies: Bodies = field(default_factory=Bodies)
    # Held while a large request is worked on, so that memory is that of one, however many wait.
    large_work: asyncio.Lock = field(default_factory=asyncio.Lock)


def context_of(request: Request) -> Context:
    context: Context = request.scope["state"]["context"]
    return context
