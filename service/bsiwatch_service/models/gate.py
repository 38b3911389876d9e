"""What a bundle needs before its alerts may reach clinicians."""

import asyncio
import hashlib
import json
from typing import Any, NamedTuple

from pydantic import ValidationError

from bsiwatch.evaluation.behaviour.check import Behaviour, check_behaviour, check_named_patients
from bsiwatch.formats.source import is_simulated
from bsiwatch.scoring.alerts import rule_for
from bsiwatch.scoring.bundle import REPORT, Bundle
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.models.registry import Approval, ModelRegistry
from bsiwatch_service.settings import Settings

_SITE_SOURCES = ("site_tables", "events", "archive")


class LiveVerdict(NamedTuple):
    """Why a bundle cannot be live now, and what is wrong with it though it is."""

    blockers: list[str]
    warnings: list[str]


class LiveGate:
    """Judges bundles for approval and for live mode. It checks each one's behaviour once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._faults: dict[str, list[str]] = {}

    async def approval_blockers(self, scorer: Scorer) -> list[str]:
        return self._record_faults(scorer.bundle) + await self.behaviour_faults(scorer)

    async def verdict(
        self, scorer: Scorer, approval: Approval | None, registry: ModelRegistry | None
    ) -> LiveVerdict:
        """Judge a bundle for live mode.

        Bad behaviour only warns for the bundle that `registry` has live, or its alerts would end.
        """
        bundle = scorer.bundle
        blockers = self._record_faults(bundle)
        if approval is None:
            blockers.append("nobody has approved it (bsiwatch models approve)")
        elif not blockers and approval.report_sha256 != report_digest(bundle):
            blockers.append("its report has changed since it was approved")
        if self._settings.mode == "shadow":  # The next restart would stop the alerts unasked.
            blockers.append("the service was started with --mode shadow")
        if self._settings.clock != "wall":
            blockers.append("the service is not on the wall clock")
        faults = await self.behaviour_faults(scorer)
        if registry is not None and registry.mode == "live" and registry.champion == bundle.model:
            return LiveVerdict(blockers, faults)
        return LiveVerdict(faults + blockers, [])

    async def behaviour_faults(self, scorer: Scorer) -> list[str]:
        """Return one reason if it fails the behaviour check, and otherwise none."""
        if (model := scorer.bundle.model) not in self._faults:
            self._faults[model] = await asyncio.to_thread(_behaviour_faults, scorer)
        return list(self._faults[model])

    def _record_faults(self, bundle: Bundle) -> list[str]:
        """Return what is wrong with how it was trained, and with the data behind its report."""
        manifest = bundle.manifest
        report = _report(bundle)
        reasons = []
        if (
            manifest.stand_in
            or manifest.question != "hourly"
            or manifest.training.source == "feature_table"
        ):
            reasons.append("it was not trained for the hourly BSI question")
        elif rule_for(manifest.thresholds, self._settings.alert_budget) is None:
            reasons.append("it has no threshold for the alert budget (run recalibrate)")
        source = report.get("source", {})
        if source.get("kind") not in _SITE_SOURCES or report.get("model") != bundle.model:
            reasons.append(
                "its thresholds and evaluation are not from this site's records "
                "(run train or recalibrate on them)"
            )
        elif report.get("test", {}).get("auroc") is None:
            reasons.append("its evaluation had too few patients to give a figure")
        if (manifest.training.simulated or is_simulated(source)) and not self._settings.trial:
            reasons.append("it comes from simulated data, which only a --trial may go live on")
        return reasons


def report_digest(bundle: Bundle) -> str:
    return hashlib.sha256((bundle.folder / REPORT).read_bytes()).hexdigest()


def _behaviour_faults(scorer: Scorer) -> list[str]:
    """Put the named patients to the graph, and take the checks on real windows from its report."""
    try:
        reported = Behaviour.model_validate(_report(scorer.bundle).get("behaviour"))
        findings = reported.findings + check_named_patients(scorer)
    except ValidationError:
        findings = check_behaviour(scorer).findings
    failed = {finding.name: finding.summary for finding in findings if not finding.passed}
    listed = ". ".join(f"{name}: {summary}" for name, summary in failed.items())
    return [f"it fails the behaviour check, so retrain it ({listed})"] if failed else []


def _report(bundle: Bundle) -> dict[str, Any]:
    try:
        report = json.loads((bundle.folder / REPORT).read_bytes())
    except (OSError, ValueError):
        return {}
    return report if isinstance(report, dict) else {}
