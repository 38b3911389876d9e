"""False pages and faults found, on real stays in simulated units. Usage: drift.py PHYSIONET_FOLDER

The checks were tuned on the stays with even file numbers and on other seeds. These are the odd.
"""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.drift_unit import (
    UNIT,
    Admissions,
    Fault,
    Hospital,
    concatenate_rows,
    load_hospitals,
)
from bsiwatch.evaluation.drift.alarms import active_alarms_by_hour, run_checks
from bsiwatch.evaluation.drift.assessment import (
    EMPTY_STATS,
    LOOKBACK_HOURS,
    assess_drift,
    fallback_stats,
)
from bsiwatch.evaluation.drift.baseline import Baseline, freeze_baseline
from bsiwatch.evaluation.drift.units import UnitHours
from bsiwatch.formats.archive.hours import HourlyRows

SEED = 2019
BASELINE_HOURS = range(30 * 24)
QUIET_DAYS = 60
FAULT_RUNS = 200
WEEK_HOURS = 168
AlarmStates = dict[tuple[str, str], np.ndarray]


def lost(*variables: str) -> Fault:
    return Fault(variables, lambda values: values * np.nan)


# Each fault, and the hours within which it should be found.
FAULTS = {
    "wbc lost": (lost("wbc"), 24),
    "glucose in mmol": (Fault(["glucose"], lambda values: values / 18.016), 12),
    "thermometers 1 high": (Fault(["temperature"], lambda values: values + 1), 24),
    "thermometers 0.5 high": (Fault(["temperature"], lambda values: values + 0.5), 72),
}


def alarm_states(rows: HourlyRows, baseline: Baseline | None, hours: range) -> AlarmStates:
    """Return the alarms that `assess_drift` would give in each hour, without calling it hourly."""
    unit = UnitHours.from_rows(rows)
    states = {}
    baseline_stats = baseline.units[UNIT].norms if baseline else EMPTY_STATS
    periods = [(baseline_stats, hours)]
    for midnight in range(hours.start - hours.start % 24, hours.stop, 24):
        day = range(max(midnight, hours.start), min(midnight + 24, hours.stop))
        periods.append((fallback_stats(unit, day.start, baseline_stats), day))
    for stats, period in periods:
        for (kind, name), active in active_alarms_by_hour(
            list(run_checks(unit, stats, period)), period
        ).items():
            key = (kind, "" if kind == "attributions" else name)
            state = states.setdefault(key, np.zeros(len(hours), bool))
            state[period.start - hours.start : period.stop - hours.start] |= active
    return states


def check_against_service(
    rows: HourlyRows, baseline: Baseline | None, states: AlarmStates, hours: range
) -> None:
    """Assert that `assess_drift` agrees, at the first alarm and in the hour before it."""
    first = min((int(active.argmax()) for active in states.values() if active.any()), default=0)
    for step in {max(first - 1, 0), first}:
        alarms = assess_drift(rows, hours[step], baseline, None).alarms
        expected = {key for key, active in states.items() if active[step]}
        assert {(alarm.kind, alarm.variable or "") for alarm in alarms} == expected


def count_pages(active: np.ndarray) -> int:
    """Count the times that an alarm becomes active, each of which pages someone."""
    return int((np.diff(active.astype(int), prepend=0) > 0).sum())


def quiet_runs(
    hospitals: list[Hospital], beds: int, runs: int, **options: bool
) -> Iterator[tuple[Hospital, Admissions, range]]:
    hours = range(BASELINE_HOURS.stop, BASELINE_HOURS.stop + QUIET_DAYS * 24)
    for run in range(runs):
        hospital = hospitals[run % 2]
        random = np.random.default_rng([SEED, beds, run])
        yield hospital, hospital.admit(beds, hours.stop, random, **options), hours


