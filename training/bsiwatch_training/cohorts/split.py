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
    """The training patients (`fitted`) and the test patients (`tested`).

    With a `cutoff`, no training window or outcome comes after that time.
    """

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
    """Split by date of first admission where the source has real dates, and otherwise at random."""
    admitted_at: dict[Patient, int] = {}
    for outcomes in selection.hours:
        admitted_at.setdefault(outcomes.span.chart.patient, outcomes.span.stay.admission.time)
    positive = {
        outcomes.span.chart.patient for outcomes in selection.hours if outcomes.labels.any()
    }
    test_share = 0.15 if len(positive) > 1000 else 0.3
    cutoff = None
    # An archive's last week has no outcomes yet, and must not use up the test patients' share.
    usable = {outcomes.span.chart.patient for outcomes in selection.hours if outcomes.used.any()}
    if study.source.dated and usable:
        admissions = sorted(admitted_at[patient] for patient in usable)
        cutoff = admissions[int(len(admissions) * (1 - test_share))] // DAY * DAY
        tested = {patient for patient, time in admitted_at.items() if time >= cutoff}
        rule = f"those first admitted from {format_time(cutoff)[:10]} on"
    else:
        patients = (chart.patient for chart in study.charts)
        tested = {patient for patient in patients if _hash_fraction(patient, seed) < test_share}
        rule = f"a random {test_share:.0%}, since the source has no real dates"
    return PatientSplit(
        admitted_at.keys() - tested, tested, cutoff, f"The test patients are {rule}."
    )


def require_positives(cohort: Cohort, train_rows: Integers, test_rows: Integers) -> None:
    """Raise `TrainingError` unless both sides have enough positive and negative patients."""
    train = cohort.truth[train_rows]
    test = cohort.truth[test_rows]
    _, train_positives = train.count()
    _, test_positives = test.count()
    if train_positives < MIN_POSITIVES_TO_FIT or test_positives < MIN_PATIENTS:
        raise TrainingError(
            f"too few positives: the cohort has {cohort.truth.count()[1]} positive patients, "
            f"of whom {train_positives} can be fitted on and {test_positives} tested on; at least "
            f"{MIN_POSITIVES_TO_FIT} are needed to fit and {MIN_PATIENTS} to test, "
            "which takes about 40 in all"
        )
    if not (train.enough() and test.enough()):
        raise TrainingError(f"too few negatives: each part needs {MIN_PATIENTS} patients with some")


def _hash_fraction(patient: Patient, seed: int) -> float:
    """Return a uniform number in [0, 1) that does not depend on who else is in the source."""
    digest = hashlib.sha256(f"{seed}:{''.join(patient)}".encode()).digest()
    return int.from_bytes(digest[:8]) / 2**64
