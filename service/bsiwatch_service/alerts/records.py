"""What is kept of a patient's alerts. Instants are microseconds on the service's clock."""

from dataclasses import dataclass
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field

from bsiwatch.clinical.events import Patient
from bsiwatch.scoring.alerts import RuleState
from bsiwatch.scoring.holds import Hold
from bsiwatch_service.errors import Unprocessable
from bsiwatch_service.settings import Mode

MAX_SNOOZE_HOURS = 8
MAX_NOTE_LENGTH = 500
DISMISS_REASONS = {
    "already_treated": "Already on treatment for an infection",
    "other_cause": "Another cause explains the findings",
    "assessed": "Assessed: infection is not suspected",
    "wrong_data": "The data is wrong",
    "other": "Another reason",
}
MUTE_REASONS = {"comfort_care": "Comfort care", "other": "Another reason"}

Time = TypeVar("Time")
ActionKind = Literal["acknowledge", "snooze", "dismiss", "mute", "unmute"]
# The most urgent status comes first.
ActiveStatus = Literal["escalated", "open", "snoozed", "acknowledged", "dismissed"]
Ending = Literal["discharged", "lapsed", "replaced", "muted", "went_live"]
NotificationKind = Literal["raised", "escalated", "reopened"]


@dataclass(frozen=True, slots=True)
class ActionRequest:
    """What a clinician asks for. Making one that cannot be granted raises `Unprocessable`."""

    kind: ActionKind
    by: str
    reason: str | None = None
    note: str | None = None
    hours: float | None = None

    def __post_init__(self) -> None:
        reasons = {"dismiss": DISMISS_REASONS, "mute": MUTE_REASONS}.get(self.kind)
        if reasons and self.reason not in reasons:
            raise Unprocessable(f"give a reason to {self.kind}: one of {', '.join(reasons)}")
        if not reasons and self.reason is not None:
            raise Unprocessable(f"to {self.kind} takes a note, but no reason")
        if self.reason == "other" and not (self.note or "").strip():
            raise Unprocessable("say in the note what the other reason is")
        if len(self.note or "") > MAX_NOTE_LENGTH:
            raise Unprocessable(f"the note is too long: the limit is {MAX_NOTE_LENGTH} characters")
        if self.kind == "snooze" and not 0.25 <= (self.hours or 0) <= MAX_SNOOZE_HOURS:
            raise Unprocessable(f"give the hours to snooze for: 0.25 to {MAX_SNOOZE_HOURS}")


class Action(NamedTuple):
    """What a clinician did about an alert or a stay. `until` is when a snooze ends."""

    kind: ActionKind
    by: str
    at: int
    reason: str | None = None
    note: str | None = None
    until: int | None = None


class Notification(NamedTuple):
    """A webhook message that the receiver has not yet accepted."""

    id: str
    kind: NotificationKind
    at: int


class AlertFields(BaseModel, Generic[Time]):
    """The fields of an alert that are both stored and served.

    `at` and `risk` are of the official score that raised it. `stay`, `location` and `bed` follow
    the patient while it stands. `repeat` says that the risk has stayed high since the last alert,
    and `input_fault` that the unit had a feed or drift alarm.
    """

    id: str
    stay: str
    location: str | None
    bed: str | None
    at: Time
    risk: float
    threshold: float
    budget: float
    model: str
    outcome: str
    stand_in: bool
    mode: Mode
    repeat: bool
    input_fault: bool
    status: Literal[ActiveStatus, "ended"] = "open"
    lapses_at: Time
    escalated_at: Time | None = None
    ended_at: Time | None = None
    ending: Ending | None = None
    delivered_at: Time | None = None


class Alert(AlertFields[int]):
    """An alert as it is stored.

    `drivers` are the variables that raised the risk most, with their attributions. At `wake_at` it
    escalates if it is open, and opens again if it is snoozed.
    """

    patient: Patient
    drivers: tuple[tuple[str, float], ...]
    wake_at: int | None
    actions: tuple[Action, ...] = ()
    pending_notifications: Annotated[tuple[Notification, ...], Field(alias="unsent")] = ()

    @property
    def snoozed_until(self) -> int | None:
        return self.wake_at if self.status == "snoozed" else None


class AlertState(NamedTuple):
    """A patient's alerts in brief. "none" does not mean that the risk is low.

    "held" is when the rule would alert but for `hold`, which can also be set under other statuses.
    """

    status: Literal[ActiveStatus, "none", "held", "muted"]
    alert: Alert | None = None
    hold: Hold | None = None
    mute: Action | None = None


class PatientAlertRecord(BaseModel):
    """All that is stored of one patient's alerts, which are listed oldest first."""

    format_version: Literal[1] = 1
    rule_state: Annotated[RuleState, Field(alias="watch")] = RuleState()
    held: Hold | None = None
    mute: Action | None = None
    alerts: list[Alert] = []

    def active_alerts(self) -> list[Alert]:
        """Return the alerts that have not ended.

        There is at most one, except after a merge of two patients who each had one.
        """
        return [alert for alert in self.alerts if alert.status != "ended"]

    def pack(self) -> bytes:
        return self.model_dump_json(by_alias=True).encode()

    @classmethod
    def unpack(cls, packed: bytes | None) -> "PatientAlertRecord":
        return cls.model_validate_json(packed) if packed else cls()
