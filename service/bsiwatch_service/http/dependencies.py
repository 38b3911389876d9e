"""What routes work with. The app's lifespan makes one for each worker."""

import asyncio
from dataclasses import dataclass, field

from starlette.requests import Request

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch_service.alerts.engine import Alerts
from bsiwatch_service.archive.client import Errands
from bsiwatch_service.auth.audit import Audit
from bsiwatch_service.auth.authenticator import Door
from bsiwatch_service.auth.rate_limits import Limits
from bsiwatch_service.http.bodies import Bodies
from bsiwatch_service.ingest.messages import Feeds
from bsiwatch_service.ingest.service import Intake
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models.registry import Models
from bsiwatch_service.monitoring.reports import Findings
from bsiwatch_service.patients.explanations import Estimator
from bsiwatch_service.patients.scoring import StateScorer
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
