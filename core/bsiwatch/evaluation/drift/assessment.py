"""One hour's assessment of every unit, against the site baseline and the training data."""

from collections import defaultdict
from collections.abc import Collection
from typing import get_args

from bsiwatch.clinical.times import end_of_hour, format_time
from bsiwatch.evaluation.drift.alarms import active_alarms_by_hour, build_alarms, run_checks
from bsiwatch.evaluation.drift.baseline import (
    Baseline,
    BaselineStats,
    UnitBaseline,
    fit_baseline_stats,
)
from bsiwatch.evaluation.drift.checks import CHECKS, MODEL_KINDS
from bsiwatch.evaluation.drift.histograms import (
    COMPARISON_HOURS,
    compare_with_histogram,
    weighted_samples,
)
from bsiwatch.evaluation.drift.report import (
    Alarm,
    AlarmKey,
    Comparison,
    DriftReport,
    DriftState,
    Finding,
    UnitDrift,
    VariableDrift,
)
from bsiwatch.evaluation.drift.units import UnitHours, by_unit
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.eligibility import SCORED
from bsiwatch.scoring.manifest import DriftReference

LOOKBACK_HOURS = 15 * 24
_MIN_FALLBACK_HOURS = 48
# A short reference that changes daily is a poorer guide to what is usual than a baseline is.
_FALLBACK_EXTRA_Z = 0.5
EMPTY_STATS = BaselineStats(ranges={}, companions={}, checks={})


def assess_drift(
    rows: HourlyRows, last_hour: int, baseline: Baseline | None, training: DriftReference | None
) -> DriftReport:
    """Assess every unit, using only the `LOOKBACK_HOURS` up to and including `last_hour`.

    Where the baseline has nothing to compare a feed with, the unit's own earlier days are used.
    """
    rows = rows[(rows.hours > last_hour - LOOKBACK_HOURS) & (rows.hours <= last_hour)]
    hour = range(last_hour, last_hour + 1)
    units = []
    alarms: list[Alarm] = []
    for name, unit in by_unit(rows):
        unit_baseline = baseline.units.get(name) if baseline else None
        if baseline and unit_baseline and baseline.model != rows.model:
            unit_baseline = _without_model_outputs(unit_baseline)
        baseline_stats = unit_baseline.norms if unit_baseline else EMPTY_STATS
        references = {
            "the baseline": baseline_stats,
            "the unit's earlier days": fallback_stats(unit, last_hour, baseline_stats),
        }
        active_keys: list[AlarmKey] = []
        for reference, stats in references.items():
            results = list(run_checks(unit, stats, hour))
            by_hour = active_alarms_by_hour(results, hour)
            active = [key for key, is_active in by_hour.items() if is_active[0]]
            alarms += build_alarms(name, results, active, reference)
            active_keys += active

        recent = unit.between(last_hour - COMPARISON_HOURS + 1, last_hour)
        against_baseline = None
        if unit_baseline:
            against_baseline = _comparison(recent, unit_baseline.histograms, active_keys)
        # A model is trained only on the windows that it would score.
        scored = recent[recent.rows.verdicts == SCORED]
        units.append(
            UnitDrift(
                unit=name,
                patients=recent.count_patients(),
                baseline=against_baseline,
                training=_comparison(scored, training, None) if training else None,
            )
        )
    return DriftReport(
        model=rows.model,
        at=format_time(end_of_hour(last_hour)),
        window_hours=COMPARISON_HOURS,
        baseline=baseline.summary() if baseline else None,
        units=units,
        alarms=alarms,
    )


def fallback_stats(unit: UnitHours, last_hour: int, baseline_stats: BaselineStats) -> BaselineStats:
    """Fit feed statistics on the days before the last three, for what `baseline_stats` lacks.

    They change only at midnight UTC. A unit that is under five days old uses its first two.
    """
    midnight = last_hour - last_hour % 24
    first = max(midnight + 48 - LOOKBACK_HOURS, int(unit.rows.hours.min()))
    stop = max(midnight - COMPARISON_HOURS, first + _MIN_FALLBACK_HOURS)
    earlier = unit.between(first, stop - 1)
    if earlier.count_patients() < MIN_PATIENTS:
        return EMPTY_STATS
    feed_checks = [check for check in CHECKS if check.is_feed_check]
    covered = {
        (check.kind, name)
        for check in feed_checks
        for name in baseline_stats.checks.get(check.name, ())
    }
    return fit_baseline_stats(earlier, feed_checks, covered).model_copy(
        update={"extra_z": _FALLBACK_EXTRA_Z}
    )


def _without_model_outputs(unit_baseline: UnitBaseline) -> UnitBaseline:
    """Keep only what does not depend on the model. Variables are matched by name."""
    checks = {
        check.name: unit_baseline.norms.checks.get(check.name, {})
        for check in CHECKS
        if check.kind not in MODEL_KINDS
    }
    return UnitBaseline(
        patients=unit_baseline.patients,
        histograms=unit_baseline.histograms.model_copy(update={"scores": None, "attributions": {}}),
        norms=unit_baseline.norms.model_copy(update={"checks": checks}),
    )


def _comparison(
    recent: UnitHours, reference: DriftReference, active: Collection[AlarmKey] | None
) -> Comparison:
    """Compare a unit's recent hours with a reference.

    A quantity has drifted if it has an `active` alarm. With None, each one is tested instead.
    """
    findings: dict[str, dict[str, Finding]] = defaultdict(dict)
    for aspect, name, sample in weighted_samples(recent, recent.rows.patients):
        histogram = reference.scores if aspect == "scores" else getattr(reference, aspect).get(name)
        finding = compare_with_histogram(sample, histogram, run_test=active is None)
        kinds = {aspect, "vanished"} if aspect == "measurement_rate" else {aspect}
        if active and any((kind, name) in active for kind in kinds):
            finding.state = "drift"
        findings[name][aspect] = finding
    states = {finding.state for by_aspect in findings.values() for finding in by_aspect.values()}
    return Comparison(
        state=next(state for state in get_args(DriftState) if state in states),
        scores=findings.pop("")["scores"],
        variables={name: VariableDrift(**by_aspect) for name, by_aspect in findings.items()},
    )
