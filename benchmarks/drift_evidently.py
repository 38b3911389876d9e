"""Evidently on the same units and faults as benchmarks.drift.

Usage: drift_evidently.py PHYSIONET_FOLDER EVIDENTLY_PYTHON
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from benchmarks.drift import BASELINE_HOURS, FAULTS, fault_runs, quiet_runs, switched_rows
from benchmarks.drift_unit import Hospital, load_hospitals
from bsiwatch.formats.archive.hours import HourlyRows

QUIET_RUNS = 30
FAULT_RUNS = 40
CHECK_INTERVAL_DAYS = 6
Tabulate = Callable[[HourlyRows], np.ndarray]


def patient_means(rows: HourlyRows) -> np.ndarray:
    starts = np.unique(rows.patients, return_index=True)[1]
    known = np.add.reduceat(~np.isnan(rows.values), starts, dtype=np.float64)
    return np.add.reduceat(np.nan_to_num(rows.values), starts) / np.where(known, known, np.nan)


def run_evidently(jobs: list[Mapping[str, HourlyRows]], table: Tabulate, python: str) -> list[dict]:
    """Return Evidently's flags for each job, which has a "reference" and rows to compare."""
    script = Path(__file__).parent / "evidently_peer" / "flags.py"
    with tempfile.TemporaryDirectory() as folder:
        for number, job in enumerate(jobs):
            tables = {name: table(rows) for name, rows in job.items()}
            np.savez(f"{folder}/{number:03}", variables=job["reference"].variables, **tables)
        process = subprocess.run([python, script, folder], stdout=subprocess.PIPE, check=True)
    return list(json.loads(process.stdout).values())


def report_false_flags(hospitals: list[Hospital], beds: int, table: Tabulate, python: str) -> None:
    jobs = []
    for hospital, admissions, hours in quiet_runs(hospitals, beds, QUIET_RUNS):
        days = {
            str(hour): hospital.rows(admissions, range(hour, hour + 24))
            for hour in hours[:: 24 * CHECK_INTERVAL_DAYS]
        }
        jobs.append({"reference": hospital.rows(admissions, BASELINE_HOURS), **days})
    results = run_evidently(jobs, table, python)
    shares = np.array(
        [len(names) / run["variables"] for run in results for names in run["flagged"].values()]
    )
    print(
        f"  {beds} beds, {len(shares):,} days: some variable flagged on {(shares > 0).sum():,}, "
        f"half of them on {(shares >= 0.5).sum():,}, and {shares.mean():.0%} of them on average"
    )


def report_flagged_faults(hospitals: list[Hospital], table: Tabulate, python: str) -> None:
    jobs = []
    for number, (hospital, admissions, onset) in enumerate(fault_runs(hospitals, FAULT_RUNS)):
        job = {"reference": hospital.rows(admissions, BASELINE_HOURS)}
        for title, (fault, within) in FAULTS.items():
            hours = range(onset, onset + within)
            job[title] = hospital.rows(admissions, hours, fault, onset)
            job[f"no {title}"] = hospital.rows(admissions, hours)
        if hospital is hospitals[0]:
            rows = switched_rows(hospitals, admissions, onset, 24, number, at_once=True)
            job["switch"] = rows[rows.hours >= onset]
        jobs.append(job)
    flagged = [run["flagged"] for run in run_evidently(jobs, table, python)]
    for title, (fault, _) in FAULTS.items():
        hit, false_alarm = (
            np.mean([fault.variables[0] in run[key] for run in flagged])
            for key in (title, f"no {title}")
        )
        print(f"  {title}: named in {hit:.0%} of runs, and in {false_alarm:.0%} without the fault")
    print(f"  switch from A to B: {np.mean([bool(run['switch']) for run in flagged[::2]]):.0%}")


def main(folder: Path, python: str) -> None:
    hospitals = load_hospitals(folder)
    tables: dict[str, Tabulate] = {"hour": lambda rows: rows.values, "patient": patient_means}
    for name, table in tables.items():
        print(f"Evidently's defaults, with a row for each {name}")
        for beds in (20, 100):
            report_false_flags(hospitals, beds, table, python)
        report_flagged_faults(hospitals, table, python)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
