"""Setting the test patients aside, before anything is fitted."""

import hashlib
from typing import NamedTuple

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import DAY, HOUR, format_time
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.windows.builder import Integers
from bsiwatch.windows.outcomes import HORIZON
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.selection import Selection
from bsiwatch_training.cohorts.study import Study
from bsiwatch_training.errors import TrainingError

MIN_POSITIVES_TO_FIT = 20


class PatientSplit(NamedTuple):
    """With a `cutoff`, nothing that is fitted on, outcomes included, comes after it."""

    fitted: set[Patient]
    tested: set[Patient]
    cutoff: int | None
    description: str

    def training_rows(self, cohort: Cohort) -> Integers:
        rows = cohort.rows_of(self.fitted)
        if self.cutoff is None:
            return rows
        return rows[(cohort.truth.hours[rows] + 1) * HOUR + HORIZON <= self.cutoff]

    def cutoff_date(self) -> str | None:
        return None if self.cutoff is None else format_time(self.cutoff)[:10]


def split_patients(study: Study, selection: Selection, seed: int) -> PatientSplit:
    first: dict[Patient, int] = {}
    for each in selection.hours:
        first.setdefault(each.span.chart.patient, each.span.stay.admission.time)
    positive = {each.span.chart.patient for each in selection.hours if each.labels.any()}
    share = 0.15 if len(positive) > 1000 else 0.3
    cutoff = None
    # An archive's last week has no outcomes yet, and must not use up the test patients' share.
    usable = {each.span.chart.patient for each in selection.hours if each.used.any()}
    if study.source.dated and usable:
        admissions = sorted(first[patient] for patient in usable)
        cutoff = admissions[int(len(admissions) * (1 - share))] // DAY * DAY
        tested = {patient for patient, admitted in first.items() if admitted >= cutoff}
        how = f"The test patients are those first admitted from {format_time(cutoff)[:10]} on."
    else:
        tested = {each.patient for each in study.charts if _draw(each.patient, seed) < share}
        how = f"The test patients are a random {share:.0%}, since the source has no real dates."
    return PatientSplit(first.keys() - tested, tested, cutoff, how)


def require_positives(cohort: Cohort, fitting: Integers, testing: Integers) -> None:
    fitted, tested = (cohort.truth[rows].count()[1] for rows in (fitting, testing))
    if fitted < MIN_POSITIVES_TO_FIT or tested < MIN_PATIENTS:
        raise TrainingError(
            f"too few positives: the cohort has {cohort.truth.count()[1]} positive patients, "
            f"of whom {fitted} can be fitted on and {tested} tested on; at least "
            f"{MIN_POSITIVES_TO_FIT} are needed to fit and {MIN_PATIENTS} to test, "
            "which takes about 40 in all"
        )
    if not (cohort.truth[fitting].enough() and cohort.truth[testing].enough()):
        raise TrainingError(f"too few negatives: each part needs {MIN_PATIENTS} patients with some")


def _draw(patient: Patient, seed: int) -> float:
    """No patient's side depends on who else is in the source."""
    return (
        int.from_bytes(hashlib.sha256(f"{seed}:{''.join(patient)}".encode()).digest()[:8]) / 2**64
    )
