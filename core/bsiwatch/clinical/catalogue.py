"""The variables that can be observed, with their units and plausibility limits."""

import re
import tomllib
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from bsiwatch.errors import EventError

# Values are held as whole millionths of the catalogue unit, so that sums do not depend on order.
MILLION = 1_000_000
CODES = 2**16
# Attributions stand beside these in a table of scores.
_RESERVED = {"age", "sex", "ignore", "patient", "stay", "at", "icu_hour", "status", "risk", "model"}

Values = TypeVar("Values", float, NDArray[np.float64])


@dataclass(frozen=True, slots=True)
class Conversion:
    multiply: float = 1.0
    subtract: float = 0.0
    divide: float = 1.0

    def apply(self, value: Values) -> Values:
        return (value - self.subtract) * self.multiply / self.divide


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    label: str
    kind: Literal["vital", "support", "lab"]
    unit: str
    low: float
    high: float
    units: tuple[str, ...]
    conversions: Mapping[str, Conversion]

    def conversion(self, unit: str) -> Conversion:
        try:
            return self.conversions[unit]
        except KeyError:
            raise EventError(
                f"unknown unit {unit!r} for {self.name}: use {', '.join(self.units)}"
            ) from None

    def millionths(self, value: float, unit: str) -> int:
        """The value in millionths of the catalogue unit. Raises if it cannot be right."""
        converted = value if unit == self.unit else self.conversion(unit).apply(value)
        if not self.low <= converted <= self.high:
            raise EventError(
                f"{self.name} of {value:g} {unit} is outside the plausible range "
                f"{self.low:g} to {self.high:g} {self.unit}: check the value and its unit"
            )
        return round(converted * MILLION)

    def column_millionths(self, values: NDArray[np.float64], unit: str) -> NDArray[np.float64]:
        """`millionths` for a whole column, with NaN for each value that it would refuse."""
        converted = self.conversion(unit).apply(values)
        plausible = (self.low <= converted) & (converted <= self.high)
        return np.where(plausible, np.rint(converted * MILLION), np.nan)


@cache
def variable_code(name: str) -> int:
    """The number that stands for a variable in arrays and in Redis, whatever the catalogue."""
    return zlib.crc32(name.encode()) % CODES


class Catalogue:
    def __init__(self, variables: Iterable[Variable]) -> None:
        self._variables = {variable.name: variable for variable in variables}

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._variables.values())

    def __contains__(self, name: str) -> bool:
        return name in self._variables

    def __getitem__(self, name: str) -> Variable:
        try:
            return self._variables[name]
        except KeyError:
            raise EventError(f"unknown variable {name!r}: it is not in the catalogue") from None


class NewVariable(BaseModel):
    """A variable that a site adds. `units` gives the factor of each other unit."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    label: str
    kind: Literal["vital", "support", "lab"]
    unit: str
    low: Annotated[float, Field(ge=-1e6)]
    high: Annotated[float, Field(le=1e6)]
    units: dict[str, float] = {}


def load_catalogue(added: Mapping[str, NewVariable] | None = None) -> Catalogue:
    data = tomllib.loads(resources.files(__package__).joinpath("catalogue.toml").read_text("utf-8"))
    entries = data["variables"]
    for name, new in (added or {}).items():
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,40}", name) or name in _RESERVED:
            raise EventError(f"a variable cannot be called {name!r}: use another lower-case name")
        if variable_code(name) in map(variable_code, entries):
            raise EventError(f"the name {name!r}, or its code, is taken: use another")
        entries[name] = new.model_dump() | {"units": {**new.units, new.unit: 1}}
    return Catalogue(_variable(name, entry, data["spellings"]) for name, entry in entries.items())


def _variable(name: str, entry: dict[str, Any], spellings: dict[str, list[str]]) -> Variable:
    conversions = {
        spelling: Conversion(**factor) if isinstance(factor, dict) else Conversion(factor)
        for unit, factor in entry["units"].items()
        for spelling in (unit, *spellings.get(unit, ()))
    }
    fields = {**entry, "units": tuple(entry["units"])}
    return Variable(name=name, conversions=conversions, **fields)
