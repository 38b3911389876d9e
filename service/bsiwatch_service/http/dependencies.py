"""What routes work with. The app's lifespan makes one for each worker."""

import asyncio
from dataclasses import dataclass, field

from starlette.requests import Request

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch_service.alerts.engine import Alerts
from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.authenticator import Authenticator
from bsiwatch_service.auth.rate_limits import RateLimiter
from bsiwatch_service.http.bodies import BodyReader
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.ingest.service import IngestService
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.monitoring.reports import MonitoringReports
from bsiwatch_service.patients.explanations import AttributionEstimator
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.store import Store


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    site: SiteMap
    catalogue: Catalogue
    metrics: Metrics
    store: Store
    authenticator: Authenticator
    limits: RateLimiter
    audit: AuditLog
    models: ModelService
    scorer: PatientScorer
    ingest: IngestService
    feeds: MessageService
    alerts: Alerts
    errands: ArchiverClient
    findings: MonitoringReports
    bodies: BodyReader
    estimator: AttributionEstimator = field(default_factory=AttributionEstimator)
    # Held while a large request is worked on, so that memory is that of one, however many wait.
    large_work: asyncio.Lock = field(default_factory=asyncio.Lock)


def context_of(request: Request) -> Context:
    context: Context = request.scope["state"]["context"]
    return context
