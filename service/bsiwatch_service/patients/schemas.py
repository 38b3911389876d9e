"""The JSON that routes take and give, for OpenAPI. Tests hold the real answers to these."""

from dataclasses import dataclass
from typing import Literal

from bsiwatch.clinical.schema import Status
from bsiwatch.scoring.score import Score
from bsiwatch_service.http.responses import Schema
from bsiwatch_service.settings import Mode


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


class History(Schema):
    """Logged scores, oldest first. `truncated` says that older ones were left out by `limit`."""

    scores: list[ServedScore]
    truncated: bool


class ObservationInForce(Schema):
    """The version of an observation that counts now, in the catalogue's unit."""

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


class Observations(Schema):
    """A patient's observations in force, oldest first."""

    observations: list[ObservationInForce]


@dataclass(slots=True)
class CensusEntry(ServedScore):
    """A score, and where its patient is.

    `start_assumed` says that it is not known when their ICU care began, so that `admitted` and
    `icu_hour` are only estimates.
    """

    admitted: str
    start_assumed: bool
    location: str | None
    bed: str | None


class Census(Schema):
    """Every open stay.

    Those with no score come first, since they are not at low risk, and then the highest risks.
    """

    at: str | None
    patients: list[CensusEntry]
