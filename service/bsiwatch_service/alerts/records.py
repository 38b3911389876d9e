"""What is kept of a patient's alerts. Instants are microseconds on the service's clock."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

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

ActionKind = Literal["acknowledge", "snooze", "dismiss", "mute", "unmute"]
# The most urgent first.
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


@dataclass(slots=True)
class Alert:
    """`at` is the last instant of the hour whose score raised it.

    `stay`, `location` and `bed` follow the patient while it stands. `drivers` are the variables
    that raised the risk most, with their attributions. At `wake_at` it escalates if it is open,
    and opens again if it is snoozed.
    """

    id: str
    patient: Patient
    stay: str
    location: str | None
    bed: str | None
    at: int
    risk: float
    threshold: float
    budget: float
    model: str
    outcome: str
    stand_in: bool
    mode: Mode
    repeat: bool
    input_fault: bool
    drivers: tuple[tuple[str, float], ...]
    lapses_at: int
    wake_at: int | None
    status: Literal[ActiveStatus, "ended"] = "open"
    escalated_at: int | None = None
    ended_at: int | None = None
    ending: Ending | None = None
    delivered_at: int | None = None
    actions: tuple[Action, ...] = ()
    unsent: tuple[Notification, ...] = ()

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


@dataclass(slots=True)
class PatientAlertRecord:
    """`watch` is of `stay`, or of whichever comes next if that is None. Alerts are oldest first."""

    format_version: Literal[1] = 1
    stay: str | None = None
    watch: RuleState = field(default_factory=RuleState)
    held: Hold | None = None
    mute: Action | None = None
    alerts: list[Alert] = field(default_factory=list)

    def standing(self) -> list[Alert]:
        """One at most, except after a merge of two patients who each had one."""
        return [each for each in self.alerts if each.status != "ended"]

    def pack(self) -> bytes:
        return _DOSSIER.dump_json(self)

    @classmethod
    def unpack(cls, packed: bytes | None) -> "PatientAlertRecord":
        return _DOSSIER.validate_json(packed) if packed else cls()


_DOSSIER = TypeAdapter(PatientAlertRecord)
