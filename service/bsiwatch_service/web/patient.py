"""All that one patient's page shows."""

from typing import Any

from bsiwatch.clinical.cultures import Labeller, Specimen
from bsiwatch.clinical.events import known_at
from bsiwatch.clinical.stays import Stay, open_stay
from bsiwatch.clinical.times import DAY, HOUR, end_of_hour
from bsiwatch.clinical.wording import Wording
from bsiwatch_service.alerts import records
from bsiwatch_service.alerts.wording import describe
from bsiwatch_service.http.dependencies import Context
from bsiwatch_service.patients.hour_store import HISTORY_DAYS
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.patients.scoring import scoring_batch_of
from bsiwatch_service.patients.wards import WardReader
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.web import reasons
from bsiwatch_service.web.charts import Frame, Point, trace
from bsiwatch_service.web.page_context import PageContext

CHOICES = {
    "dismiss_reasons": records.DISMISS_REASONS,
    "mute_reasons": records.MUTE_REASONS,
    "longest_snooze": records.MAX_SNOOZE_HOURS,
    "longest_note": records.MAX_NOTE_LENGTH,
}
_MIN_CHART_SPAN = 12 * HOUR


def patient_now(context: Context, snapshot: PatientSnapshot) -> dict[str, Any]:
    """Who the patient is, their score, and the window behind it. `stay` may have ended."""
    scorer = snapshot.scorer
    at = snapshot.at
    windows = scorer.windows_at(scoring_batch_of([snapshot]))
    names = scorer.metadata.variables
    values = windows.values[0].tolist()
    ages = windows.ages[0].tolist()
    traces = map(trace, [scorer.catalogue[name] for name in scorer.builder.measured], values, ages)
    return {
        "patient": snapshot.place.patient,
        "at": at,
        "present": open_stay(snapshot.stays, at) is not None,
        "stay": next((e for e in reversed(snapshot.stays) if e.admission.time <= at), None),
        "score": context.scorer.json(snapshot.place.patient, context.scorer.score([snapshot])[0]),
        "latest": {name: own[-1] for name, own in zip(names, values, strict=True)},
        "traces": [each for each in traces if each],
    }


async def patient_values(
    context: Context,
    wards: WardReader,
    words: Wording,
    snapshot: PatientSnapshot,
    page_context: PageContext,
    days: int,
    over: int,
) -> dict[str, Any]:
    """`days` is how far back the chart goes, or 0 for the stay. `over` is in hours."""
    place = snapshot.place
    at = snapshot.at
    values = patient_now(context, snapshot)
    stay: Stay | None = values["stay"]
    score = values["score"]
    end = at if stay is None or stay.end is None else min(stay.end, at)
    began = max(stay.in_care_since(), at - HISTORY_DAYS * DAY) if stay else at
    (hourly,) = await wards.hourly([place], began)
    (state,) = await context.alerts.states([place], at)
    alerts = await context.alerts.of_patient(place, at)
    cultures = await _cultures(context, snapshot, page_context)

    start = max(min(began, end), end - days * DAY) if days else min(began, end)
    running = [(at, score["risk"])] if values["present"] else []
    explained = score["attributions"] is not None
    then = end_of_hour(at // HOUR - over)
    earlier = next((each for each in hourly if each.result.at == then), None)
    comparable = earlier and earlier.model == score["model"] and earlier.result.risk is not None
    return values | {
        "state": state,
        "told": describe(state, words.zone),
        "alerts": alerts[::-1],
        "cultures": cultures[::-1],
        "chart": _chart(hourly, running, start, end, page_context, words),
        "waterfall": explained
        and reasons.waterfall(score["base_logit"], score["attributions"], page_context.threshold),
        "then": then,
        "earlier": earlier,
        "moves": reasons.moves(snapshot, score, earlier)
        if earlier and comparable and explained
        else None,
        "age": page_context.freshest(score["data_age_hours"]),
        "stale": _stale(score["data_age_hours"], page_context),
        "days": days,
        "over": over,
        **CHOICES,
    }


def _stale(
    ages: dict[str, int], page_context: PageContext
) -> list[tuple[tuple[int, int], list[str]]]:
    """The variables past half of their life, by their age and the hours that they have left."""
    found: dict[tuple[int, int], list[str]] = {}
    for each in page_context.manifest.variables:
        if 2 * (age := ages.get(each.name, 0)) > each.carry_hours:
            found.setdefault((age, each.carry_hours - age + 1), []).append(each.name)
    return sorted(found.items())


async def _cultures(
    context: Context, snapshot: PatientSnapshot, page_context: PageContext
) -> list[Specimen]:
    versions = await context.store.patients.cultures(snapshot.place)
    known = (each for each in versions if known_at(each) <= snapshot.at)
    return Labeller(page_context.manifest.cultures).specimens(known)


def _chart(
    hourly: list[StoredScore],
    running: list[Point],
    start: int,
    end: int,
    page_context: PageContext,
    words: Wording,
) -> dict[str, Any]:
    shown = [each for each in hourly if start <= each.result.at <= end]
    own = [(e.result.at, e.result.risk) for e in shown if e.model == page_context.model] + running
    others = [(e.result.at, e.result.risk) for e in shown if e.model != page_context.model]
    every = sorted(own + others, key=lambda each: each[0])
    risks = [risk for _, risk in every if risk is not None]
    lines = [page_context.manifest.base_rate, *filter(None, [page_context.threshold])]
    frame = Frame.around(min(start, end - _MIN_CHART_SPAN), end, risks + lines)
    return {
        "frame": frame,
        "line": frame.line(own),
        "other_models": frame.line(others),
        "gaps": frame.gaps(every),
        "times": frame.time_ticks(words),
        "peak": max(
            (each for each in own if each[1] is not None), key=lambda e: e[1] or 0, default=None
        ),
    }
