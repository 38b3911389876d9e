"""From checks to alarms. Nothing is carried between calls: the recent looks are taken again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bsiwatch.clinical.times import HOUR, format_time
from bsiwatch.evaluation.drift.baseline import BaselineStats, bin_scores
from bsiwatch.evaluation.drift.checks import (
    CHECKS,
    FEED_SCORES,
    DriftCheck,
    count_by_bin,
    pad_rows,
)
from bsiwatch.evaluation.drift.histograms import MIN_SHIFT
from bsiwatch.evaluation.drift.report import Alarm, DriftAlarmKind
from bsiwatch.evaluation.drift.statistics import FloatArray, trend_z
from bsiwatch.evaluation.drift.units import Mask, UnitHours
from bsiwatch.windows.builder import Integers

# Once raised, an alarm stays up for as long as weaker evidence is seen at least once a day, but
# no longer than three days after it was last raised.
_MAX_HOLD_HOURS = 72
_CLEAR_AFTER_HOURS = 24
_MIN_HOLD_Z = 3.0
_MIN_HOLD_EXCESS = 0.8


class CheckResults(NamedTuple):
    """One check's results, by look and then by name.

    `counts` and `expected` are the patients and the baseline's shares in each bin. `excess` is 1
    where the change is just large enough to matter. `z` is 0 where it is far from that.
    """

    check: DriftCheck
    end_hours: Integers
    names: list[str]
    counts: FloatArray
    expected: FloatArray
    increased: Mask
    excess: FloatArray
    z: FloatArray

    def triggered(self) -> Mask:
        return (self.z >= self.check.required_z(self.names)) & (self.excess >= 1)


def run_checks(unit: UnitHours, norms: BaselineStats, hours: range) -> Iterator[CheckResults]:
    """Every look that bears on whether an alarm is up in these hours."""
    first = hours.start - _MAX_HOLD_HOURS + 1
    last = hours.stop - 1
    for check in CHECKS:
        known = norms.checks.get(check.name, {})
        about = check.subjects(unit.rows)
        columns = [column for column, name in enumerate(about) if name in known]
        if not columns:
            continue
        names = [about[column] for column in columns]
        looks = check.window_ends(first, last)
        own = [known[name] for name in names]
        slot = looks % check.slot_count
        recent = unit.between(first - check.window_hours + 1, last)
        found, numbers = check.summarise(recent, looks, norms)
        counts = count_by_bin(found, numbers[:, columns], [each.edges for each in own], len(looks))
        expected = np.stack([pad_rows(e.shares, counts.shape[2], 0) for e in own], axis=1)[slot]
        low, high = np.array([(each.low, each.high) for each in own]).transpose(1, 2, 0)[:, slot]

        scores = bin_scores(check, expected)
        patients = counts.sum(axis=2)
        usual = (expected * scores).sum(axis=2)
        change = (counts * scores).sum(axis=2) / np.maximum(patients, 1) - usual
        if check.is_feed_check:
            needed = np.where((low > 0) & (change < 0), usual - check.margin * low, np.inf)
        else:
            needed = check.margin * np.where(change > 0, high - usual, usual - low)
        excess = np.abs(change) / np.maximum(needed, 0.01 if check.is_feed_check else MIN_SHIFT)
        tested = (excess >= _MIN_HOLD_EXCESS) & (patients >= check.min_patients)
        reference = expected * np.array([each.patients for each in own])[:, None]
        z = np.zeros(tested.shape)
        trend = 0 * scores + FEED_SCORES if check.is_feed_check else scores
        z[tested] = trend_z(counts[tested], reference[tested], trend[tested])
        demanding = check._replace(min_z=check.min_z + norms.extra_z)
        yield CheckResults(demanding, looks, names, counts, expected, change > 0, excess, z)


def active_alarms_by_hour(
    taken: list[CheckResults], hours: range
) -> dict[tuple[DriftAlarmKind, str], Mask]:
    """For each kind and name that was raised at all: whether it is up in each of these hours."""
    clock = np.arange(hours.start - _MAX_HOLD_HOURS + 1, hours.stop)
    signs: dict[tuple[DriftAlarmKind, str], Mask] = {}
    for looks in taken:
        seen = np.stack([looks.triggered(), looks.z >= _MIN_HOLD_Z])
        for column in np.flatnonzero(seen.any(axis=(0, 1))):
            key = (looks.check.kind, looks.names[column])
            own = signs.setdefault(key, np.zeros((2, len(clock)), np.bool_))
            own[:, looks.end_hours - clock[0]] |= seen[:, :, column]

    def since(flags: Mask) -> Integers:
        steps = np.arange(len(flags))
        return steps - np.maximum.accumulate(np.where(flags, steps, -_MAX_HOLD_HOURS))

    return {
        key: (
            since(raised) < np.minimum(since(since(kept) >= _CLEAR_AFTER_HOURS), _MAX_HOLD_HOURS)
        )[-len(hours) :]
        for key, (raised, kept) in signs.items()
        if raised.any()
    }


def build_alarms(
    unit: str,
    all_results: list[CheckResults],
    active: list[tuple[DriftAlarmKind, str]],
    reference: str,
) -> Iterator[Alarm]:
    """Attributions move together, so all of a unit's make one alarm."""
    moved = [variable for kind, variable in active if kind == "attributions"]
    for kind, variable in active:
        if kind != "attributions" or variable == moved[0]:
            subject = ", ".join(moved) if kind == "attributions" else variable
            yield Alarm(
                unit=unit,
                variable=None if kind == "attributions" else variable or None,
                kind=kind,
                message=_alarm_message(
                    *_latest_trigger(all_results, kind, variable), subject, reference
                ),
            )


