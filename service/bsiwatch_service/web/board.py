"""A unit's board. A worker works it out once for all viewers, and only the rows that changed."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from markupsafe import Markup

from bsiwatch.clinical.stays import Stay, open_stay
from bsiwatch.clinical.times import DAY, HOUR, MINUTE, end_of_hour
from bsiwatch.scoring.drivers import top_drivers
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.alerts.records import AlertState
from bsiwatch_service.patients.roster import Roster
from bsiwatch_service.patients.scoring import PatientScorer, windows_of
from bsiwatch_service.patients.wards import PatientVersion, WardReader
from bsiwatch_service.shared_result import SharedResult
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import PatientKeys
from bsiwatch_service.web.charts import Frame, Point
from bsiwatch_service.web.page_context import PageContext, PageContextSource
from bsiwatch_service.web.rendering import Templates, View, tag_of

# These are in the board's order. Those with no score come above the lower risks, never last.
Group = Literal["waiting", "high", "flagged", "unscored", "lower"]
MAX_ROWS = 250
_SHARED_SECONDS = 0.6
_UNWATCHED_SECONDS = 300
_MAX_BOARDS = 1000
_MIN_DRIVER = 0.1  # in log-odds
_VERSION_BATCH_SIZE = 1024


class Row(NamedTuple):
    """One patient's rendered row, and what the board sorts and counts it by."""

    patient_keys: PatientKeys
    group: Group
    order: tuple[object, ...]
    stale: bool
    scored: bool
    html: Markup


class _Trend(NamedTuple):
    """The official scores of the hours before `hour`, drawn. Only a closed hour changes them."""

    hour: int
    line: str
    earliest: Point | None
    unbroken: bool


class _CachedRow(NamedTuple):
    """A patient's row and what it was made from. `row` is None if they are not in the unit."""

    cache_key: tuple[object, ...]
    version: PatientVersion
    patient_keys: PatientKeys
    trend: _Trend
    row: Row | None


class BoardSources(NamedTuple):
    """What a board is made from."""

    clock: Clock
    scorer: PatientScorer
    alerts: AlertQueries
    wards: WardReader
    roster: Roster
    templates: Templates
    context: PageContextSource


class Boards:
    """The boards that someone has looked at lately, by unit."""

    def __init__(self, sources: BoardSources) -> None:
        self._sources = sources
        self._boards: dict[str, Board] = {}

    async def view(self, unit: str) -> tuple[View, list[PatientKeys]]:
        """Return a unit's board, and the patients that it shows."""
        if unit not in self._boards:
            since = time.monotonic() - _UNWATCHED_SECONDS
            watched = [item for item in self._boards.items() if item[1].shared.began > since]
            self._boards = dict(watched[-_MAX_BOARDS:])
            self._boards[unit] = Board(unit, self._sources)
        return await self._boards[unit].shared.get()


