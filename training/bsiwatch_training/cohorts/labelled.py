"""The questions, asked of sources that bring their labels: PhysioNet 2019 and feature tables."""

from collections.abc import Sequence

import numpy as np

from bsiwatch.clinical.charts import Chart
from bsiwatch.evaluation.metrics import Labels
from bsiwatch.formats.physionet import SepsisStay
from bsiwatch.formats.tables.features import FeatureTable
from bsiwatch.windows.timeline import Span
from bsiwatch_training.cohorts.selection import Criteria, Selection, SpanOutcomes
from bsiwatch_training.errors import TrainingError

_WARNING_HOURS = 6  # SepsisLabel turns 1 this long before the onset
CONTROLS_PER_CASE = 10


def _labels(stay: SepsisStay) -> Labels:
    if stay.labels is None:
        raise TrainingError(
            f"{stay.chart.patient.identifier} needs a SepsisLabel of 0 or 1 on every row"
        )
    return stay.labels


def sepsis_hourly(stays: Sequence[SepsisStay], asked: Criteria) -> Selection:
    """Every hour. Children stay in, so that their withheld scores count against the model."""
    found = Selection(
        asked._replace(after_hours=0),
        "sepsis onset within 6 hours or already begun (not bloodstream infection)",
        f"Patients aged {asked.min_age} or over in an ICU, from the first hour of their stay",
        steps={"ICU stays": len(stays)},
    )
    for stay in stays:
        labels = _labels(stay)
        hour = np.arange(float(len(stay.hours)))
        wait = np.minimum.accumulate(np.where(labels, hour, np.inf)[::-1])[::-1] - hour
        onset = np.full(len(hour), stay.hours.start + wait[0] + _WARNING_HOURS)
        span = Span(stay.chart, stay.chart.stays[0], stay.hours)
        found.hours.append(SpanOutcomes(span, labels, np.ones(len(hour), np.bool_), wait, onset))
    return found


def sepsis_matched(stays: Sequence[SepsisStay], asked: Criteria) -> Selection:
    """A window at the lead before each onset, and the same ICU hour of ten stays without sepsis.

    Stays without sepsis are short, so unmatched, the hour alone would give the label away.
    """
    found = Selection(
        asked._replace(after_hours=0),
        f"sepsis onset {asked.describe_lead()} (not bloodstream infection)",
        f"ICU patients aged {asked.min_age} or over, one case to {CONTROLS_PER_CASE} controls",
    )
    adults = [e for e in stays if e.chart.stays[0].age_years(0) >= asked.min_age]
    order = np.random.default_rng(0).permutation(len(adults))
    controls = [adults[n] for n in order if not _labels(adults[n]).any()]
    onsets = [
        (each.hours.start + int(_labels(each).argmax()) + _WARNING_HOURS, each)
        for each in (adults[n] for n in order)
        if _labels(each).any() and not _labels(each)[0]
    ]
    cases = [(onset, each) for onset, each in onsets if onset - asked.lead_hours in each.hours]
    firsts, stops = (
        np.array([getattr(e.hours, end) for e in controls]) for end in ("start", "stop")
    )
    free = np.ones(len(controls), np.bool_)
    # The latest onsets choose first, since few controls stay that long.
    for onset, case in sorted(cases, key=lambda pair: -pair[0]):
        hour = onset - asked.lead_hours
        chosen = np.flatnonzero(free & (firsts <= hour) & (onset < stops))[:CONTROLS_PER_CASE]
        if len(chosen) == CONTROLS_PER_CASE:
            free[chosen] = False
            for stay in (case, *(controls[n] for n in chosen)):
                span = Span(stay.chart, stay.chart.stays[0], range(hour, hour + 1))
                found.hours.append(SpanOutcomes.single_window(span, stay is case, onset + 1))
    found.steps = {
        "ICU stays": len(stays),
        f"Aged {asked.min_age} or over": len(adults),
        "Septic, with a known onset and data at the lead": len(cases),
        f"And with {CONTROLS_PER_CASE} controls at that ICU hour": len(found.hours)
        // (CONTROLS_PER_CASE + 1),
    }
    return found


def feature_rows(source: FeatureTable, charts: Sequence[Chart], asked: Criteria) -> Selection:
    adult = f"Aged {asked.min_age} or over"
    found = Selection(
        Criteria("culture", 0, asked.min_age, 0),
        "bacteraemia in a blood culture that is drawn now",
        f"Patients aged {asked.min_age} or over from whom a blood culture was drawn",
        steps={"Rows with a label": len(source.outcomes), adult: 0},
    )
    for chart in charts:
        for stay in chart.stays:
            if found.count_step(adult, stay.age_years(0) >= asked.min_age):
                span = Span(chart, stay, source.hours(chart, stay))
                positive = source.outcomes[stay.admission.stay]
                found.hours.append(SpanOutcomes.single_window(span, positive, span.hours.stop))
    return found
