"""A selection's windows, as one model sees them."""

from collections.abc import Iterator, Set

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.events import Patient
from bsiwatch.evaluation.performance import Outcomes
from bsiwatch.windows.builder import Integers, WindowBuilder, Windows
from bsiwatch.windows.timeline import Timeline
from bsiwatch_training.cohorts.selection import Selection


class Cohort:
    """Each array has an entry for each row of the timeline. `truth.patients` indexes `patients`."""

    def __init__(self, selection: Selection, builder: WindowBuilder) -> None:
        self.selection = selection
        self.builder = builder
        self.hourly = selection.criteria.question == "hourly"
        self.timeline = timeline = Timeline(builder, [each.span for each in selection.hours])
        places: dict[Patient, int] = {}
        owners = [places.setdefault(span.chart.patient, len(places)) for span in timeline.spans]
        self.patients = list(places)

        def joined(field: str, kind: type) -> NDArray[np.generic]:
            return np.concatenate(
                [np.empty(0, kind), *(getattr(e, field) for e in selection.hours)]
            )

        self.used: NDArray[np.bool_] = joined("used", bool).astype(np.bool_)
        self.hours_to_positive = joined("wait", float).astype(np.float64)
        self.truth = Outcomes(
            joined("labels", bool).astype(np.bool_),
            np.array(owners, np.int64)[timeline.span_of],
            timeline.hours,
            timeline.icu_hours,
            joined("event_hour", float).astype(np.float64),
        )

    def batches(self, rows: Integers, size: int = 1024) -> Iterator[tuple[Integers, Windows]]:
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self.timeline.windows(rows[start : start + size])

    def rows_of(self, patients: Set[Patient]) -> Integers:
        wanted = np.array([patient in patients for patient in self.patients], np.bool_)
        return np.flatnonzero(self.used & wanted[self.truth.patients])

    def folds(self, count: int, random: np.random.Generator) -> Integers:
        """Each row's fold. Patients stay whole, and the positive ones are dealt out evenly."""
        positive = np.bincount(self.truth.patients, self.truth.labels, len(self.patients)) > 0
        order = np.lexsort((random.random(len(positive)), positive))
        return np.asarray((np.argsort(order) % count)[self.truth.patients])
