"""All that one patient's page shows."""

from dataclasses import dataclass
from typing import Any

from bsiwatch.clinical.events import known_at
from bsiwatch.clinical.stays import Stay, open_stay
from bsiwatch.clinical.times import DAY, HOUR, end_of_hour
from bsiwatch.clinical.wording import Wording
from bsiwatch_service.alerts import records
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.alerts.wording import describe
from bsiwatch_service.patients.hour_store import HISTORY_DAYS
from bsiwatch_service.patients.repository import PatientRepository, PatientSnapshot
from bsiwatch_service.patients.scoring import PatientScorer, windows_of
from bsiwatch_service.patients.wards import WardReader
from bsiwatch_service.site_map.current import CurrentSite
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.web import reasons
from bsiwatch_service.web.charts import Frame, Point, trace
from bsiwatch_service.web.page_context import PageContext

CHOICES = {
    "dismiss_reasons": records.DISMISS_REASONS,
    "mute_reasons": records.MUTE_REASONS,
    "max_snooze_hours": records.MAX_SNOOZE_HOURS,
    "max_note_length": records.MAX_NOTE_LENGTH,
}
_MIN_CHART_SPAN = 12 * HOUR


@dataclass(frozen=True)
class PatientPage:
    """Gathers the values for a patient's page."""

    scorer: PatientScorer
    patients: PatientRepository
    alerts: AlertQueries
    wards: WardReader
    site: CurrentSite

    def summary(self, snapshot: PatientSnapshot) -> dict[str, Any]:
        """Return the patient, their score and the window behind it. `stay` may have ended."""
        scorer = snapshot.scorer
        at = snapshot.at
        windows = windows_of([snapshot])
        values = windows.values[0].tolist()
        measured = [scorer.catalogue[name] for name in scorer.builder.measured]
        begun = (stay for stay in reversed(snapshot.stays) if stay.admission.time <= at)
        return {
            "patient": snapshot.patient_keys.patient,
            "at": at,
            "present": open_stay(snapshot.stays, at) is not None,
            "stay": next(begun, None),
            "score": self.scorer.score_now(snapshot),
            "latest": {
                name: hours[-1]
                for name, hours in zip(scorer.metadata.variables, values, strict=True)
            },
            "traces": list(filter(None, map(trace, measured, values, windows.ages[0].tolist()))),
        }

    async def values(
        self, snapshot: PatientSnapshot, page_context: PageContext, days: int, over: int
    ) -> dict[str, Any]:
        """Return all that the page shows.

        The chart goes back `days`, or to the stay's start for 0. Changes are over `over` hours.
        """
        at = snapshot.at
        values = self.summary(snapshot)
        stay: Stay | None = values["stay"]
        score = values["score"]
        end = at if stay is None or stay.end is None else min(stay.end, at)
        began = max(stay.in_care_since(), at - HISTORY_DAYS * DAY) if stay else at
        (hourly,) = await self.wards.hourly([snapshot.patient_keys], began)
        state, alerts = await self.alerts.of_patient(snapshot.patient_keys, at)
        cultures = await self.patients.cultures(snapshot.patient_keys)
        known = (culture for culture in cultures if known_at(culture) <= at)

        start = max(min(began, end), end - days * DAY) if days else min(began, end)
        running = [(at, score["risk"])] if values["present"] else []
        explained = score["attributions"] is not None
        then = end_of_hour(at // HOUR - over)
        earlier = next((stored for stored in hourly if stored.result.at == then), None)
        comparable = earlier and earlier.model == score["model"] and earlier.result.risk is not None
        return values | {
            "state": state,
            "alert_summary": describe(state, self.site.words.zone),
            "alerts": alerts[::-1],
            "cultures": snapshot.scorer.labeller.specimens(known)[::-1],
            "chart": _chart(hourly, running, start, end, page_context, self.site.words),
            "waterfall": explained
            and reasons.waterfall(
                score["base_logit"], score["attributions"], page_context.threshold
            ),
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
    """Return the variables past half of their carry time, by age and hours left."""
    by_age: dict[tuple[int, int], list[str]] = {}
    for variable in page_context.manifest.variables:
        age = ages.get(variable.name, 0)
        if 2 * age > variable.carry_hours:
            by_age.setdefault((age, variable.carry_hours - age + 1), []).append(variable.name)
    return sorted(by_age.items())


def _chart(
    hourly: list[StoredScore],
    running: list[Point],
    start: int,
    end: int,
    page_context: PageContext,
    words: Wording,
) -> dict[str, Any]:
    shown = [score for score in hourly if start <= score.result.at <= end]
    points = [
        (score.result.at, score.result.risk) for score in shown if score.model == page_context.model
    ] + running
    others = [
        (score.result.at, score.result.risk) for score in shown if score.model != page_context.model
    ]
    every = sorted(points + others, key=lambda point: point[0])
    risks = [risk for _, risk in every if risk is not None]
    lines = [page_context.manifest.base_rate, *filter(None, [page_context.threshold])]
    frame = Frame.around(min(start, end - _MIN_CHART_SPAN), end, risks + lines)
    return {
        "frame": frame,
        "line": frame.line(points),
        "other_models": frame.line(others),
        "gaps": frame.gaps(every),
        "times": frame.time_ticks(words),
        "peak": max(
            (point for point in points if point[1] is not None),
            key=lambda point: point[1] or 0,
            default=None,
        ),
    }
