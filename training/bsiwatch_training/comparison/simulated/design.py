"""A study's file: which settings to simulate, and how to evaluate the methods in each."""

import itertools
import math
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from bsiwatch.clinical.events import describe
from bsiwatch.formats.delimited import read_text
from bsiwatch_training.comparison.simulated.estimators import Estimator
from bsiwatch_training.comparison.simulated.generator import Distribution, Setting
from bsiwatch_training.errors import TrainingError

MAX_DATA_SETS = 1_000_000
Tuning = Literal["nested", "same-data", "none"]
Level = TypeVar("Level")
Levels = Annotated[
    list[Level],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda levels: list(dict.fromkeys(levels))),
]
_DEFAULTS: dict[str, Any] = Setting._field_defaults


class Part(BaseModel):
    """One factorial design of a study. Every combination of its factors' levels is one setting."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True)

    name: Annotated[str, Field(max_length=200)] = "Study"
    subjects: Levels[Annotated[int, Field(ge=10, le=2000, multiple_of=2)]]
    features: Levels[Annotated[int, Field(ge=1, le=2000)]]
    biological_sd: Levels[Annotated[float, Field(ge=0.1, le=100)]] = [_DEFAULTS["biological_sd"]]
    experimental_sd: Levels[Annotated[float, Field(ge=0, le=100)]] = [_DEFAULTS["experimental_sd"]]
    replicates: Levels[Annotated[int, Field(ge=1, le=1000)]] = [_DEFAULTS["replicates"]]
    fold_change: Levels[Annotated[float, Field(ge=1, le=100)]] = [_DEFAULTS["fold_change"]]
    correlation: Levels[Annotated[float, Field(ge=0, le=0.8)] | Literal["random"]] = ["random"]
    distribution: Levels[Distribution] = ["normal"]
    methods: Levels[Literal["lda", "plain_lda", "svm", "forest", "knn"]] = Field(
        ["lda", "svm", "forest", "knn"]
    )
    estimators: Levels[Estimator] = ["leave-one-out"]
    tuning: Levels[Tuning] = ["nested"]
    replications: Annotated[int, Field(ge=2)] = 50

    def levels(self) -> dict[str, list[Any]]:
        return {factor: getattr(self, factor) for factor in Setting._fields}

    def settings(self) -> list[Setting]:
        return [Setting(*levels) for levels in itertools.product(*self.levels().values())]


class Design(BaseModel):
    """A whole study: its parts, and the options that they share."""

    model_config = Part.model_config

    seed: Annotated[int, Field(ge=0)] = 0
    trees: Annotated[int, Field(ge=10, le=5000)] = 500
    bootstraps: Annotated[int, Field(ge=2, le=1000)] = 50
    parts: Annotated[list[Part], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_size(self) -> "Design":
        total = sum(
            part.replications * math.prod(map(len, part.levels().values())) for part in self.parts
        )
        if total > MAX_DATA_SETS:
            raise ValueError(f"it asks for {total:,} data sets; the most is {MAX_DATA_SETS:,}")
        return self


def read_design(path: Path) -> Design:
    """Read a study's TOML file.

    Its top-level keys are defaults for each of its `[[parts]]`. With none, they are its only part.
    """
    try:
        fields = tomllib.loads(read_text(path))
        options = {name: fields.pop(name) for name in Design.model_fields if name in fields}
        parts = options.pop("parts", None)
        if parts is None:
            parts = [Part.model_validate(fields)]
        elif isinstance(parts, list):
            parts = [fields | part if isinstance(part, dict) else part for part in parts]
        return Design.model_validate({**options, "parts": parts})
    except ValidationError as error:
        raise TrainingError(f"the study {path}: {describe(error)}") from None
    except tomllib.TOMLDecodeError as error:
        raise TrainingError(f"the study {path} is not TOML: {error}") from None
