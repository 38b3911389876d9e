"""Drift and performance as Prometheus gauges, written once by the archiver for every worker."""

from bsiwatch.evaluation.drift.report import DriftReport
from bsiwatch.evaluation.shadow.schemas import PerformanceReport
from bsiwatch_service.metrics import exposition, gauge

# A unit's name is a sender's text, so only the largest are labels. Any alarm is still counted.
MAX_UNITS = 50
MAX_ALARMS = 500


def of_drift(report: DriftReport) -> bytes:
    units = sorted(report.units, key=lambda unit: -(unit.patients or 0))[:MAX_UNITS]
    by_labels = [
        ((unit.unit, reference, variable, kind), finding)
        for unit in units
        for reference, compared in (("baseline", unit.baseline), ("training", unit.training))
        if compared is not None
        for variable, kind, finding in [
            ("", "scores", compared.scores),
            *(
                (name, kind, getattr(checks, kind))
                for name, checks in compared.variables.items()
                for kind in ("values", "measurement_rate", "attributions")
            ),
        ]
    ]
    labels = ("unit", "reference", "variable", "kind")
    alarms = {
        (alarm.unit, alarm.variable or "", alarm.kind): 1 for alarm in report.alarms[:MAX_ALARMS]
    }
    patients = {(unit.unit,): unit.patients for unit in units if unit.patients is not None}
    return exposition(
        [
            gauge("drift_baseline_frozen", "Whether there is a baseline", bool(report.baseline)),
            gauge("drift_alarms", "Drift alarms that stand", len(report.alarms)),
            gauge("drift_alarm", "An alarm that stands", alarms, "unit", "variable", "kind"),
            gauge(
                "drift_patients", "Patients in the window that drift is judged on", patients, "unit"
            ),
            gauge(
                "drift_psi",
                "Population stability index. It raises no alarm by itself",
                {key: finding.psi for key, finding in by_labels if finding.psi is not None},
                *labels,
            ),
        ]
    )


def of_performance(report: PerformanceReport) -> bytes:
    figures = {
        (headline.model, headline.role, headline.population, headline.metric, bound): value
        for headline in report.headlines()
        for bound, value in (
            ("estimate", headline.value),
            ("low", headline.low),
            ("high", headline.high),
        )
        if value is not None
    }
    description = "Logged scores judged against cultures, with 95% intervals"
    labels = ("model", "role", "population", "metric", "bound")
    return exposition([gauge("performance", description, figures, *labels)])
