"""Selecting windows for the hourly and culture questions from a source with blood cultures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from bsiwatch.clinical.charts import Chart
from bsiwatch.clinical.cultures import EPISODE, Labeller
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR, end_of_hour
from bsiwatch.evaluation.metrics import Labels
from bsiwatch.formats.source import Source
from bsiwatch.windows.builder import Integers
from bsiwatch.windows.outcomes import HORIZON, Draw, draws, hourly_outcomes
from bsiwatch.windows.timeline import Span
from bsiwatch_training.cohorts.selection import STAYS_STEP, Criteria, Selection, SpanOutcomes

if TYPE_CHECKING:  # Arrow is slow to import, and only an archive needs it.
    from bsiwatch.formats.archive.source import ArchiveSource

_START_ASSUMED = "the start of ICU care is not known"
_IN_EPISODE = "within 14 days of a pathogen culture"


def hourly(
    source: Source, charts: Sequence[Chart], labeller: Labeller, criteria: Criteria
) -> Selection:
    """Select every hour after `after_hours`. Who is included does not depend on any culture."""
    long_stay_step = f"Over {criteria.after_hours} hours of ICU care"
    selection = Selection(
        criteria,
        "a new bloodstream infection, cultured in the next 24 hours",
        f"Patients aged {criteria.min_age} or over, after {criteria.after_hours} hours of ICU care",
        steps=dict.fromkeys([STAYS_STEP, criteria.age_step(), long_stay_step], 0),
    )
    for chart in charts:
        specimens = labeller.specimens(chart.cultures)
        undated = labeller.specimens(chart.undated)
        for stay in chart.stays:
            covered = source.hours(chart, stay)
            start = stay.in_care_since() + criteria.after_hours * HOUR
            end = covered.stop * HOUR if stay.end is None else stay.end
            if not (
                _is_adult(selection, stay) and selection.count_step(long_stay_step, end > start)
            ):
                continue
            hours = range(max(covered.start, (start + 1) // HOUR), covered.stop)
            if stay.start_assumed:
                selection.excluded[_START_ASSUMED] += len(hours)
                continue
            times = end_of_hour(np.arange(hours.start, hours.stop, dtype=np.int64))
            outcomes = hourly_outcomes(times, specimens, undated)
            exclusions = _feed_exclusions(source, times, HORIZON) | {
                _IN_EPISODE: outcomes.inside,
                "a culture is pending, untimed or of an unknown organism": outcomes.unknown,
                "the data ends within 24 hours": (stay.end is None) & (times + HORIZON > end),
            }
            used = np.ones(len(times), np.bool_)
            for reason, excluded in exclusions.items():
                selection.excluded[reason] += int((used & excluded).sum())
                used &= ~excluded
            hours_to_positive = np.ceil(np.maximum(outcomes.until_episode - HORIZON, 0) / HOUR)
            event_hour = (times + outcomes.until_episode) / HOUR
            span = Span(chart, stay, hours)
            labels = outcomes.positive & used
            selection.hours.append(SpanOutcomes(span, labels, used, hours_to_positive, event_hour))
    return selection


def by_culture(
    source: Source,
    charts: Sequence[Chart],
    labeller: Labeller,
    criteria: Criteria,
    exclude_early_cultures: bool = True,
) -> Selection:
    """Select Peng et al.'s cohort, with a window for each draw that is not inside an episode.

    A window ends with the last whole clock hour that is at least the lead before its draw.
    """
    cultured_step = "With a blood culture drawn in the ICU"
    late_step = f"With one after hour {criteria.after_hours}"
    only_late_step = "And none earlier in the ICU"
    result_step = "With a pathogen or a negative, and not only contaminants"
    steps = [STAYS_STEP, criteria.age_step(), cultured_step, late_step, only_late_step, result_step]
    selection = Selection(
        criteria,
        f"a pathogen in a blood culture that is drawn {criteria.describe_lead()}",
        f"Patients aged {criteria.min_age} or over whose first blood culture in the ICU is drawn "
        f"after {criteria.after_hours} hours of ICU care",
        steps=dict.fromkeys(steps, 0),
    )
    for chart in charts:
        specimens = labeller.specimens(chart.cultures)
        all_draws = [draw for draw in draws(specimens) if draw.label != "cancelled"]
        for stay in chart.stays:
            care_start = stay.in_care_since()
            start = care_start + criteria.after_hours * HOUR
            end = np.inf if stay.end is None else stay.end
            stay_draws = [draw for draw in all_draws if stay.admission.time <= draw.time < end]
            drawn_early = any(care_start <= draw.time <= start for draw in all_draws)
            if not (
                _is_adult(selection, stay)
                and selection.count_step(cultured_step, bool(stay_draws))
                and selection.count_step(late_step, stay_draws[-1].time > start)
                and selection.count_step(
                    only_late_step, not (exclude_early_cultures and drawn_early)
                )
            ):
                continue
            late_draws = [draw for draw in stay_draws if draw.time > start]
            if stay.start_assumed:
                selection.excluded[_START_ASSUMED] += len(late_draws)
                continue
            conclusive = _conclusive_draws(selection, source, late_draws, all_draws)
            selection.count_step(result_step, bool(conclusive))
            for draw in conclusive:
                hour = (draw.time + 1) // HOUR - criteria.lead_hours - 1
                span = Span(chart, stay, range(hour, hour + 1))
                positive = draw.label == "pathogen"
                selection.hours.append(SpanOutcomes.single_window(span, positive, draw.time / HOUR))
    return selection


def _is_adult(selection: Selection, stay: Stay) -> bool:
    """Count the stay in the first two steps, and return whether it passes them."""
    criteria = selection.criteria
    selection.count_step(STAYS_STEP, True)
    age = stay.age_years(stay.admission.time)
    return selection.count_step(criteria.age_step(), age >= criteria.min_age)


def _feed_exclusions(source: Source, times: Integers, horizon: int) -> dict[str, Labels]:
    """Return, by reason, the times at which a culture result could be missing.

    An export is complete, but an archive is still being written and its feed may have failed.
    """
    if source.kind != "archive":
        return {}
    return cast("ArchiveSource", source).microbiology.doubts(times, horizon)


def _conclusive_draws(
    selection: Selection, source: Source, late_draws: list[Draw], all_draws: list[Draw]
) -> list[Draw]:
    """Return the late draws with a clear outcome, and count the others as excluded."""
    conclusive = []
    exclusions = _feed_exclusions(source, np.array([draw.time for draw in late_draws], np.int64), 0)
    pathogen_times = [draw.time for draw in all_draws if draw.label == "pathogen"]
    for index, draw in enumerate(late_draws):
        reasons = [reason for reason, excluded in exclusions.items() if excluded[index]]
        if reasons:
            selection.excluded[reasons[0]] += 1
        elif any(0 < draw.time - time < EPISODE for time in pathogen_times):
            selection.excluded[_IN_EPISODE] += 1
        elif draw.label in ("pathogen", "negative"):
            conclusive.append(draw)
        else:
            selection.excluded[draw.label.replace("_", " ")] += 1
    return conclusive
