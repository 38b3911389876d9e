"""A bundle's manifest: everything about a model but its graph and weights."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.formats.source import is_simulated
from bsiwatch.windows.builder import MAX_CARRY_HOURS, WindowBuilder

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Input(_StrictModel):
    """A measured variable. Its last value stands in for at most `carry_hours` further hours."""

    name: str
    unit: str
    carry_hours: Annotated[int, Field(ge=0, le=MAX_CARRY_HOURS)]


class Population(_StrictModel):
    """The patients whom a model may score.

    `after_icu_hours` counts unbroken ICU care, across transfers.
    """

    description: str
    min_age: int = 18
    after_icu_hours: int = 0


class Sufficiency(_StrictModel):
    """The minimum of recent data that a model needs.

    A score needs `at_least` of these variables to be measured in the last `within_hours`.
    """

    variables: list[str]
    at_least: int
    within_hours: int


class Preparation(_StrictModel):
    """How the graph scales its inputs. The constants are also part of the graph."""

    kind: str
    constants: dict[str, list[float]]


class Calibration(_StrictModel):
    """A linear correction of the graph's logit.

    logit(risk) = slope * the graph's logit + intercept.
    """

    slope: float = 1.0
    intercept: float = 0.0


class Threshold(_StrictModel):
    """One row of a bundle's table of thresholds.

    `risk` is reached by the share `flagged` of the training windows. The rate is how often the
    alert rule fired at it on the training stays. Only the `hourly` question has that rate.
    """

    flagged: float
    risk: float
    alerts_per_100_patient_days: float | None = None


class Provenance(_StrictModel):
    """The data and settings that a model was trained with."""

    source: str
    credit: str
    simulated: bool
    seed: int
    patients: int
    positive_patients: int
    cutoff: str | None
    settings: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        return fields | {"simulated": is_simulated(fields)} if isinstance(fields, dict) else fields


class Histogram(_StrictModel):
    """A quantity's distribution, with each patient weighing the same.

    A bin runs up to and including its edge, and the last has none. `means` has each bin's mean,
    or an edge of it where too few patients are in it for their mean to be given.
    """

    patients: int
    edges: list[float]
    shares: list[float]
    means: list[float]


class DriftReference(_StrictModel):
    """Histograms of a model's reference data. A quantity that too few patients had is left out.

    `values` are in catalogue units, and `measurement_rate` in hours with a new result per day.
    """

    scores: Histogram | None
    values: dict[str, Histogram]
    measurement_rate: dict[str, Histogram]
    attributions: dict[str, Histogram]


class Constraints(_StrictModel):
    """The constraints on a network's logit that were enforced in training.

    `assumed_rises` has the least that each of some variables adds between its normal range and the
    end of its survivable one. A normal result moves it by at most `ordering_limit`.
    """

    assumed_rises: dict[str, float]
    ordering_limit: float


class ModelFacts(_StrictModel):
    """What training knows of a model. A checkpoint carries this, and export completes it.

    `unavailable` lists the variables that the source of its calibration never had.
    """

    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    outcome: str
    question: Literal["hourly", "culture"]
    lead_hours: int | None = None
    cultures: CultureRule = CultureRule()
    stand_in: bool
    population: Population
    variables: Annotated[list[Input], Field(min_length=1)]
    sufficiency: Sufficiency
    recipe: Literal["default", "paper"]
    preparation: Preparation
    attribution_method: Literal["exact_interventional_shap", "kernel_shap_on_request"]
    calibration: Calibration
    thresholds: list[Threshold] = []
    base_rate: float
    training: Provenance
    drift_reference: DriftReference | None = None
    constraints: Constraints | None = None
    unavailable: list[str] = []

    def window_builder(self, unavailable: Collection[str] = ()) -> WindowBuilder:
        """The builder of this model's windows. `unavailable` adds to the bundle's own list."""
        carry_hours = {variable.name: variable.carry_hours for variable in self.variables}
        return WindowBuilder(carry_hours, {*self.unavailable, *unavailable})


class GraphFacts(NamedTuple):
    """What export knows of a graph. A manifest holds each field, with `graph_` before its name."""

    base_logit: float | None
    averages_unknown: bool


class Manifest(ModelFacts):
    """A sealed bundle's facts.

    A graph of format version 1 cannot average a variable out, and reads it as not ordered.
    """

    format_version: int
    graph_base_logit: float | None
    graph_averages_unknown: bool = False
    files: dict[str, str]
    checksum: str

    @property
    def graph(self) -> GraphFacts:
        return GraphFacts(self.graph_base_logit, self.graph_averages_unknown)
