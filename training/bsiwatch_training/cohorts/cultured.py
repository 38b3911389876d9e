"""The two questions, asked of a source with blood cultures."""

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
from bsiwatch_training.cohorts.selection import Criteria, Selection, SpanOutcomes

if TYPE_CHECKING:  # Arrow takes a while to import
    from bsiwatch.formats.archive.source import ArchiveSource

_STAYS = "ICU stays"


def hourly(
    source: Source, charts: Sequence[Chart], labeller: Labeller, asked: Criteria
) -> Selection:
    """Every hour after `after_hours`. Who is included does not depend on any culture."""
    adult = f"Aged {asked.min_age} or over"
    long = f"Over {asked.after_hours} hours of ICU care"
    found = Selection(
        asked,
        "a new bloodstream infection, cultured in the next 24 hours",
        f"Patients aged {asked.min_age} or over, after {asked.after_hours} hours of ICU care",
        steps=dict.fromkeys([_STAYS, adult, long], 0),
    )
    for chart in charts:
        specimens = labeller.specimens(chart.cultures)
        undated = labeller.specimens(chart.undated)
        for stay in chart.stays:
            covered = source.hours(chart, stay)
            begins = stay.in_care_since() + asked.after_hours * HOUR
            ends = covered.stop * HOUR if stay.end is None else stay.end
            if not (_is_adult(found, stay, adult) and found.count_step(long, ends > begins)):
                continue
            hours = range(max(covered.start, (begins + 1) // HOUR), covered.stop)
            ats = end_of_hour(np.arange(hours.start, hours.stop, dtype=np.int64))
            outcomes = hourly_outcomes(ats, specimens, undated)
            used = np.ones(len(ats), np.bool_)
            for reason, rows in (
                *_doubts(source, ats, HORIZON).items(),
                ("within 14 days of a pathogen culture", outcomes.inside),
                ("a culture is pending, untimed or of an unknown organism", outcomes.unknown),
                ("the data ends within 24 hours", (stay.end is None) & (ats + HORIZON > ends)),
            ):
                found.excluded[reason] += int((used & rows).sum())
                used &= ~rows
            wait = np.ceil(np.maximum(outcomes.until_episode - HORIZON, 0) / HOUR)
            event_hour = (ats + outcomes.until_episode) / HOUR
            span = Span(chart, stay, hours)
            found.hours.append(SpanOutcomes(span, outcomes.positive & used, used, wait, event_hour))
    return found


def by_culture(
    source: Source,
    charts: Sequence[Chart],
    labeller: Labeller,
    asked: Criteria,
    none_earlier: bool = True,
) -> Selection:
    """Peng et al.'s cohort, with a window for each draw that is not inside an episode.

    A window ends with the last whole clock hour that is at least the lead before its draw.
    """
    adult = f"Aged {asked.min_age} or over"
    cultured = "With a blood culture drawn in the ICU"
    late = f"With one after hour {asked.after_hours}"
    only_late = "And none earlier in the ICU"
    answered = "With a pathogen or a negative, and not only contaminants"
    found = Selection(
        asked,
        f"a pathogen in a blood culture that is drawn {asked.describe_lead()}",
        f"Patients aged {asked.min_age} or over whose first blood culture in the ICU is drawn "
        f"after {asked.after_hours} hours of ICU care",
        steps=dict.fromkeys([_STAYS, adult, cultured, late, only_late, answered], 0),
    )
    for chart in charts:
        every = [
            each for each in draws(labeller.specimens(chart.cultures)) if each.label != "cancelled"
        ]
        for stay in chart.stays:
            began = stay.in_care_since()
            end = np.inf if stay.end is None else stay.end
            own = [each for each in every if stay.admission.time <= each.time < end]
            begins = began + asked.after_hours * HOUR
            earlier = none_earlier and any(began <= each.time <= begins for each in every)
            if (
                _is_adult(found, stay, adult)
                and found.count_step(cultured, bool(own))
                and found.count_step(late, own[-1].time > begins)
                and found.count_step(only_late, not earlier)
            ):
                late_ones = [each for each in own if each.time > begins]
                kept = _answered(found, source, late_ones, every)
                found.count_step(answered, bool(kept))
                for each in kept:
                    hour = (each.time + 1) // HOUR - asked.lead_hours - 1
                    span = Span(chart, stay, range(hour, hour + 1))
                    found.hours.append(
                        SpanOutcomes.single_window(span, each.label == "pathogen", each.time / HOUR)
                    )
    return found


def _is_adult(found: Selection, stay: Stay, step: str) -> bool:
    found.count_step(_STAYS, True)
    return found.count_step(step, stay.age_years(stay.admission.time) >= found.criteria.min_age)


def _doubts(source: Source, ats: Integers, horizon: int) -> dict[str, Labels]:
    """The archive is still being written, and its feed may have failed. An export is complete."""
    if source.kind != "archive":
        return {}
    return cast("ArchiveSource", source).microbiology.doubts(ats, horizon)


def _answered(found: Selection, source: Source, own: list[Draw], every: list[Draw]) -> list[Draw]:
    kept: list[Draw] = []
    doubts = _doubts(source, np.array([each.time for each in own], np.int64), 0)
    for place, draw in enumerate(own):
        if reasons := [reason for reason, rows in doubts.items() if rows[place]]:
            found.excluded[reasons[0]] += 1
        elif any(e.label == "pathogen" and 0 < draw.time - e.time < EPISODE for e in every):
            found.excluded["within 14 days of a pathogen culture"] += 1
        elif draw.label in ("pathogen", "negative"):
            kept.append(draw)
        else:
            found.excluded[draw.label.replace("_", " ")] += 1
    return kept
