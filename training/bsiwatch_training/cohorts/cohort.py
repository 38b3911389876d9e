"""A selection's windows, as one model sees them."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.events import Patient
from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import Outcomes
from bsiwatch.windows.builder import Integers, WindowBuilder, Windows
from bsiwatch.windows.timeline import Timeline
from bsiwatch_training.cohorts.selection import Selection


class Cohort:
    """A selection's windows and outcomes, built with one model's variables.

    Each array has an entry for each row of the timeline. `truth.patients` indexes `patients`.
    """

    def __init__(self, selection: Selection, builder: WindowBuilder) -> None:
        self.selection = selection
        self.builder = builder
        self.hourly = selection.criteria.question == "hourly"
        spans = [outcomes.span for outcomes in selection.hours]
        self.timeline = Timeline(builder, spans)
        self.patients = list(dict.fromkeys(span.chart.patient for span in spans))
        patient_index = {patient: index for index, patient in enumerate(self.patients)}
        span_patients = np.array([patient_index[span.chart.patient] for span in spans], np.int64)

        def concatenate(field: str, dtype: type) -> NDArray[Any]:
            arrays = [getattr(outcomes, field) for outcomes in selection.hours]
            return np.concatenate([np.empty(0, dtype), *arrays]).astype(dtype)

        self.used: NDArray[np.bool_] = concatenate("used", np.bool_)
        self.hours_to_positive: Scores = concatenate("hours_to_positive", np.float64)
        self.truth = Outcomes(
            concatenate("labels", np.bool_),
            span_patients[self.timeline.span_of],
            self.timeline.hours,
            self.timeline.icu_hours,
            concatenate("event_hour", np.float64),
        )

    def batches(self, rows: Integers, batch_size: int = 1024) -> Iterator[tuple[Integers, Windows]]:
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            yield batch, self.timeline.windows(batch)

    def rows_of(self, patients: Set[Patient]) -> Integers:
        """Return these patients' rows, without those that are excluded."""
        included = np.array([patient in patients for patient in self.patients], np.bool_)
        return np.flatnonzero(self.used & included[self.truth.patients])

    def folds(self, count: int, random: np.random.Generator) -> Integers:
        """Return each row's fold. Folds are by patient, and stratified by outcome."""
        positive = np.bincount(self.truth.patients, self.truth.labels, len(self.patients)) > 0
        order = np.lexsort((random.random(len(positive)), positive))
        return np.asarray((np.argsort(order) % count)[self.truth.patients])
