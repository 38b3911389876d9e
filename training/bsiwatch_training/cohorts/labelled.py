"""Selecting windows from sources that come with labels: PhysioNet 2019 and feature tables."""

from collections.abc import Sequence

import numpy as np

from bsiwatch.clinical.charts import Chart
from bsiwatch.evaluation.metrics import Labels
from bsiwatch.formats.physionet import SepsisStay
from bsiwatch.formats.tables.features import FeatureTable
from bsiwatch.windows.timeline import Span
from bsiwatch_training.cohorts.selection import STAYS_STEP, Criteria, Selection, SpanOutcomes
from bsiwatch_training.errors import TrainingError

_WARNING_HOURS = 6  # SepsisLabel turns 1 this long before the onset.
CONTROLS_PER_CASE = 10


def _labels(stay: SepsisStay) -> Labels:
    if stay.labels is None:
        raise TrainingError(
            f"{stay.chart.patient.identifier} needs a SepsisLabel of 0 or 1 on every row"
        )
    return stay.labels


def sepsis_hourly(stays: Sequence[SepsisStay], criteria: Criteria) -> Selection:
    """Select every hour. Children stay in, so their withheld scores count against the model."""
    selection = Selection(
        criteria._replace(after_hours=0),
        "sepsis onset within 6 hours or already begun (not bloodstream infection)",
        f"Patients aged {criteria.min_age} or over in an ICU, from the first hour of their stay",
        steps={STAYS_STEP: len(stays)},
    )
    for stay in stays:
        labels = _labels(stay)
        hours = np.arange(float(len(stay.hours)))
        next_positive = np.minimum.accumulate(np.where(labels, hours, np.inf)[::-1])[::-1]
        onset = np.full(len(hours), stay.hours.start + next_positive[0] + _WARNING_HOURS)
        span = Span(stay.chart, stay.chart.stays[0], stay.hours)
        used = np.ones(len(hours), np.bool_)
        selection.hours.append(SpanOutcomes(span, labels, used, next_positive - hours, onset))
    return selection


def sepsis_matched(stays: Sequence[SepsisStay], criteria: Criteria) -> Selection:
    """Select a window at the lead before each onset, and the same ICU hour of ten control stays.

    Stays without sepsis are short, so without matching the hour alone would give the label away.
    """
    selection = Selection(
        criteria._replace(after_hours=0),
        f"sepsis onset {criteria.describe_lead()} (not bloodstream infection)",
        f"ICU patients aged {criteria.min_age} or over, one case to {CONTROLS_PER_CASE} controls",
    )
    adults = [stay for stay in stays if stay.chart.stays[0].age_years(0) >= criteria.min_age]
    cases = []
    controls = []
    for index in np.random.default_rng(0).permutation(len(adults)):
        stay = adults[index]
        labels = _labels(stay)
        if not labels.any():
            controls.append(stay)
        elif not labels[0]:
            onset = stay.hours.start + int(labels.argmax()) + _WARNING_HOURS
            if onset - criteria.lead_hours in stay.hours:
                cases.append((onset, stay))
    starts = np.array([control.hours.start for control in controls])
    stops = np.array([control.hours.stop for control in controls])
    unmatched = np.ones(len(controls), np.bool_)
    # The latest onsets choose first, since few controls stay that long.
    for onset, case in sorted(cases, key=lambda pair: -pair[0]):
        hour = onset - criteria.lead_hours
        matches = np.flatnonzero(unmatched & (starts <= hour) & (onset < stops))[:CONTROLS_PER_CASE]
        if len(matches) == CONTROLS_PER_CASE:
            unmatched[matches] = False
            for stay in [case] + [controls[index] for index in matches]:
                span = Span(stay.chart, stay.chart.stays[0], range(hour, hour + 1))
                selection.hours.append(SpanOutcomes.single_window(span, stay is case, onset + 1))
    matched_cases = len(selection.hours) // (CONTROLS_PER_CASE + 1)
    selection.steps = {
        STAYS_STEP: len(stays),
        criteria.age_step(): len(adults),
        "Septic, with a known onset and data at the lead": len(cases),
        f"And with {CONTROLS_PER_CASE} controls at that ICU hour": matched_cases,
    }
    return selection


def feature_rows(source: FeatureTable, charts: Sequence[Chart], criteria: Criteria) -> Selection:
    """Select one window for each labelled row of a feature table."""
    selection = Selection(
        Criteria("culture", lead_hours=0, min_age=criteria.min_age, after_hours=0),
        "bacteraemia in a blood culture that is drawn now",
        f"Patients aged {criteria.min_age} or over from whom a blood culture was drawn",
        steps={"Rows with a label": len(source.outcomes), criteria.age_step(): 0},
    )
    for chart in charts:
        for stay in chart.stays:
            if selection.count_step(criteria.age_step(), stay.age_years(0) >= criteria.min_age):
                span = Span(chart, stay, source.hours(chart, stay))
                positive = source.outcomes[stay.admission.stay]
                selection.hours.append(SpanOutcomes.single_window(span, positive, span.hours.stop))
    return selection
