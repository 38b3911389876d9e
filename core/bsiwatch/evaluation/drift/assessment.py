"""One hour's assessment of every unit, against the site baseline and the training data."""

from collections.abc import Collection
from typing import get_args

from bsiwatch.clinical.times import end_of_hour, format_time
from bsiwatch.evaluation.drift.alarms import alarm_hours, alarms_of, take_looks
from bsiwatch.evaluation.drift.baseline import Baseline, BaselineStats, UnitBaseline, learn_norms
from bsiwatch.evaluation.drift.checks import CHECKS, MODEL_KINDS
from bsiwatch.evaluation.drift.histograms import WINDOW_HOURS, compare, samples
from bsiwatch.evaluation.drift.report import (
    Alarm,
    Comparison,
    DriftReport,
    Finding,
    Kind,
    State,
    UnitDrift,
    VariableDrift,
)
from bsiwatch.evaluation.drift.units import UnitHours, by_unit
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.eligibility import SCORED
from bsiwatch.scoring.manifest import DriftReference

LOOKBACK_HOURS = 15 * 24
_MIN_EARLIER_HOURS = 48
# A short reference that changes daily is a poorer guide to what is usual than a baseline is.
_EARLIER_EXTRA_Z = 0.5
NO_NORMS = BaselineStats(ranges={}, companions={}, checks={})


def assess_drift(
    rows: HourlyRows, last_hour: int, baseline: Baseline | None, training: DriftReference | None
) -> DriftReport:
    """Uses the `LOOKBACK_HOURS` up to and including `last_hour`, and depends on nothing else.

    Where the baseline has nothing to compare a feed with, the unit's own earlier days stand in.
    """
    rows = rows[(rows.hours > last_hour - LOOKBACK_HOURS) & (rows.hours <= last_hour)]
    hour = range(last_hour, last_hour + 1)
    units = []
    alarms = list[Alarm]()
    for name, unit in by_unit(rows):
        frozen = baseline.units.get(name) if baseline else None
        if baseline and frozen and baseline.model != rows.model:
            frozen = _for_another_model(frozen)
        norms = frozen.norms if frozen else NO_NORMS
        references = {
            "the baseline": norms,
            "the unit's earlier days": earlier_norms(unit, last_hour, norms),
        }
        raised: list[tuple[Kind, str]] = []
        for reference, own in references.items():
            taken = list(take_looks(unit, own, hour))
            up = [key for key, (is_up,) in alarm_hours(taken, hour).items() if is_up]
            alarms += alarms_of(name, taken, up, reference)
            raised += up

        recent = unit.between(last_hour - WINDOW_HOURS + 1, last_hour)
        # A model is trained only on the windows that it would score.
        scored = recent[recent.rows.verdicts == SCORED]
        units.append(
            UnitDrift(
                unit=name,
                patients=recent.count_patients(),
                baseline=_comparison(recent, frozen.histograms, raised) if frozen else None,
                training=_comparison(scored, training, None) if training else None,
            )
        )
    return DriftReport(
        model=rows.model,
        at=format_time(end_of_hour(last_hour)),
        window_hours=WINDOW_HOURS,
        baseline=baseline.summary() if baseline else None,
        units=units,
        alarms=alarms,
    )


def earlier_norms(unit: UnitHours, last_hour: int, frozen: BaselineStats) -> BaselineStats:
    """Feed norms from the days before the last three, for whatever `frozen` has none for.

    They change only at midnight. A unit that is under five days old uses its first two.
    """
    midnight = last_hour - last_hour % 24
    first = max(midnight + 48 - LOOKBACK_HOURS, int(unit.rows.hours.min()))
    earlier = unit.between(first, max(midnight - WINDOW_HOURS, first + _MIN_EARLIER_HOURS) - 1)
    if earlier.count_patients() < MIN_PATIENTS:
        return NO_NORMS
    feed = [check for check in CHECKS if check.of_feed]
    covered = {(c.kind, name) for c in feed for name in frozen.checks.get(c.name, ())}
    return learn_norms(earlier, feed, covered).model_copy(update={"extra_z": _EARLIER_EXTRA_Z})


def _for_another_model(frozen: UnitBaseline) -> UnitBaseline:
    """Only what does not depend on the model. Variables are matched by name."""
    checks = {
        c.name: frozen.norms.checks.get(c.name, {}) for c in CHECKS if c.kind not in MODEL_KINDS
    }
    return UnitBaseline(
        patients=frozen.patients,
        histograms=frozen.histograms.model_copy(update={"scores": None, "attributions": {}}),
        norms=frozen.norms.model_copy(update={"checks": checks}),
    )


def _comparison(
    recent: UnitHours, reference: DriftReference, raised: Collection[tuple[Kind, str]] | None
) -> Comparison:
    """What has drifted is what is `raised` or, where that is None, what a test of its own says."""
    found: dict[str, dict[str, Finding]] = {}
    for aspect, name, sample in samples(recent, recent.rows.patients):
        histogram = reference.scores if aspect == "scores" else getattr(reference, aspect).get(name)
        finding = found.setdefault(name, {})[aspect] = compare(sample, histogram, raised is None)
        kinds = {aspect, "vanished"} if aspect == "measurement_rate" else {aspect}
        if any((kind, name) in (raised or ()) for kind in kinds):
            finding.state = "drift"
    states = {finding.state for own in found.values() for finding in own.values()}
    state: State = next(each for each in get_args(State) if each in states)
    return Comparison(
        state=state,
        scores=found.pop("")["scores"],
        variables={name: VariableDrift(**own) for name, own in found.items()},
    )
