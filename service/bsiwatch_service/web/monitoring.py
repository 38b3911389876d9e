"""All that the monitoring page shows. None of it is about any one patient."""

from dataclasses import dataclass
from functools import cached_property

from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.alerts.records import DISMISS_REASONS
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.monitoring.feed_monitor import FeedMonitor
from bsiwatch_service.monitoring.reports import MonitoringReports
from bsiwatch_service.shared_result import SharedResult
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.web.page_context import PageContextSource
from bsiwatch_service.web.rendering import Templates, View, tag_of

_BURDEN_DAYS = 14
_LATE = 2 * HOUR
_SHARED_SECONDS = 3


@dataclass
class MonitoringPage:
    """Renders the monitoring page, once for all who ask within a few seconds."""

    clock: Clock
    models: ModelService
    alerts: AlertQueries
    messages: MessageService
    reports: MonitoringReports
    feeds: FeedMonitor
    templates: Templates
    context: PageContextSource

    @cached_property
    def view(self) -> SharedResult[View]:
        return SharedResult(self._render, _SHARED_SECONDS)

    async def _render(self) -> View:
        now = await self.clock.now() or 0
        page_context = await self.context.current()
        since, senders, feed_alarms = await self.feeds.report()
        registry = self.models.registry
        bundles = [
            (
                (await self.models.cache.load(model)).bundle,
                await self.models.verdict(model, registry),
            )
            for model in registry.scoring()
        ]
        drift = await self.reports.stored("drift")
        # A replay's clock outruns the assessments, and that is no fault.
        overdue = drift and not self.clock.follows_events and now - parse_time(drift["at"]) > _LATE
        html = self.templates.part(
            "monitoring",
            page_context=page_context,
            root="./",
            now=now,
            since=since,
            senders=senders,
            feed_alarms=feed_alarms,
            kept=await self.messages.dead_letters.store.sizes(),
            drift=drift,
            overdue=bool(overdue),
            drift_alarms=drift["alarms"] if drift else [],
            performance=await self.reports.stored("performance"),
            burden=await self.alerts.burden(now, _BURDEN_DAYS),
            bundles=bundles,
            approvals=registry.approvals,
            dismiss_reasons=DISMISS_REASONS,
        )
        return View(html, tag_of(html), self.templates.as_of(now))
