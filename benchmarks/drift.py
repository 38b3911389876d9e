"""False pages and faults found, on real stays in simulated units. Usage: drift.py PHYSIONET_FOLDER

The checks were tuned on the stays with even file numbers and on other seeds. These are the odd.
"""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.drift_unit import UNIT, Beds, Fault, Hospital, hospitals, joined
from bsiwatch.evaluation.drift.alarms import alarm_hours, take_looks
from bsiwatch.evaluation.drift.assessment import (
    LOOKBACK_HOURS,
    NO_NORMS,
    assess_drift,
    earlier_norms,
)
from bsiwatch.evaluation.drift.baseline import BASELINE_DAYS, Baseline, freeze_baseline
from bsiwatch.evaluation.drift.units import UnitHours
from bsiwatch.formats.archive.hours import HourlyRows

SEED = 2019
BASELINE = range(BASELINE_DAYS * 24)
QUIET_DAYS = 60
FAULT_RUNS = 200
WEEK = 168
Alarms = dict[tuple[str, str], np.ndarray]


def lost(*variables: str) -> Fault:
    return Fault(variables, lambda values: values * np.nan)


# Each fault, and the hours within which it should be found.
FAULTS = {
    "wbc lost": (lost("wbc"), 24),
    "glucose in mmol": (Fault(["glucose"], lambda values: values / 18.016), 12),
    "thermometers 1 high": (Fault(["temperature"], lambda values: values + 1), 24),
    "thermometers 0.5 high": (Fault(["temperature"], lambda values: values + 0.5), 72),
}


def alarms(rows: HourlyRows, baseline: Baseline | None, hours: range) -> Alarms:
    """What `assess_drift` would have up in each of these hours, without calling it for each."""
    unit = UnitHours.of(rows)
    found = {}
    frozen = baseline.units[UNIT].norms if baseline else NO_NORMS
    parts = [(frozen, hours)]
    for midnight in range(hours.start - hours.start % 24, hours.stop, 24):
        day = range(max(midnight, hours.start), min(midnight + 24, hours.stop))
        parts.append((earlier_norms(unit, day.start, frozen), day))
    for norms, some in parts:
        for (kind, name), up in alarm_hours(list(take_looks(unit, norms, some)), some).items():
            key = (kind, "" if kind == "attributions" else name)
            own = found.setdefault(key, np.zeros(len(hours), bool))
            own[some.start - hours.start :][: len(some)] |= up
    return found


def confirm(rows: HourlyRows, baseline: Baseline | None, found: Alarms, hours: range) -> None:
    """The service's own call must agree, at the first alarm and in the hour before it."""
    first = min((int(up.argmax()) for up in found.values() if up.any()), default=0)
    for step in {max(first - 1, 0), first}:
        said = assess_drift(rows, hours[step], baseline, None).alarms
        assert {(a.kind, a.variable or "") for a in said} == {k for k in found if found[k][step]}


def pages(up: np.ndarray) -> int:
    """A page is one alarm going from down to up."""
    return int((np.diff(up.astype(int), prepend=0) > 0).sum())


def quiet_runs(
    both: list[Hospital], beds: int, runs: int, **style: bool
) -> Iterator[tuple[Hospital, Beds, range]]:
    hours = range(BASELINE.stop, BASELINE.stop + QUIET_DAYS * 24)
    for run in range(runs):
        hospital = both[run % 2]
        random = np.random.default_rng([SEED, beds, run])
        yield hospital, hospital.admit(beds, hours.stop, random, **style), hours


def false_pages(
    both: list[Hospital], beds: int, runs: int, frozen: bool = True, **style: bool
) -> None:
    kinds: Counter[str] = Counter()
    for hospital, layout, hours in quiet_runs(both, beds, runs, **style):
        baseline = freeze_baseline(hospital.rows(layout, BASELINE)) if frozen else None
        rows = hospital.rows(layout, range(hours.stop))
        confirm(rows, baseline, found := alarms(rows, baseline, hours), hours)
        kinds += Counter(kind for (kind, _), up in found.items() for _ in range(pages(up)))
    days = runs * QUIET_DAYS
    words = [f"{beds} beds", *style, *["no baseline"] * (not frozen)]
    print(
        f"{', '.join(words)}: {kinds.total()} false pages in {days:,} unit-days, "
        f"{kinds.total() / days * 180:.2f} per 180 {dict(kinds)}"
    )


def fault_runs(
    both: list[Hospital], runs: int, rhythm: bool = False
) -> Iterator[tuple[Hospital, Beds, int]]:
    """Twenty beds. A fault begins at any hour of the ten days after the baseline."""
    for run in range(runs):
        hospital = both[run % 2]
        random = np.random.default_rng([SEED, run])
        layout = hospital.admit(20, BASELINE.stop + 35 * 24, random, rhythm)
        yield hospital, layout, BASELINE.stop + int(random.integers(240))


def after_fault(
    hospital: Hospital, layout: Beds, baseline: Baseline, onset: int, fault: Fault, within: int
) -> Alarms:
    rows = hospital.rows(layout, range(onset - LOOKBACK_HOURS, onset + within), fault, onset)
    return alarms(rows, baseline, range(onset - 1, onset + within))


def delay(found: Alarms, name: str | None) -> float:
    """Hours until a new alarm names this variable or, given None, until any new alarm.

    `found` starts with the hour before the fault.
    """
    new = [up for (_, about), up in found.items() if name in (None, about) and not up[0]]
    return min((up.argmax() for up in new if up.any()), default=np.inf)


