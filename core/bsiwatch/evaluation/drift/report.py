"""The drift report's schema. None of it is about any one patient."""

from typing import Literal

from pydantic import BaseModel

DriftAlarmKind = Literal[
    "values", "measurement_rate", "vanished", "scores", "attributions", "insufficient_data"
]
# An alarm's kind and its variable, which is empty if the alarm is about the whole unit.
AlarmKey = tuple[DriftAlarmKind, str]
FEED_KINDS: tuple[DriftAlarmKind, ...] = ("vanished", "insufficient_data")
# A comparison takes the first of these states that any of its findings has.
DriftState = Literal["drift", "ok", "too_few_patients", "no_reference"]


class Finding(BaseModel):
    """One quantity compared with its reference.

    The figures are null unless both have enough patients. `wasserstein` and the means are in the
    quantity's own unit.
    """

    state: DriftState
    patients: int
    psi: float | None = None
    wasserstein: float | None = None
    mean: float | None = None
    reference_mean: float | None = None


class VariableDrift(BaseModel):
    """One variable's findings.

    Values are in catalogue units, rates in hours with a new result per patient-day, and
    attributions in log-odds.
    """

    values: Finding
    measurement_rate: Finding
    attributions: Finding


class Comparison(BaseModel):
    """A unit compared with one reference. It has drifted if any of its findings has."""

    state: DriftState
    scores: Finding
    variables: dict[str, VariableDrift]


class UnitDrift(BaseModel):
    """One unit's comparisons with the site baseline and with the training data.

    `unit` is a location, and is empty for stays with none. A missing reference is null.
    """

    unit: str
    patients: int
    baseline: Comparison | None
    training: Comparison | None


class Alarm(BaseModel):
    """An active drift alarm.

    Unit, variable and kind stay the same while a fault lasts, and no two alarms share them.
    `variable` is null for scores, attributions and insufficient data.
    """

    unit: str
    variable: str | None
    kind: DriftAlarmKind
    message: str


class BaselineSummary(BaseModel):
    """A summary of a site baseline.

    `first_hour` and `last_hour` are the ends of those hours, and `patients` is by unit.
    """

    model: str
    first_hour: str
    last_hour: str
    patients: dict[str, int]


class DriftReport(BaseModel):
    """One hour's assessment of drift in every unit.

    The findings cover the `window_hours` up to `at`. Training data never raises an alarm.
    """

    model: str
    at: str
    window_hours: int
    baseline: BaselineSummary | None
    units: list[UnitDrift]
    alarms: list[Alarm]
