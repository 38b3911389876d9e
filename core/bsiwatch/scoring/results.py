"""Scores in compact form, and their conversion to the public fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.flags import Flag
from bsiwatch.clinical.times import format_time
from bsiwatch.scoring.eligibility import SCORED, STATUSES
from bsiwatch.windows.builder import DEMOGRAPHICS, Floats

NO_VALUE = 255


class Results(NamedTuple):
    """The scores of a batch of windows, as arrays with a row for each.

    `risk` and `attributions` are NaN where the verdict is not SCORED.
    """

    verdicts: NDArray[np.int8]
    risk: NDArray[np.float64]
    attributions: Floats
    data_ages: NDArray[np.uint8]
    latest_values: Floats


class Result(NamedTuple):
    """One score, small enough to log after every message. A `ModelMetadata` gives it meaning."""

    stay: str | None
    at: int
    icu_hour: int | None
    verdict: int
    risk: float | None
    attributions: bytes  # Each variable has one little-endian float32.
    data_ages: bytes  # Each variable has one byte, which is its age in hours or NO_VALUE.
    flags: Sequence[Flag] = ()


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    """What all of one bundle's scores have in common."""

    model: str
    outcome: str
    stand_in: bool
    base_logit: float | None
    variables: tuple[str, ...]
    reasons: tuple[str | None, ...]

    def to_dict(self, patient: Patient, result: Result) -> dict[str, Any]:
        """The fields of a `Score`."""
        explained = result.verdict == SCORED and self.base_logit is not None
        values = memoryview(result.attributions).cast("f").tolist()
        missing, data_ages = _freshness(self.variables, result.data_ages)
        return {
            "patient": patient.identifier,
            "authority": patient.authority or None,
            "stay": result.stay,
            "at": format_time(result.at),
            "icu_hour": result.icu_hour,
            "status": STATUSES[result.verdict],
            "reason": self.reasons[result.verdict],
            "risk": result.risk,
            "outcome": self.outcome,
            "stand_in": self.stand_in,
            "model": self.model,
            "base_logit": self.base_logit if explained else None,
            "attributions": dict(zip(self.variables, values, strict=True)) if explained else None,
            "missing": missing,
            "data_age_hours": data_ages,
            "flags": list(result.flags),
        }


def _freshness(variables: tuple[str, ...], ages: bytes) -> tuple[list[str], dict[str, int]]:
    measured = dict(zip(variables, ages, strict=True))
    missing = [name for name in variables if measured[name] == NO_VALUE] if NO_VALUE in ages else []
    for name in (*missing, *DEMOGRAPHICS):
        measured.pop(name, None)
    return missing, measured
