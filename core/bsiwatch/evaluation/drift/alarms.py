"""Turning checks into alarms. No state is kept: each call tests the recent windows again."""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bsiwatch.clinical.times import HOUR, format_time
from bsiwatch.evaluation.drift.baseline import BaselineStat, BaselineStats, bin_scores
from bsiwatch.evaluation.drift.checks import CHECKS, FEED_SCORES, DriftCheck, count_by_bin, pad_rows
from bsiwatch.evaluation.drift.histograms import MIN_SHIFT
from bsiwatch.evaluation.drift.report import Alarm, AlarmKey, DriftAlarmKind
from bsiwatch.evaluation.drift.statistics import FloatArray, trend_z
from bsiwatch.evaluation.drift.units import Mask, UnitHours
from bsiwatch.windows.builder import Integers

# An alarm stays active for as long as weaker evidence is seen at least once a day, but no longer
# than three days after it was last triggered.
_MAX_HOLD_HOURS = 72
_CLEAR_AFTER_HOURS = 24
_MIN_HOLD_Z = 3.0
_MIN_HOLD_EXCESS = 0.8


class CheckResults(NamedTuple):
    """The results of one check, in arrays indexed by window and then by subject.

    `counts` and `expected` are the patients and the baseline's shares in each bin. `excess` is 1
    where the change is just large enough to matter. `z` is 0 where it is far from that.
    """

    check: DriftCheck
    end_hours: Integers
    subjects: list[str]
    counts: FloatArray
    expected: FloatArray
    increased: Mask
    excess: FloatArray
    z: FloatArray

    def triggered(self) -> Mask:
        return (self.z >= self.check.required_z(self.subjects)) & (self.excess >= 1)


def run_checks(unit: UnitHours, stats: BaselineStats, hours: range) -> Iterator[CheckResults]:
    """Run each check on every window that bears on whether an alarm is active in `hours`."""
    first_hour = hours.start - _MAX_HOLD_HOURS + 1
    last_hour = hours.stop - 1
    for check in CHECKS:
        by_subject = stats.checks.get(check.name, {})
        all_subjects = check.subjects(unit.rows)
        columns = [column for column, name in enumerate(all_subjects) if name in by_subject]
        if not columns:
            continue
        subjects = [all_subjects[column] for column in columns]
        subject_stats = [by_subject[name] for name in subjects]
        end_hours = check.window_ends(first_hour, last_hour)
        recent = unit.between(first_hour - check.window_hours + 1, last_hour)
        patient_windows, summaries = check.summarise(recent, end_hours, stats)
        edges = [stat.edges for stat in subject_stats]
        counts = count_by_bin(patient_windows, summaries[:, columns], edges, len(end_hours))
        stricter = check._replace(min_z=check.min_z + stats.extra_z)
        yield _test_counts(stricter, end_hours, subjects, counts, subject_stats)


def _test_counts(
    check: DriftCheck,
    end_hours: Integers,
    subjects: list[str],
    counts: FloatArray,
    stats: list[BaselineStat],
) -> CheckResults:
    """Compare (window, subject, bin) counts of patients with each subject's baseline."""
    slots = end_hours % check.slot_count
    shares = [pad_rows(stat.shares, counts.shape[2], 0) for stat in stats]
    expected = np.stack(shares, axis=1)[slots]
    low = np.array([stat.low for stat in stats]).T[slots]
    high = np.array([stat.high for stat in stats]).T[slots]

    scores = bin_scores(check, expected)
    patients = counts.sum(axis=2)
    expected_mean = (expected * scores).sum(axis=2)
    change = (counts * scores).sum(axis=2) / np.maximum(patients, 1) - expected_mean
    if check.is_feed_check:
        min_change = np.where((low > 0) & (change < 0), expected_mean - check.margin * low, np.inf)
        min_change = np.maximum(min_change, 0.01)
        trend = np.broadcast_to(FEED_SCORES, scores.shape)
    else:
        min_change = check.margin * np.where(change > 0, high - expected_mean, expected_mean - low)
        min_change = np.maximum(min_change, MIN_SHIFT)
        trend = scores
    excess = np.abs(change) / min_change
    tested = (excess >= _MIN_HOLD_EXCESS) & (patients >= check.min_patients)
    reference = expected * np.array([stat.patients for stat in stats])[:, None]
    z = np.zeros(tested.shape)
    z[tested] = trend_z(counts[tested], reference[tested], trend[tested])
    return CheckResults(check, end_hours, subjects, counts, expected, change > 0, excess, z)


