"""One worker: building its parts, and running its background work."""

import asyncio
import gc
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC
from functools import partial
from typing import Any, NamedTuple, TypeVar

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import DAY
from bsiwatch.clinical.wording import Wording
from bsiwatch_service.alerts.actions import AlertActions
from bsiwatch_service.alerts.cds_patients import BareNumbers, ChartResolver
from bsiwatch_service.alerts.evaluator import AlertEvaluator
from bsiwatch_service.alerts.policy import PolicySource
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.alerts.repository import AlertRepository
from bsiwatch_service.alerts.storage import AlertStore
from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.archive.history import HistoryReader
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.authenticator import Authenticator
from bsiwatch_service.auth.ehr_tokens import EhrAuthenticator
from bsiwatch_service.auth.rate_limits import RateLimiter
from bsiwatch_service.background import ConfigPoller, run_shared_work
from bsiwatch_service.http.bodies import BodyReader, LargeWork
from bsiwatch_service.http.guard import Gatekeepers
from bsiwatch_service.http.health import Serving
from bsiwatch_service.ingest.coalescer import Coalescer
from bsiwatch_service.ingest.dead_letters import FLUSH_SECONDS
from bsiwatch_service.ingest.feed_counter_store import FeedCounterStore
from bsiwatch_service.ingest.merger import Merger
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.ingest.mllp import serve_mllp
from bsiwatch_service.ingest.service import IngestService
from bsiwatch_service.ingest.unclear_cultures import UnclearCultures
from bsiwatch_service.ingest.unclear_store import UnclearStore
from bsiwatch_service.loops import Work, attempt, repeat
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models.cache import Files
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.monitoring.feed_monitor import FeedMonitor
from bsiwatch_service.monitoring.reports import MonitoringReports
from bsiwatch_service.monitoring.service_gauges import ServiceGauges
from bsiwatch_service.outbound.outbox import Outbox
from bsiwatch_service.outbound.webhook import Webhook
from bsiwatch_service.patients.explanations import Explainer
from bsiwatch_service.patients.hour_store import HourStore
from bsiwatch_service.patients.hourly import HourlyScorer
from bsiwatch_service.patients.lookup import PatientLookup
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.patients.repository import PatientRepository
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.patients.wards import WardReader
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.hashes import POLL_SECONDS
from bsiwatch_service.store.lease import Lease
from bsiwatch_service.web.board import Boards, BoardSources
from bsiwatch_service.web.login import OidcLoader
from bsiwatch_service.web.monitoring import MonitoringPage
from bsiwatch_service.web.page_context import PageContextSource
from bsiwatch_service.web.patient import PatientPage
from bsiwatch_service.web.rendering import Templates
from bsiwatch_service.web.roster import Roster

Service = TypeVar("Service")


class WorkerConfig(NamedTuple):
    """What the supervisor has checked, and hands to each worker."""

    settings: Settings
    site: SiteMap
    bundles: Sequence[Files]
    redis_url: str
    admin_key: str


class Services(dict[type, Any]):
    """A worker's one instance of each class. Routes ask for them with `Injected`."""

    def add(self, service: Service) -> Service:
        self[type(service)] = service
        return service

    def one(self, kind: type[Service]) -> Service:
        service: Service = self[kind]
        return service


def site_as_served(site: SiteMap, settings: Settings) -> SiteMap:
    """Return the site map with what the settings add: a trial takes training and debug messages."""
    return site.model_copy(update={"test_messages": True}) if settings.trial else site


