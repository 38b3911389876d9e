"""Alerts as JSON, for the routes, the webhook and the archive. Each is made from its record."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from bsiwatch.clinical.events import Admission, Patient
from bsiwatch.clinical.times import format_time
from bsiwatch.scoring.holds import Hold, HoldReason
from bsiwatch_service.alerts.records import (
    DISMISS_REASONS,
    MAX_SNOOZE_HOURS,
    MUTE_REASONS,
    ActionKind,
    ActiveStatus,
    Alert,
    AlertFields,
)
from bsiwatch_service.http.responses import Schema
from bsiwatch_service.settings import Mode

ServedTime = Annotated[
    str, BeforeValidator(lambda time: format_time(time) if isinstance(time, int) else time)
]


class ActionBody(Schema):
    """What any action may carry."""

    note: str | None = None


class SnoozeBody(ActionBody):
    """How long to snooze for."""

    hours: Annotated[float, Field(strict=True, description=f"0.25 to {MAX_SNOOZE_HOURS}")]


class DismissBody(ActionBody):
    """Why an alert is dismissed."""

    reason: Annotated[str, Field(json_schema_extra={"enum": [*DISMISS_REASONS]})]


class MuteBody(ActionBody):
    """Why a stay is muted."""

    reason: Annotated[str, Field(json_schema_extra={"enum": [*MUTE_REASONS]})]


class _FromRecord(Schema):
    model_config = ConfigDict(
        from_attributes=True, json_schema_serialization_defaults_required=True
    )


class ServedAction(_FromRecord):
    """What a clinician did."""

    kind: ActionKind
    by: str
    at: ServedTime
    reason: str | None
    note: str | None
    until: ServedTime | None


class ServedHold(_FromRecord):
    """Why no alert is raised for now."""

    reason: HoldReason
    until: ServedTime


class ServedAlert(AlertFields[ServedTime], _FromRecord):
    """An alert. `at` and `risk` are of the official score that raised it.

    One with `mode: shadow` was never sent. `drivers` has the largest positive attributions.
    `repeat` says that the risk has stayed high since the last alert, and `input_fault` that the
    unit had a feed or drift alarm.
    """

    patient: str
    authority: str | None
    drivers: dict[str, float]
    snoozed_until: ServedTime | None
    actions: list[ServedAction]

    @model_validator(mode="before")
    @classmethod
    def _from_record(cls, alert: Any) -> Any:
        if not isinstance(alert, Alert):
            return alert
        fields = {name: getattr(alert, name, None) for name in cls.model_fields}
        return fields | _patient_fields(alert.patient) | {"drivers": dict(alert.drivers)}


class ServedAlertState(_FromRecord):
    """A patient's alerts in brief.

    `status: none` is not a low risk. `held` is when the rule would alert but for `hold`.
    """

    status: Literal[ActiveStatus, "none", "held", "muted"]
    alert: ServedAlert | None
    hold: ServedHold | None
    mute: ServedAction | None


class PatientAlerts(ServedAlertState):
    """The state now, and the patient's alerts, oldest first."""

    alerts: list[ServedAlert]


class HeldAlert(ServedHold):
    """A patient for whom the rule would alert, but for a hold."""

    patient: str
    authority: str | None
    location: str | None
    bed: str | None

    @classmethod
    def of(cls, admission: Admission, hold: Hold) -> Self:
        where = {"location": admission.location, "bed": admission.bed}
        return cls.model_validate(hold._asdict() | _patient_fields(admission.patient) | where)


class WardAlerts(Schema):
    """Alerts, newest first. `threshold` is null if the bundle raises no alerts."""

    mode: Mode
    threshold: float | None
    alerts: list[ServedAlert]
    truncated: bool
    held: list[HeldAlert]


class AlertEvent(Schema):
    """Something that happened to a patient's alerts, as the archive records it."""

    event: str
    at: ServedTime
    alert: ServedAlert | None = None
    action: ServedAction | None = None
    hold: ServedHold | None = None
    risk: float | None = None
    notification: str | None = None


class BurdenRow(Schema):
    """Alerts, and what was done about them, over some patient-days."""

    patient_days: float
    alerts: int
    alerts_per_100_patient_days: float | None
    repeats: int
    held: int
    escalated: int
    acknowledged: int
    snoozed: int
    dismissed: int
    muted: int
    dismiss_reasons: dict[str, int]


class UnitBurden(BurdenRow):
    """The alert burden of one unit."""

    location: str | None


class DailyBurden(BurdenRow):
    """The alert burden of one UTC day."""

    day: str


class Burden(Schema):
    """The alert burden in total, by unit and by day.

    `undelivered` counts the webhook messages that the receiver has yet to accept.
    """

    mode: Mode
    budget: float
    threshold: float | None
    days: int
    total: BurdenRow
    units: list[UnitBurden]
    daily: list[DailyBurden]
    undelivered: int
    oldest_undelivered_seconds: int | None


def _patient_fields(patient: Patient) -> dict[str, str | None]:
    return {"patient": patient.identifier, "authority": patient.authority or None}