def report_false_pages(
    hospitals: list[Hospital], beds: int, runs: int, with_baseline: bool = True, **options: bool
) -> None:
    pages: Counter[str] = Counter()
    for hospital, admissions, hours in quiet_runs(hospitals, beds, runs, **options):
        baseline = None
        if with_baseline:
            baseline = freeze_baseline(hospital.rows(admissions, BASELINE_HOURS))
        rows = hospital.rows(admissions, range(hours.stop))
        states = alarm_states(rows, baseline, hours)
        check_against_service(rows, baseline, states, hours)
        for (kind, _), active in states.items():
            pages += Counter({kind: count_pages(active)})
    days = runs * QUIET_DAYS
    labels = [f"{beds} beds", *options]
    if not with_baseline:
        labels.append("no baseline")
    print(
        f"{', '.join(labels)}: {pages.total()} false pages in {days:,} unit-days, "
        f"{pages.total() / days * 180:.2f} per 180 {dict(pages)}"
    )


def fault_runs(
    hospitals: list[Hospital], runs: int, rhythm: bool = False
) -> Iterator[tuple[Hospital, Admissions, int]]:
    """Yield units of twenty beds, each with a fault's onset in the ten days after the baseline."""
    for run in range(runs):
        hospital = hospitals[run % 2]
        random = np.random.default_rng([SEED, run])
        admissions = hospital.admit(20, BASELINE_HOURS.stop + 35 * 24, random, rhythm)
        yield hospital, admissions, BASELINE_HOURS.stop + int(random.integers(240))


def alarms_after_fault(
    hospital: Hospital,
    admissions: Admissions,
    baseline: Baseline,
    onset: int,
    fault: Fault,
    within: int,
) -> AlarmStates:
    rows = hospital.rows(admissions, range(onset - LOOKBACK_HOURS, onset + within), fault, onset)
    return alarm_states(rows, baseline, range(onset - 1, onset + within))


def detection_delay(states: AlarmStates, name: str | None) -> float:
    """Return the hours until a new alarm names this variable or, given None, until any new alarm.

    `states` starts with the hour before the fault.
    """
    new = [
        active
        for (_, subject), active in states.items()
        if name in (None, subject) and not active[0]
    ]
    return min((active.argmax() for active in new if active.any()), default=np.inf)


def switched_rows(
    hospitals: list[Hospital],
    admissions: Admissions,
    onset: int,
    within: int,
    run: int,
    at_once: bool,
) -> HourlyRows:
    """Return a unit's rows where B's patients take every bed at once, or come as A's leave."""
    others = hospitals[1].admit(20, onset + within, np.random.default_rng([SEED, 0, run]))
    if not at_once:
        admissions = Admissions(*(column[admissions.starts < onset] for column in admissions))
        others = Admissions(*(column[others.starts >= onset] for column in others))
    before = range(onset - LOOKBACK_HOURS, onset + (0 if at_once else within))
    return concatenate_rows(
        hospitals[0].rows(admissions, before),
        hospitals[1].rows(others, range(onset, onset + within)),
    )


def print_detection(title: str, delays: list[float], within: int) -> None:
    detected = (np.array(delays) <= within).sum()
    print(f"{title}: {detected} of {len(delays)} within {within} h, median {np.median(delays):g} h")


def report_detection(hospitals: list[Hospital], runs: int, rhythm: bool) -> None:
    delays: dict[tuple[str, int], list[float]] = defaultdict(list)
    for run, (hospital, admissions, onset) in enumerate(fault_runs(hospitals, runs, rhythm)):
        baseline = freeze_baseline(hospital.rows(admissions, BASELINE_HOURS))
        for title, (fault, within) in FAULTS.items():
            states = alarms_after_fault(hospital, admissions, baseline, onset, fault, within)
            delay = detection_delay(states, fault.variables[0])
            delays[f"{title}, {hospital.name}", within].append(delay)
        if rhythm or hospital is not hospitals[0]:
            continue
        for at_once, within in ((True, 24), (False, 72)):
            rows = switched_rows(hospitals, admissions, onset, within, run, at_once)
            title = f"switch from A to B, {'at once' if at_once else 'as patients leave'}"
            states = alarm_states(rows, baseline, range(onset - 1, onset + within))
            for limit in {24, within}:
                delays[title, limit].append(detection_delay(states, None))
    for (title, within), fault_delays in sorted(delays.items()):
        print_detection(f"{title}, morning labs" if rhythm else title, fault_delays, within)


