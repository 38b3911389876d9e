"""Drift and performance as Prometheus gauges, written once by the archiver for every worker."""

from bsiwatch.evaluation.drift.report import DriftReport
from bsiwatch.evaluation.shadow.schemas import PerformanceReport
from bsiwatch_service.metrics import exposition, gauge

# A unit's name is a sender's text, so only the largest are labels. Any alarm is still counted.
MAX_UNITS = 50
MAX_ALARMS = 500


def of_drift(report: DriftReport) -> bytes:
    units = sorted(report.units, key=lambda each: -(each.patients or 0))[:MAX_UNITS]
    findings = [
        ((unit.unit, reference, variable, kind), finding)
        for unit in units
        for reference, compared in (("baseline", unit.baseline), ("training", unit.training))
        if compared is not None
        for variable, kind, finding in [
            ("", "scores", compared.scores),
            *(
                (name, kind, getattr(each, kind))
                for name, each in compared.variables.items()
                for kind in ("values", "measurement_rate", "attributions")
            ),
        ]
    ]
    labels = ("unit", "reference", "variable", "kind")
    alarms = {(e.unit, e.variable or "", e.kind): 1 for e in report.alarms[:MAX_ALARMS]}
    patients = {(each.unit,): each.patients for each in units if each.patients is not None}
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
                {key: each.psi for key, each in findings if each.psi is not None},
                *labels,
            ),
        ]
    )


def of_performance(report: PerformanceReport) -> bytes:
    figures = {
        (each.model, each.role, each.population, each.metric, bound): value
        for each in report.headlines()
        for bound, value in (("estimate", each.value), ("low", each.low), ("high", each.high))
        if value is not None
    }
    about = "Logged scores judged against cultures, with 95% intervals"
    labels = ("model", "role", "population", "metric", "bound")
    return exposition([gauge("performance", about, figures, *labels)])
