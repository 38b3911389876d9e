"""The stand-in's cohort: every hour of PhysioNet 2019, labelled for sepsis onset."""

import numpy as np

from bsiwatch.formats.physionet import PhysioNet
from bsiwatch.windows.builder import WindowBuilder
from bsiwatch.windows.timeline import Span, Timeline
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.progress import Progress

OUTCOME = "sepsis onset within 6 hours or already begun (not bloodstream infection)"


def sepsis_cohort(source: PhysioNet, builder: WindowBuilder, progress: Progress) -> Cohort:
    spans, labels, waits = [], [], []
    with progress("Reading stays", len(source)) as advance:
        for stay in source.stays():
            if stay.labels is None:
                name = stay.chart.patient.identifier
                raise TrainingError(f"{name} needs a SepsisLabel of 0 or 1 on every row")
            spans.append(Span(stay.chart, stay.chart.stays[0], stay.hours))
            labels.append(stay.labels)
            hour = np.arange(len(stay.labels))
            next_positive = np.minimum.accumulate(np.where(stay.labels, hour, np.inf)[::-1])[::-1]
            waits.append(next_positive - hour)
            advance(1)
    timeline = Timeline(builder, spans)
    patients = [span.chart.patient.identifier for span in spans]
    return Cohort(
        timeline, np.concatenate(labels), np.concatenate(waits), timeline.span_of, patients
    )
