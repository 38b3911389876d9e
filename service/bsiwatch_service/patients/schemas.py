"""The JSON that routes take and give, for OpenAPI. Tests hold the real answers to these."""

from dataclasses import dataclass
from typing import Literal, NotRequired

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from bsiwatch.clinical.schema import Instant, SentEvent, Status
from bsiwatch.scoring.score import Score
from bsiwatch_service.ingest.service import Receipt, Rejection
from bsiwatch_service.settings import Mode


class Events(TypedDict):
    events: list[SentEvent]


class EventsToScore(Events):
    """One patient's events. `at` defaults to when the newest of them was known."""

    at: NotRequired[Instant | None]


@dataclass(slots=True)
class ServedScore(Score):
    __doc__ = f"""{Score.__doc__}
    `revision` counts the messages that have changed the patient, and is null where nothing is
    stored. `official` marks the score logged at the last instant of an hour.
    """

    mode: Mode
    revision: int | None
    official: bool


@dataclass(slots=True)
class Explanation(ServedScore):
    """A score, and whether its attributions are exact or are estimates."""

    method: Literal["exact_interventional_shap", "kernel_shap_on_request"]


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")


class EventsReceipt(_Answer):
    __doc__ = Receipt.__doc__

    accepted: int
    duplicates: int
    rejected: list[Rejection]
    journalled_only: list[int]
    scores: list[ServedScore]


class History(_Answer):
    """Oldest first. `truncated` says that older scores were left out by `limit`."""

    scores: list[ServedScore]
    truncated: bool


class ObservationInForce(_Answer):
    type: Literal["observation"]
    patient: str
    authority: str | None = None
    time: str
    variable: str
    value: float
    unit: str
    status: Status
    recorded_at: str | None = None
    id: str | None = None
    sender: str | None = None


class Observations(_Answer):
    observations: list[ObservationInForce]


@dataclass(slots=True)
class CensusEntry(ServedScore):
    """A score, and where its patient is."""

    admitted: str
    location: str | None
    bed: str | None


class Census(_Answer):
    """Those with no score come first, since they are not at low risk. Then highest risk first."""

    at: str | None
    patients: list[CensusEntry]


class Health(_Answer):
    status: Literal["ok"]
    model: str
    mode: Mode
    clock: Literal["wall", "events"]