def report_lost_labs(hospitals: list[Hospital], runs: int) -> None:
    """Print how soon each lost lab is noticed.

    All are lost in one run, since an alarm that names a lab depends on that lab alone.
    """
    scorer = hospitals[0].scorer
    delays = {}
    labs = [name for name in scorer.builder.measured if scorer.catalogue[name].kind == "lab"]
    for hospital, admissions, onset in fault_runs(hospitals, runs):
        baseline = freeze_baseline(hospital.rows(admissions, BASELINE_HOURS))
        states = alarms_after_fault(hospital, admissions, baseline, onset, lost(*labs), WEEK_HOURS)
        for lab in labs:
            delays.setdefault((lab, hospital), []).append(detection_delay(states, lab))
    for (lab, hospital), lab_delays in delays.items():
        counts = ", ".join(
            f"{(np.array(lab_delays) <= limit).sum()} in {limit} h"
            for limit in (24, 72, WEEK_HOURS)
        )
        print(
            f"{lab} lost, {hospital.name} ({hospital.share_with(lab):.0%} of stays have one): "
            f"{counts}, of {len(lab_delays)}"
        )


def report_lasting_faults(hospitals: list[Hospital], runs: int) -> None:
    """Print how steady the alarm is for a fault that lasts two weeks and is then repaired."""
    results: dict[str, list[tuple[int, bool, int]]] = {title: [] for title in FAULTS}
    duration = 2 * WEEK_HOURS
    for hospital, admissions, onset in fault_runs(hospitals, runs):
        baseline = freeze_baseline(hospital.rows(admissions, BASELINE_HOURS))
        hours = range(onset, onset + 3 * WEEK_HOURS)
        for title, (fault, _) in FAULTS.items():
            lasting = fault._replace(duration_hours=duration)
            rows = hospital.rows(admissions, range(hours.stop), lasting, onset)
            states = alarm_states(rows, baseline, hours)
            check_against_service(rows, baseline, states, hours)
            kind = "values" if fault.variables == ["temperature"] else "vanished"
            active = states.get((kind, fault.variables[0]), np.zeros(len(hours), bool))
            steady = active[active.argmax() : duration].all() and count_pages(active) == 1
            pages = sum(map(count_pages, states.values()))
            results[title].append((steady, active[duration:].sum(), pages))
    for title, fault_results in results.items():
        steady, lingering, pages = np.array(fault_results).T
        print(
            f"{title} for two weeks: one unbroken alarm in {steady.sum()} of {runs}, down a median "
            f"{np.median(lingering):g} h after repair; median {np.median(pages):g} pages in all"
        )


def report_timing(hospital: Hospital) -> None:
    admissions = hospital.admit(100, 2 * BASELINE_HOURS.stop, np.random.default_rng(SEED))
    baseline = freeze_baseline(hospital.rows(admissions, BASELINE_HOURS))
    last = 2 * BASELINE_HOURS.stop - 1
    rows = hospital.rows(admissions, range(last - LOOKBACK_HOURS + 1, last + 1))
    started = time.process_time()
    for _ in range(10):
        assess_drift(rows, last, baseline, hospital.scorer.bundle.manifest.drift_reference)
    print(f"One assessment of 100 beds: {(time.process_time() - started) * 100:.0f} ms of CPU")


def main(folder: Path) -> None:
    hospitals = load_hospitals(folder)
    report_timing(hospitals[0])
    report_false_pages(hospitals, 20, 90)
    report_false_pages(hospitals, 100, 30)
    report_detection(hospitals, FAULT_RUNS, rhythm=False)
    report_lost_labs(hospitals, 60)
    report_lasting_faults(hospitals, 20)
    report_detection(hospitals, 40, rhythm=True)
    report_false_pages(hospitals, 20, 30, rhythm=True)
    report_false_pages(hospitals, 20, 30, long_stays=True)
    report_false_pages(hospitals, 20, 30, with_baseline=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