def switched(
    both: list[Hospital], layout: Beds, onset: int, within: int, run: int, at_once: bool
) -> HourlyRows:
    """B's patients take every bed at once, or only come as A's leave."""
    others = both[1].admit(20, onset + within, np.random.default_rng([SEED, 0, run]))
    if not at_once:
        layout = Beds(*(each[layout.starts < onset] for each in layout))
        others = Beds(*(each[others.starts >= onset] for each in others))
    before = range(onset - LOOKBACK_HOURS, onset + (0 if at_once else within))
    return joined(both[0].rows(layout, before), both[1].rows(others, range(onset, onset + within)))


def show(title: str, delays: list[float], within: int) -> None:
    found = np.array(delays) <= within
    print(
        f"{title}: {found.sum()} of {len(found)} within {within} h, median {np.median(delays):g} h"
    )


def faults_found(both: list[Hospital], runs: int, rhythm: bool) -> None:
    delays: dict[tuple[str, int], list[float]] = {}
    for run, (hospital, layout, onset) in enumerate(fault_runs(both, runs, rhythm)):
        baseline = freeze_baseline(hospital.rows(layout, BASELINE))
        for title, (fault, within) in FAULTS.items():
            own = delays.setdefault((f"{title}, {hospital.name}", within), [])
            found = after_fault(hospital, layout, baseline, onset, fault, within)
            own.append(delay(found, fault.variables[0]))
        for at_once, within in ((True, 24), (False, 72)) * (hospital is both[0] and not rhythm):
            rows = switched(both, layout, onset, within, run, at_once)
            title = f"switch from A to B, {'at once' if at_once else 'as patients leave'}"
            hours = delay(alarms(rows, baseline, range(onset - 1, onset + within)), None)
            for limit in {24, within}:
                delays.setdefault((title, limit), []).append(hours)
    for (title, within), own in sorted(delays.items()):
        show(title + ", morning labs" * rhythm, own, within)


def each_lab_lost(both: list[Hospital], runs: int) -> None:
    """All are lost in one run. An alarm that names a lab depends on that lab alone."""
    scorer = both[0].scorer
    delays = {}
    labs = [name for name in scorer.builder.measured if scorer.catalogue[name].kind == "lab"]
    for hospital, layout, onset in fault_runs(both, runs):
        baseline = freeze_baseline(hospital.rows(layout, BASELINE))
        found = after_fault(hospital, layout, baseline, onset, lost(*labs), WEEK)
        for lab in labs:
            delays.setdefault((lab, hospital), []).append(delay(found, lab))
    for (lab, hospital), own in delays.items():
        print(
            f"{lab} lost, {hospital.name} ({hospital.share_with(lab):.0%} of stays have one): "
            + ", ".join(f"{(np.array(own) <= h).sum()} in {h} h" for h in (24, 72, WEEK))
            + f", of {len(own)}"
        )


def lasting_faults(both: list[Hospital], runs: int) -> None:
    """Each fault lasts two weeks and is then repaired."""
    results: dict[str, list[tuple[int, bool, int]]] = {title: [] for title in FAULTS}
    for hospital, layout, onset in fault_runs(both, runs):
        baseline = freeze_baseline(hospital.rows(layout, BASELINE))
        hours = range(onset, onset + 3 * WEEK)
        for title, (fault, _) in FAULTS.items():
            lasting = fault._replace(lasts_hours=2 * WEEK)
            rows = hospital.rows(layout, range(hours.stop), lasting, onset)
            confirm(rows, baseline, found := alarms(rows, baseline, hours), hours)
            kind = "values" if fault.variables == ["temperature"] else "vanished"
            up = found.get((kind, fault.variables[0]), np.zeros(len(hours), bool))
            steady = up[up.argmax() : 2 * WEEK].all() and pages(up) == 1
            results[title].append((steady, up[2 * WEEK :].sum(), sum(map(pages, found.values()))))
    for title, own in results.items():
        steady, lingering, total = np.array(own).T
        print(
            f"{title} for two weeks: one unbroken alarm in {steady.sum()} of {runs}, down a median "
            f"{np.median(lingering):g} h after repair; median {np.median(total):g} pages in all"
        )


def time_one_call(hospital: Hospital) -> None:
    layout = hospital.admit(100, 2 * BASELINE.stop, np.random.default_rng(SEED))
    baseline = freeze_baseline(hospital.rows(layout, BASELINE))
    last = 2 * BASELINE.stop - 1
    rows = hospital.rows(layout, range(last - LOOKBACK_HOURS + 1, last + 1))
    started = time.process_time()
    for _ in range(10):
        assess_drift(rows, last, baseline, hospital.scorer.bundle.manifest.drift_reference)
    print(f"One assessment of 100 beds: {(time.process_time() - started) * 100:.0f} ms of CPU")


def main(folder: Path) -> None:
    both = hospitals(folder)
    time_one_call(both[0])
    false_pages(both, 20, 90)
    false_pages(both, 100, 30)
    faults_found(both, FAULT_RUNS, rhythm=False)
    each_lab_lost(both, 60)
    lasting_faults(both, 20)
    faults_found(both, 40, rhythm=True)
    false_pages(both, 20, 30, rhythm=True)
    false_pages(both, 20, 30, long_stays=True)
    false_pages(both, 20, 30, frozen=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
