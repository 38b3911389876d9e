"""The JSON of the alert and CDS Hooks routes. Tests hold the real answers to these."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bsiwatch.clinical.schema import Name
from bsiwatch.scoring.holds import HoldReason
from bsiwatch_service.alerts.records import (
    DISMISS_REASONS,
    MAX_SNOOZE_HOURS,
    MUTE_REASONS,
    ActionKind,
    ActiveStatus,
    Ending,
)
from bsiwatch_service.settings import Mode

MAX_FEEDBACK = 100


class _Exact(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Noted(_Exact):
    note: str | None = None


class Snoozing(Noted):
    hours: Annotated[float, Field(strict=True, description=f"0.25 to {MAX_SNOOZE_HOURS}")]


class Dismissing(Noted):
    reason: Annotated[str, Field(json_schema_extra={"enum": [*DISMISS_REASONS]})]


class Muting(Noted):
    reason: Annotated[str, Field(json_schema_extra={"enum": [*MUTE_REASONS]})]


class ServedAction(_Exact):
    kind: ActionKind
    by: str
    at: str
    reason: str | None
    note: str | None
    until: str | None


class ServedHold(_Exact):
    reason: HoldReason
    until: str


class ServedAlert(_Exact):
    """`at` and `risk` are of the official score that raised it. `mode: shadow` was never sent.

    `drivers` has the largest positive attributions. `repeat` says that the risk has stayed high
    since the last alert, and `input_fault` that the unit had a feed or drift alarm.
    """

    id: str
    patient: str
    authority: str | None
    stay: str
    location: str | None
    bed: str | None
    at: str
    risk: float
    threshold: float
    budget: float
    model: str
    outcome: str
    stand_in: bool
    mode: Mode
    repeat: bool
    input_fault: bool
    drivers: dict[str, float]
    status: Literal[ActiveStatus, "ended"]
    lapses_at: str
    escalated_at: str | None
    snoozed_until: str | None
    ended_at: str | None
    ending: Ending | None
    delivered_at: str | None
    actions: list[ServedAction]


class ServedAlertState(_Exact):
    """`status: none` is not a low risk. `held` is when the rule would alert but for `hold`."""

    status: Literal[ActiveStatus, "none", "held", "muted"]
    alert: ServedAlert | None
    hold: ServedHold | None
    mute: ServedAction | None


class PatientAlerts(ServedAlertState):
    """The state now, and the patient's alerts, oldest first."""

    alerts: list[ServedAlert]


class HeldAlert(ServedHold):
    patient: str
    authority: str | None
    location: str | None
    bed: str | None


class WardAlerts(_Exact):
    """Newest first. `threshold` is null if the bundle raises no alerts."""

    mode: Mode
    threshold: float | None
    alerts: list[ServedAlert]
    truncated: bool
    held: list[HeldAlert]


class BurdenRow(_Exact):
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
    location: str | None


class DailyBurden(BurdenRow):
    day: str


class Burden(_Exact):
    """`undelivered` counts the webhook messages that the receiver has yet to accept."""

    mode: Mode
    budget: float
    threshold: float | None
    days: int
    total: BurdenRow
    units: list[UnitBurden]
    daily: list[DailyBurden]
    undelivered: int
    oldest_undelivered_seconds: int | None


class HookContext(BaseModel):
    patientId: Name


class HookCall(BaseModel):
    """Every other field is ignored, `fhirServer` and `prefetch` among them."""

    hook: Literal["patient-view"]
    hookInstance: Name
    context: HookContext


class Coding(BaseModel):
    code: Name
    system: str | None = None


class OverrideReason(BaseModel):
    reason: Coding | None = None
    userComment: str | None = None


class AcceptedSuggestion(BaseModel):
    id: Name


class CardFeedback(BaseModel):
    card: Name
    outcome: Literal["accepted", "overridden"]
    outcomeTimestamp: Name
    acceptedSuggestions: list[AcceptedSuggestion] = []
    overrideReason: OverrideReason | None = None

    @model_validator(mode="after")
    def _names_what_was_accepted(self) -> "CardFeedback":
        if self.outcome == "accepted" and not self.acceptedSuggestions:
            raise ValueError("an accepted card needs its acceptedSuggestions")
        return self


class Feedback(BaseModel):
    feedback: Annotated[list[CardFeedback], Field(max_length=MAX_FEEDBACK)]
