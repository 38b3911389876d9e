"""A unit's board. A worker works it out once for all viewers, and only the rows that changed."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from markupsafe import Markup

from bsiwatch.clinical.stays import Stay, open_stay
from bsiwatch.clinical.times import DAY, HOUR, MINUTE, end_of_hour
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.alerts.records import AlertState
from bsiwatch_service.http.dependencies import Context
from bsiwatch_service.patients.scoring import moments_of
from bsiwatch_service.patients.wards import Mark, Wards
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.keys import Place
from bsiwatch_service.web.charts import Frame, Point
from bsiwatch_service.web.page_context import Backdrop
from bsiwatch_service.web.rendering import Templates, View, tag_of
from bsiwatch_service.web.roster import Roster
from bsiwatch_service.web.shared_result import Shared

# In the board's order. Those with no score come above the lower risks, never at the foot.
Group = Literal["waiting", "high", "flagged", "unscored", "lower"]
MOST_ROWS = 250
_SHARED_SECONDS = 0.6
_DRIVERS, _LEAST_DRIVER = 3, 0.1  # in log-odds
_MARKS_AT_ONCE = 1024


class Row(NamedTuple):
    place: Place
    group: Group
    order: tuple[object, ...]
    stale: bool
    html: Markup


class _Trend(NamedTuple):
    """The official scores of the hours before `hour`, drawn. Only a closed hour changes them."""

    hour: int
    line: str
    earliest: Point | None
    unbroken: bool


class _Kept(NamedTuple):
    """`row` is None for a patient who is not in the unit at this minute."""

    occasion: tuple[object, ...]
    mark: Mark
    place: Place
    trend: _Trend
    row: Row | None


class Board:
    def __init__(
        self,
        unit: str,
        context: Context,
        wards: Wards,
        roster: Roster,
        templates: Templates,
        backdrop: Callable[[], Awaitable[Backdrop]],
    ) -> None:
        self._unit, self._context, self._wards, self._roster = unit, context, wards, roster
        self._templates, self._backdrop = templates, backdrop
        self._kept: dict[bytes, _Kept] = {}
        self.shared = Shared(self._work_out, _SHARED_SECONDS)

    async def _work_out(self) -> tuple[View, list[Place]]:
        """With the patients that it shows."""
        members = (await self._roster.units()).get(self._unit, ())
        kept = self._kept = {each: self._kept[each] for each in members if each in self._kept}
        listed = [kept[each].place if each in kept else Place.of_member(each) for each in members]
        backdrop, now = await self._backdrop(), await self._context.store.clock.now() or 0
        self.shared.seconds = _SHARED_SECONDS * max(1, len(listed) / (2 * MOST_ROWS))
        occasion, changed = (backdrop.model, backdrop.mode, now // MINUTE), []
        for start in range(0, len(listed), _MARKS_AT_ONCE):
            some = listed[start : start + _MARKS_AT_ONCE]
            for place, mark in zip(some, await self._wards.marks(some), strict=True):
                if place.member not in kept or kept[place.member][:2] != (occasion, mark):
                    changed.append((place, mark))
        for start in range(0, len(changed), BATCH_WINDOWS):
            await self._renew(changed[start : start + BATCH_WINDOWS], occasion, backdrop, now)
        await self._roster.recheck([e for e, _ in changed if kept[e.member].row is None])
        if self._context.models.lineup.champion != backdrop.model:
            return await self._work_out()  # or its scores would meet the old model's threshold

        rows = sorted((each.row for each in kept.values() if each.row), key=lambda e: e.order)
        shown = rows[:MOST_ROWS]
        html = self._templates.part(
            "board",
            unit=self._unit,
            backdrop=backdrop,
            groups={name: [e.html for e in shown if e.group == name] for name in get_args(Group)},
            counts=Counter(each.group for each in rows),
            patients=len(rows),
            hidden=len(rows) - len(shown),
            stale=sum(each.stale for each in rows),
            root="./",
        )
        view = View(html, tag_of(html), self._templates.as_of(now))
        return view, [each.place for each in shown]

    async def _renew(
        self,
        changed: Sequence[tuple[Place, Mark]],
        occasion: tuple[object, ...],
        backdrop: Backdrop,
        now: int,
    ) -> None:
        context, trends = self._context, await self._trends(changed, backdrop, now // HOUR)
        places = [place for place, mark in changed if mark.merged_into is None]
        present = [
            (each, stay)
            for each in await context.store.patients.read(places, now)
            if (stay := open_stay(each.stays, each.at))
            and (stay.admission.location or "") == self._unit
            and each.place.member in trends
        ]
        snapshots, rows = [each for each, _ in present], {}
        if snapshots:
            states = await context.alerts.states([each.place for each in snapshots], now)
            latest = snapshots[0].scorer.windows_at(moments_of(snapshots)).values[:, :, -1].tolist()
            each_one = zip(present, context.scorer.score(snapshots), states, latest, strict=True)
            for (snapshot, stay), logged, state, values in each_one:
                place, trend = snapshot.place, trends[snapshot.place.member]
                rows[place.member] = self._row(place, stay, logged, state, values, trend, backdrop)
        for place, mark in changed:
            member = place.member
            self._kept[member] = _Kept(occasion, mark, place, trends[member], rows.get(member))

    async def _trends(
        self, changed: Sequence[tuple[Place, Mark]], backdrop: Backdrop, hour: int
    ) -> dict[bytes, _Trend]:
        trends, wanted, model, frame = {}, [], backdrop.model, _frame(backdrop, hour)
        for place, mark in changed:
            kept = self._kept.get(place.member)
            was = kept and (kept.occasion[0], kept.trend.hour, kept.mark.closed_hour)
            if kept and was == (model, hour, mark.closed_hour):
                trends[place.member] = kept.trend
            else:
                wanted.append(place)
        for place, scores in zip(
            wanted, await self._wards.hourly(wanted, frame.start), strict=True
        ):
            results = (each.result for each in scores if each.model == model)
            points = [(e.at, e.risk) for e in results if e.risk is not None and e.at < frame.end]
            unbroken = bool(points) and points[-1][0] // HOUR >= hour - 1
            trends[place.member] = _Trend(
                hour, frame.line(points), next(iter(points), None), unbroken
            )
        return trends

    def _row(
        self,
        place: Place,
        stay: Stay,
        logged: Logged,
        state: AlertState,
        values: list[float],
        trend: _Trend,
        backdrop: Backdrop,
    ) -> Row:
        score, at = self._context.scorer.json(place.patient, logged), logged.result.at
        risk = logged.result.risk
        group = _group(score, state, backdrop)
        flagged = {flag.get("variable") for flag in score["flags"]}
        attributions = (score["attributions"] or {}).items()
        pushes = sorted(zip(attributions, values, strict=False), key=lambda each: -each[0][1])
        age = backdrop.freshest(score["data_age_hours"])
        stale = age is None or age >= backdrop.stale_hours
        html = self._templates.part(
            "row",
            patient=place.patient,
            key=tag_of(place.member),
            stay=stay,
            at=at,
            score=score,
            state=state,
            group=group,
            drivers=[
                (name, value)
                for (name, push), value in pushes[:_DRIVERS]
                if push >= _LEAST_DRIVER and name not in flagged
            ],
            age=age,
            stale=stale,
            frame=_frame(backdrop, trend.hour),
            trend=trend,
            backdrop=backdrop,
        )
        # An unknown risk comes first in its group, and an infection that is already known last.
        urgency = 0 if score["status"] == "known_bsi" else 1 if risk is None else risk
        order = (get_args(Group).index(group), -urgency, place.member)
        return Row(place, group, order, stale, html)


def _group(score: Mapping[str, Any], state: AlertState, backdrop: Backdrop) -> Group:
    if state.status in ("open", "escalated"):
        return "waiting"
    if backdrop.is_high(score["risk"]):
        return "high"
    if score["flags"]:
        return "flagged"
    return "unscored" if score["risk"] is None else "lower"


def _frame(backdrop: Backdrop, hour: int) -> Frame:
    """The same in every row, so that lines can be compared. The running hour is at its end."""
    usual, end = backdrop.manifest.base_rate, end_of_hour(hour)
    return Frame(end - DAY, end, usual / 6, 4 * max(backdrop.threshold or 0, 4 * usual))
