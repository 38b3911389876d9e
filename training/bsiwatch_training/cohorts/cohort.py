"""Hourly windows with their outcomes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.builder import Integers, Windows
from bsiwatch.windows.timeline import Timeline


@dataclass(frozen=True)
class Cohort:
    """Each array has an entry for each row of the timeline.

    `hours_to_positive` is 0 on a positive row, and infinite where no positive row follows.
    `patient_of` is a position in `patients`.
    """

    timeline: Timeline
    labels: Labels
    hours_to_positive: Scores
    patient_of: Integers
    patients: list[str]

    def batches(self, rows: Integers, size: int = 1024) -> Iterator[tuple[Integers, Windows]]:
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self.timeline.windows(rows[start : start + size])

    def count_patients(self, rows: Integers) -> tuple[int, int]:
        """How many patients these rows are of, and how many of them have a positive one."""
        patients = self.patient_of[rows]
        return len(np.unique(patients)), len(np.unique(patients[self.labels[rows]]))

    def in_share(self, share: float, seed: int) -> NDArray[np.bool_]:
        """The rows of a random share of patients. No patient's side depends on who else is here."""
        digests = (hashlib.sha256(f"{seed}:{name}".encode()).digest() for name in self.patients)
        draws = np.array([int.from_bytes(digest[:8]) / 2**64 for digest in digests])
        return np.asarray(draws[self.patient_of] < share)

    def folds(self, count: int, random: np.random.Generator) -> Integers:
        """Each row's fold. Patients stay whole, and the positive ones are dealt out evenly."""
        positive = np.bincount(self.patient_of, self.labels, len(self.patients)) > 0
        order = np.lexsort((random.random(len(positive)), positive))
        return np.asarray((np.argsort(order) % count)[self.patient_of])