class Board:
    """One unit's board, which keeps each row until its patient or the minute changes."""

    def __init__(self, unit: str, sources: BoardSources) -> None:
        self._unit = unit
        self._sources = sources
        self._cache: dict[bytes, _CachedRow] = {}
        self.shared = SharedResult(self._render, _SHARED_SECONDS)

    async def _render(self) -> tuple[View, list[PatientKeys]]:
        members = (await self._sources.roster.units()).get(self._unit, ())
        cached = self._cache = {
            member: self._cache[member] for member in members if member in self._cache
        }
        listed = [
            cached[member].patient_keys if member in cached else PatientKeys.of_member(member)
            for member in members
        ]
        page_context = await self._sources.context.current()
        now = await self._sources.clock.now() or 0
        self.shared.seconds = _SHARED_SECONDS * max(1, len(listed) / (2 * MAX_ROWS))
        cache_key = (page_context.model, page_context.mode, now // MINUTE)
        changed = []
        for start in range(0, len(listed), _VERSION_BATCH_SIZE):
            batch = listed[start : start + _VERSION_BATCH_SIZE]
            for patient_keys, version in zip(
                batch, await self._sources.wards.versions(batch), strict=True
            ):
                if patient_keys.member not in cached or cached[patient_keys.member][:2] != (
                    cache_key,
                    version,
                ):
                    changed.append((patient_keys, version))
        for start in range(0, len(changed), BATCH_WINDOWS):
            await self._render_rows(
                changed[start : start + BATCH_WINDOWS], cache_key, page_context, now
            )
        await self._sources.roster.recheck(
            [patient_keys for patient_keys, _ in changed if cached[patient_keys.member].row is None]
        )
        if self._sources.scorer.models.registry.champion != page_context.model:
            # Otherwise the new model's scores would be read against the old one's threshold.
            return await self._render()

        rows = sorted(
            (entry.row for entry in cached.values() if entry.row), key=lambda row: row.order
        )
        shown = rows[:MAX_ROWS]
        html = self._sources.templates.part(
            "board",
            unit=self._unit,
            page_context=page_context,
            groups={
                name: [row.html for row in shown if row.group == name] for name in get_args(Group)
            },
            counts=Counter(row.group for row in rows),
            unscored=sum(not row.scored for row in rows),
            patients=len(rows),
            hidden=len(rows) - len(shown),
            stale=sum(row.stale for row in rows),
            root="./",
        )
        view = View(html, tag_of(html), self._sources.templates.as_of(now))
        return view, [row.patient_keys for row in shown]

    async def _render_rows(
        self,
        changed: Sequence[tuple[PatientKeys, PatientVersion]],
        cache_key: tuple[object, ...],
        page_context: PageContext,
        now: int,
    ) -> None:
        scorer = self._sources.scorer
        trends = await self._trends(changed, page_context, now // HOUR)
        patients = [
            patient_keys for patient_keys, version in changed if version.merged_into is None
        ]
        present = [
            (snapshot, stay)
            for snapshot in await scorer.read(patients, now)
            if (stay := open_stay(snapshot.stays, snapshot.at))
            and (stay.admission.location or "") == self._unit
            and snapshot.patient_keys.member in trends
        ]
        snapshots = [snapshot for snapshot, _ in present]
        rows = {}
        if snapshots:
            states = await self._sources.alerts.states(
                [snapshot.patient_keys for snapshot in snapshots], now
            )
            latest = windows_of(snapshots).values[:, :, -1].tolist()
            scored = zip(present, scorer.score(snapshots), states, latest, strict=True)
            for (snapshot, stay), stored_score, state, values in scored:
                patient_keys = snapshot.patient_keys
                trend = trends[snapshot.patient_keys.member]
                rows[patient_keys.member] = self._row(
                    patient_keys, stay, stored_score, state, values, trend, page_context
                )
        for patient_keys, version in changed:
            member = patient_keys.member
            self._cache[member] = _CachedRow(
                cache_key, version, patient_keys, trends[member], rows.get(member)
            )

    async def _trends(
        self,
        changed: Sequence[tuple[PatientKeys, PatientVersion]],
        page_context: PageContext,
        hour: int,
    ) -> dict[bytes, _Trend]:
        trends = {}
        wanted = []
        model = page_context.model
        frame = _frame(page_context, hour)
        for patient_keys, version in changed:
            cached = self._cache.get(patient_keys.member)
            was = cached and (cached.cache_key[0], cached.trend.hour, cached.version.closed_hour)
            if cached and was == (model, hour, version.closed_hour):
                trends[patient_keys.member] = cached.trend
            else:
                wanted.append(patient_keys)
        for patient_keys, scores in zip(
            wanted, await self._sources.wards.hourly(wanted, frame.start), strict=True
        ):
            results = (score.result for score in scores if score.model == model)
            points = [
                (result.at, result.risk)
                for result in results
                if result.risk is not None and result.at < frame.end
            ]
            unbroken = bool(points) and points[-1][0] // HOUR >= hour - 1
            trends[patient_keys.member] = _Trend(
                hour, frame.line(points), next(iter(points), None), unbroken
            )
        return trends

    def _row(
        self,
        patient_keys: PatientKeys,
        stay: Stay,
        stored_score: StoredScore,
        state: AlertState,
        values: list[float],
        trend: _Trend,
        page_context: PageContext,
    ) -> Row:
        score = self._sources.scorer.json(patient_keys.patient, stored_score)
        at = stored_score.result.at
        risk = stored_score.result.risk
        group = _group(score, state, page_context)
        flagged = {flag.get("variable") for flag in score["flags"]}
        latest = dict(zip(score["attributions"] or (), values, strict=False))
        age = page_context.freshest(score["data_age_hours"])
        stale = age is None or age >= page_context.stale_hours
        html = self._sources.templates.part(
            "row",
            patient=patient_keys.patient,
            key=tag_of(patient_keys.member),
            stay=stay,
            at=at,
            score=score,
            state=state,
            group=group,
            drivers=[
                (name, latest[name])
                for name, _ in top_drivers(score["attributions"], _MIN_DRIVER)
                if name not in flagged
            ],
            age=age,
            stale=stale,
            frame=_frame(page_context, trend.hour),
            trend=trend,
            page_context=page_context,
        )
        # An unknown risk comes first in its group, and an infection that is already known last.
        urgency = 0 if score["status"] == "known_bsi" else 1 if risk is None else risk
        order = (get_args(Group).index(group), -urgency, patient_keys.member)
        return Row(patient_keys, group, order, stale, risk is not None, html)


def _group(score: Mapping[str, Any], state: AlertState, page_context: PageContext) -> Group:
    if state.status in ("open", "escalated"):
        return "waiting"
    if page_context.is_high(score["risk"]):
        return "high"
    if score["flags"]:
        return "flagged"
    return "unscored" if score["risk"] is None else "lower"


def _frame(page_context: PageContext, hour: int) -> Frame:
    """Return the axes of a row's trend line, which end with the running hour.

    They are the same in every row, so that lines can be compared.
    """
    usual = page_context.manifest.base_rate
    end = end_of_hour(hour)
    return Frame(end - DAY, end, usual / 6, 4 * max(page_context.threshold or 0, 4 * usual))
