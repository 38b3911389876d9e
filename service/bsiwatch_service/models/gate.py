"""What a bundle needs before its alerts may reach clinicians."""

import hashlib
import json
from typing import Any

from bsiwatch.scoring.alerts import rule_for
from bsiwatch.scoring.bundle import REPORT, Bundle
from bsiwatch_service.models.lineup import Approval
from bsiwatch_service.settings import Settings

_SITE_SOURCES = ("site_tables", "events", "archive")


def report_digest(bundle: Bundle) -> str:
    return hashlib.sha256((bundle.folder / REPORT).read_bytes()).hexdigest()


def unfit(bundle: Bundle, settings: Settings) -> list[str]:
    """Why it cannot be approved. A bundle's thresholds come from its own report's source."""
    manifest, report = bundle.manifest, _report(bundle)
    reasons = []
    if (
        manifest.stand_in
        or manifest.question != "hourly"
        or manifest.training.source == "feature_table"
    ):
        reasons.append("it was not trained for the hourly BSI question")
    elif rule_for(manifest.thresholds, settings.alert_budget) is None:
        reasons.append("it has no threshold for the alert budget (run recalibrate)")
    source = report.get("source", {})
    if source.get("kind") not in _SITE_SOURCES or report.get("model") != bundle.model:
        reasons.append(
            "its thresholds and evaluation are not from this site's records "
            "(run train or recalibrate on them)"
        )
    elif report.get("test", {}).get("auroc") is None:
        reasons.append("its evaluation had too few patients to give a figure")
    credits = (source.get("credit", ""), manifest.training.credit)
    if any(each.startswith("Simulated") for each in credits) and not settings.trial:
        reasons.append("it comes from simulated data, which only a --trial may go live on")
    return reasons


def obstacles(bundle: Bundle, approval: Approval | None, settings: Settings) -> list[str]:
    """Why it cannot be live now."""
    reasons = unfit(bundle, settings)
    if approval is None:
        reasons.append("nobody has approved it (bsiwatch models approve)")
    elif not reasons and approval.report_sha256 != report_digest(bundle):
        reasons.append("its report has changed since it was approved")
    if settings.mode == "shadow":  # or the next restart would stop the alerts unasked
        reasons.append("the service was started with --mode shadow")
    if settings.clock != "wall":
        reasons.append("the service is not on the wall clock")
    return reasons


def _report(bundle: Bundle) -> dict[str, Any]:
    try:
        report = json.loads((bundle.folder / REPORT).read_bytes())
    except (OSError, ValueError):
        return {}
    return report if isinstance(report, dict) else {}