def build_services(config: WorkerConfig) -> Services:
    """Build each part from those before it, in the order of the package's layers."""
    services = Services()
    add = services.add
    settings = add(config.settings)
    site = add(site_as_served(config.site, settings))
    catalogue = add(site.catalogue())
    metrics = add(Metrics())
    client = add(RedisClient(config.redis_url, settings.trial))
    clock = add(Clock(client, settings.clock == "events"))

    audit = add(AuditLog(client))
    authenticator = add(Authenticator(client, config.admin_key))
    add(EhrAuthenticator(client, settings))
    limits = RateLimiter(settings.requests_per_second)
    add(Gatekeepers(authenticator, limits, metrics, settings.log_requests))
    add(BodyReader())
    add(LargeWork())

    models = add(ModelService(client, settings, catalogue, site.organisms, config.bundles))
    services[Serving] = models
    patients = add(PatientRepository(client, settings.retention_days * DAY))
    hours = HourStore(client, settings.retention_days * DAY)
    scorer = add(PatientScorer(models, patients, metrics))
    add(PatientLookup(clock, patients, hours, scorer, audit))
    add(Explainer(scorer))

    policy = PolicySource(models, settings)
    alerts = add(AlertRepository(AlertStore(client), policy.current))
    alert_queries = add(AlertQueries(alerts))
    add(AlertActions(alerts, alert_queries, audit, clock))
    add(ChartResolver(clock, scorer, BareNumbers(client), metrics))
    evaluator = add(AlertEvaluator(HourlyScorer(hours, scorer, metrics), alerts))

    coalescer = add(Coalescer(scorer))
    merger = Merger(MergeStore(client), patients, alerts, coalescer, catalogue)
    ingest = add(
        IngestService(client, clock, patients, scorer, coalescer, merger, evaluator, metrics)
    )
    unclear = add(UnclearCultures(UnclearStore(client), models))
    messages = add(MessageService(site, catalogue, client, clock, ingest, unclear))
    add(messages.counters)

    archiver = add(ArchiverClient(client))
    add(HistoryReader(client, settings.archive, archiver, hours, scorer))
    reports = add(MonitoringReports(client, clock, archiver))
    feeds = add(FeedMonitor(FeedCounterStore(client), site, clock, unclear))
    add(ServiceGauges(client, clock, models, hours, alert_queries, archiver, feeds))

    words = add(Wording(catalogue, site.timezone or UTC))
    templates = add(Templates(words, settings))
    wards = add(WardReader(client))
    roster = add(Roster(clock, wards))
    context = add(PageContextSource(models, policy, feeds))
    add(Boards(BoardSources(clock, scorer, alert_queries, wards, roster, templates, context)))
    add(PatientPage(scorer, patients, alert_queries, wards, words))
    add(MonitoringPage(clock, models, alert_queries, messages, reports, feeds, templates, context))
    add(OidcLoader(settings))

    listeners = [authenticator.follow, policy.follow, patients.follow, models.arrivals.follow]
    add(ConfigPoller(client, models, listeners))
    return services


@asynccontextmanager
async def run_worker(config: WorkerConfig) -> AsyncIterator[Services]:
    """Run the background work and the MLLP port. On leaving, finish what was accepted."""
    services = build_services(config)
    failed = services.one(Metrics).job_failures.inc
    messages = services.one(MessageService)
    await attempt("Reading the configuration", services.one(ConfigPoller).poll, failed)
    tasks = [asyncio.create_task(repeat(*job, failed)) for job in _jobs(services)]
    _tune_memory()
    try:
        async with serve_mllp(config.settings, messages, services.one(Metrics)):
            yield services
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await services.one(Coalescer).finish()
        await attempt("Counting feeds", messages.flush)
        await services.one(RedisClient).close()
        services.one(Explainer).helper.close()
        services.one(HistoryReader).helper.close()


def _jobs(services: Services) -> list[tuple[str, Work, float]]:
    """Return each background job's name, its work, and the seconds between its runs."""
    one = services.one
    client = one(RedisClient)
    parts = (one(Clock), one(AlertEvaluator), one(PatientScorer), one(IngestService))
    jobs: list[tuple[str, Work, float]] = [
        ("Reading the configuration", one(ConfigPoller).poll, POLL_SECONDS),
        ("Background scoring", partial(run_shared_work, Lease(client, b"jobs"), *parts), 1),
        ("Counting feeds", one(MessageService).flush, FLUSH_SECONDS),
        ("Forgetting old senders and messages", one(MessageService).tidy, 60),
        ("Compiling templates", one(Templates).compile, 3600),
        ("Following admissions", one(Roster).keep_up, 2),
    ]
    if one(Settings).webhook_url:
        deliver = partial(Webhook(one(Settings)).deliver, one(AlertRepository), Outbox(client))
        jobs.append(("Delivering alerts", deliver, 1))
    return jobs


def _tune_memory() -> None:
    # Otherwise each full collection would walk every imported module, and each batch of requests
    # would set off a small one.
    gc.freeze()
    gc.set_threshold(20_000)
    # Freeing one large block raises glibc's threshold for giving memory back to the kernel.
    # Otherwise each batch's arrays would be mapped, faulted in and unmapped again.
    bytearray(8 * 2**20)
