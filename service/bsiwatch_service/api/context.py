"""What routes work with. The app's lifespan makes one for each worker."""

import asyncio
from dataclasses import dataclass, field

from starlette.requests import Request

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch_service.access.audit import Audit
from bsiwatch_service.access.door import Door
from bsiwatch_service.access.limits import Limits
from bsiwatch_service.alerts.engine import Alerts
from bsiwatch_service.api.bodies import Bodies
from bsiwatch_service.api.estimator import Estimator
from bsiwatch_service.archive.errands import Errands
from bsiwatch_service.feeds import Feeds
from bsiwatch_service.ingest.intake import Intake
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models.models import Models
from bsiwatch_service.monitoring.findings import Findings
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.store import Store


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    site: SiteMap
    catalogue: Catalogue
    metrics: Metrics
    store: Store
    door: Door
    limits: Limits
    audit: Audit
    models: Models
    scorer: StateScorer
    intake: Intake
    feeds: Feeds
    alerts: Alerts
    errands: Errands
    findings: Findings
    bodies: Bodies
    estimator: Estimator = field(default_factory=Estimator)
    # Held while a large request is worked on, so that memory is that of one, however many wait.
    large_work: asyncio.Lock = field(default_factory=asyncio.Lock)


def context_of(request: Request) -> Context:
    context: Context = request.scope["state"]["context"]
    return context