def _latest_trigger(
    taken: list[CheckResults], kind: DriftAlarmKind, name: str
) -> tuple[CheckResults, tuple[int, int]]:
    """The latest look that raised this alarm and, of several, the one with the shortest window."""
    candidates = [
        (looks, (int(look), looks.names.index(name)))
        for looks in taken
        if looks.check.kind == kind and name in looks.names
        for look in np.flatnonzero(looks.triggered()[:, looks.names.index(name)])
    ]
    return max(candidates, key=lambda each: each[0].end_hours[each[1][0]])


def _alarm_message(looks: CheckResults, cell: tuple[int, int], subject: str, reference: str) -> str:
    counts = looks.counts[cell].astype(np.int64)
    shares = looks.expected[cell]
    patients = counts.sum()
    end = format_time(int(looks.end_hours[cell[0]] + 1) * HOUR)
    way = "higher" if looks.increased[cell] else "lower"
    shift = f"{way} than in {reference}, across {patients} patients"
    match looks.check.kind:
        case "vanished" if looks.check.new_patients_only:
            said = (
                f"{counts[-1]} of {patients} new patients had a result for {subject} beside the "
                f"results that it usually comes with, against {shares[-1]:.0%} in {reference}"
            )
        case "vanished":
            said = (
                f"{counts[-1]} of {patients} patients had a result for {subject}"
                f"{' in its usual range' if counts[0] else ''}, against {shares[-1]:.0%} in "
                f"{reference}{', and others had only results outside it' if counts[0] else ''}"
            )
        case "insufficient_data":
            said = (
                f"{patients - counts[-1]} of {patients} patients mostly had too little data for a "
                f"score, against {1 - shares[-1]:.0%} in {reference}"
            )
        case "values":
            said = f"{subject} was {shift}"
        case "measurement_rate":
            said = f"the rate of {subject} results was {shift}"
        case "scores":
            said = f"risks were {shift}"
        case "attributions":
            said = f"the attributions of {subject} differed from those in {reference}"
    return f"In the {looks.check.window_hours} hours to {end}, {said}."
