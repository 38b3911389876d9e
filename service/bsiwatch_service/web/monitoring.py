"""All that the monitoring page shows. None of it is about any one patient."""

from typing import Any

from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch_service.alerts.records import DISMISS_REASONS
from bsiwatch_service.http.dependencies import Context

_BURDEN_DAYS = 14
_LATE = 2 * HOUR


async def monitoring_values(context: Context, now: int) -> dict[str, Any]:
    since, senders, feed_alarms = await context.feeds.watch.report()
    registry = context.models.registry
    settings = context.settings
    bundles = [(await context.models.shelf.load(model)).bundle for model in registry.scoring()]
    drift = await context.findings.stored("drift")
    return {
        "now": now,
        "since": since,
        "senders": senders,
        "feed_alarms": feed_alarms,
        "kept": await context.feeds.kept.store.sizes(),
        "drift": drift,
        # A replay's clock outruns the assessments, and that is no fault.
        "overdue": bool(
            drift and settings.clock == "wall" and now - parse_time(drift["at"]) > _LATE
        ),
        "drift_alarms": drift["alarms"] if drift else [],
        "performance": await context.findings.stored("performance"),
        "burden": await context.alerts.burden(now, _BURDEN_DAYS),
        "bundles": [
            (bundle, await context.models.verdict(bundle.model, registry)) for bundle in bundles
        ],
        "approvals": registry.approvals,
        "dismiss_reasons": DISMISS_REASONS,
    }