def active_alarms_by_hour(all_results: list[CheckResults], hours: range) -> dict[AlarmKey, Mask]:
    """Return, for each alarm that was triggered at all, whether it is active in each of `hours`."""
    span = range(hours.start - _MAX_HOLD_HOURS + 1, hours.stop)
    triggers: dict[AlarmKey, Mask] = defaultdict(lambda: np.zeros(len(span), np.bool_))
    holds: dict[AlarmKey, Mask] = defaultdict(lambda: np.zeros(len(span), np.bool_))
    for results in all_results:
        triggered = results.triggered()
        held = results.z >= _MIN_HOLD_Z
        offsets = results.end_hours - span.start
        for column in np.flatnonzero((triggered | held).any(axis=0)):
            key = (results.check.kind, results.subjects[column])
            triggers[key][offsets] |= triggered[:, column]
            holds[key][offsets] |= held[:, column]
    active = {}
    for key, triggered in triggers.items():
        if triggered.any():
            cleared = _hours_since(holds[key]) >= _CLEAR_AFTER_HOURS
            is_active = _hours_since(triggered) < np.minimum(_hours_since(cleared), _MAX_HOLD_HOURS)
            active[key] = is_active[-len(hours) :]
    return active


def _hours_since(mask: Mask) -> Integers:
    """Return the hours since `mask` was last true, or at least `_MAX_HOLD_HOURS` before it was."""
    offsets = np.arange(len(mask))
    return offsets - np.maximum.accumulate(np.where(mask, offsets, -_MAX_HOLD_HOURS))


def build_alarms(
    unit: str, all_results: list[CheckResults], active: list[AlarmKey], reference: str
) -> Iterator[Alarm]:
    """Yield a unit's active alarms. Attributions move together, so they make a single alarm."""
    shifted = [name for kind, name in active if kind == "attributions"]
    for kind, name in active:
        if kind != "attributions":
            variable = name or None
            subject = name
        elif name == shifted[0]:
            variable = None
            subject = ", ".join(shifted)
        else:
            continue
        results, cell = _latest_trigger(all_results, kind, name)
        message = _alarm_message(results, cell, subject, reference)
        yield Alarm(unit=unit, variable=variable, kind=kind, message=message)


def _latest_trigger(
    all_results: list[CheckResults], kind: DriftAlarmKind, name: str
) -> tuple[CheckResults, tuple[int, int]]:
    """Return the results and the (window, column) that last triggered this alarm.

    Of windows that end together the shortest is taken, since `CHECKS` lists it first.
    """
    triggers = []
    for results in all_results:
        if results.check.kind == kind and name in results.subjects:
            column = results.subjects.index(name)
            for window in np.flatnonzero(results.triggered()[:, column]).tolist():
                triggers.append((results.end_hours[window], results, (window, column)))
    _, results, cell = max(triggers, key=itemgetter(0))
    return results, cell


def _alarm_message(
    results: CheckResults, cell: tuple[int, int], subject: str, reference: str
) -> str:
    counts = results.counts[cell].astype(np.int64)
    patients = counts.sum()
    # A feed check's first bin is `OUTLYING`, and its last is `PRESENT`.
    outlying = counts[0]
    present = counts[-1]
    expected_present = results.expected[cell][-1]
    end = format_time(int(results.end_hours[cell[0]] + 1) * HOUR)
    direction = "higher" if results.increased[cell] else "lower"
    shift = f"{direction} than in {reference}, across {patients} patients"
    match results.check.kind:
        case "vanished" if results.check.new_patients_only:
            detail = (
                f"{present} of {patients} new patients had a result for {subject} beside the "
                f"results that it usually comes with, against {expected_present:.0%} in {reference}"
            )
        case "vanished" if outlying:
            detail = (
                f"{present} of {patients} patients had a result for {subject} in its usual range, "
                f"against {expected_present:.0%} in {reference}, and others had only results "
                "outside it"
            )
        case "vanished":
            detail = (
                f"{present} of {patients} patients had a result for {subject}, "
                f"against {expected_present:.0%} in {reference}"
            )
        case "insufficient_data":
            detail = (
                f"{patients - present} of {patients} patients mostly had too little data for a "
                f"score, against {1 - expected_present:.0%} in {reference}"
            )
        case "values":
            detail = f"{subject} was {shift}"
        case "measurement_rate":
            detail = f"the rate of {subject} results was {shift}"
        case "scores":
            detail = f"risks were {shift}"
        case "attributions":
            detail = f"the attributions of {subject} differed from those in {reference}"
    return f"In the {results.check.window_hours} hours to {end}, {detail}."
