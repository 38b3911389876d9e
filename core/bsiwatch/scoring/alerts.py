"""The alert rule: one step for each official hourly score. The service and the reports share it.

It sees a stay's risks, clock hours and holds. It is never told how long the stay has lasted.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.cultures import Labeller
from bsiwatch.clinical.times import end_of_hour
from bsiwatch.scoring.holds import FAULT_HOLD_HOURS, after_cultures
from bsiwatch.scoring.manifest import Threshold
from bsiwatch.windows.builder import Integers
from bsiwatch.windows.timeline import Timeline

DEFAULT_BUDGET = 10.0  # alerts per 100 patient-days
Verdict = Literal["quiet", "raise", "repeat", "held"]


class AlertRule(NamedTuple):
    """The settings of the alert rule.

    It alerts after `persistence_hours` in a row at or over `threshold`, `repeat_hours` apart.
    """

    threshold: float
    persistence_hours: int = 2
    repeat_hours: int = 24


class RuleState(NamedTuple):
    """What the rule remembers of one stay. A stay starts with `RuleState()`.

    `high_hours` counts the consecutive high hours up to `hour`. `alerted_hour` is the hour of the
    last alert, and `fault_hours` counts the hours since then in which an input fault held one.
    """

    hour: int | None = None
    high_hours: int = 0
    alerted_hour: int | None = None
    fault_hours: int = 0


def step(
    rule: AlertRule,
    state: RuleState,
    hour: int,
    risk: float | None,
    held: bool = False,
    fault: bool = False,
) -> tuple[RuleState, Verdict]:
    """Advance the rule by one completed clock hour. A missing or unscored hour ends a run.

    A held alert is raised in the first free hour, if the risk is still high. A `fault` holds it
    for `FAULT_HOLD_HOURS` at most, so that an alarm that nobody clears cannot silence a unit.
    """
    previous_hour, high_hours, alerted, fault_hours = state
    if risk is None or not risk >= rule.threshold:
        return RuleState(hour, 0, alerted, fault_hours), "quiet"
    high_hours = high_hours + 1 if previous_hour == hour - 1 else 1
    recent = alerted is not None and hour - alerted < rule.repeat_hours
    if recent or high_hours < rule.persistence_hours:
        return RuleState(hour, high_hours, alerted, fault_hours), "quiet"
    if held or (fault and fault_hours < FAULT_HOLD_HOURS):
        return RuleState(hour, high_hours, alerted, fault_hours + (not held)), "held"
    stayed_high = alerted is not None and high_hours > hour - alerted
    return RuleState(hour, high_hours, hour), "repeat" if stayed_high else "raise"


def rule_for(thresholds: Sequence[Threshold], budget: float) -> AlertRule | None:
    """The rule that raised about `budget` alerts per 100 patient-days where these were measured.

    Past either end of the table, that end's threshold is used. None if no rate was measured: the
    bundle answers the `culture` question, or was made before alerts were.
    """
    points: list[tuple[float, float]] = []
    for threshold in sorted(thresholds, key=lambda threshold: -threshold.risk):
        rate = threshold.alerts_per_100_patient_days
        if rate and (not points or rate > points[-1][0]):
            points.append((rate, threshold.risk))
    if not points:
        return None
    rates, risks = np.log(points).T
    return AlertRule(float(np.exp(np.interp(np.log(budget), rates, risks))))


class HourlyCourse(NamedTuple):
    """The alert rule's inputs other than risk, for many hourly rows.

    Each row has the number of its period of ICU care, its clock hour, and whether a culture holds
    its alert. Each period's rows are in time order.
    """

    stays: Integers
    hours: Integers
    held: NDArray[np.bool_]

    @classmethod
    def of(cls, timeline: Timeline, rows: Integers, labeller: Labeller) -> "HourlyCourse":
        """The course of some rows of a timeline.

        `rows` must ascend. They should be whole stays, since a gap ends a run.
        """
        held = [
            after_cultures(
                labeller, span.chart.cultures, end_of_hour(np.array(span.hours, np.int64))
            )
            > 0
            for span in timeline.spans
        ]
        periods: dict[object, int] = {}
        period_of = [
            periods.setdefault((span.chart.patient, span.stay.in_care_since()), len(periods))
            for span in timeline.spans
        ]
        stays = np.array(period_of, np.int64)[timeline.span_of[rows]]
        return cls(stays, timeline.hours[rows], np.concatenate(held)[rows])


def alert_rows(rule: AlertRule, course: HourlyCourse, risk: NDArray[np.float64]) -> Integers:
    """The rows at which the service would raise an alert, had nobody muted a stay."""
    alerts: list[int] = []
    states: dict[int, RuleState] = {}
    # To the rule, a low hour is the same as a missing one, and most hours are low.
    rows = np.flatnonzero(risk >= rule.threshold)
    initial = RuleState()
    columns = (column[rows].tolist() for column in (*course, risk))
    for row, stay, hour, held, row_risk in zip(rows.tolist(), *columns, strict=True):
        states[stay], verdict = step(rule, states.get(stay, initial), hour, row_risk, held)
        if verdict in ("raise", "repeat"):
            alerts.append(row)
    return np.array(alerts, np.int64)
