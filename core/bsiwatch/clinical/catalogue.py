"""The variables that can be observed, with their units, plausibility limits and normal ranges."""

import math
import re
import tomllib
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib import resources
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, StrictFloat, model_validator

from bsiwatch.clinical.units import parse_unit
from bsiwatch.errors import EventError

# Values are held as whole millionths of the catalogue unit, so that sums do not depend on order.
MILLION = 1_000_000
CODES = 2**16
# A value of each kind stays current for this many further clock hours, unless a newer one comes.
RECENT_HOURS = {"vital": 12, "support": 24, "lab": 48}
# A variable cannot take these names, because its attribution is a column in the table of scores.
_RESERVED = {"age", "sex", "ignore", "patient", "stay", "at", "icu_hour", "status", "risk", "model"}

Side = Literal["low", "high"]
Values = TypeVar("Values", float, NDArray[np.float64])


@dataclass(frozen=True, slots=True)
class Conversion:
    """A linear conversion from a sender's unit to the catalogue unit."""

    multiply: float = 1.0
    subtract: float = 0.0
    divide: float = 1.0

    def apply(self, value: Values) -> Values:
        return (value - self.subtract) * self.multiply / self.divide


@dataclass(frozen=True, slots=True)
class Variable:
    """One measured quantity. The comment at the top of catalogue.toml explains each field.

    A value is critical if it is under `critical[0]`, or is `critical[1]` or more.
    """

    name: str
    label: str
    kind: Literal["vital", "support", "lab"]
    unit: str
    low: float
    high: float
    zero: bool
    units: tuple[str, ...]
    conversions: Mapping[str, Conversion]
    normal: tuple[float, float] | None
    bad: tuple[Side, ...]
    survivable: tuple[float, float]
    assumed_rise: float
    critical: tuple[float, float]

    def side_of(self, value: float) -> Side | None:
        """The side of the normal range on which a value lies, or None if it is normal."""
        low, high = self.normal or (-math.inf, math.inf)
        # Rounding removes the error of a value that was stored in single precision.
        return "low" if round(value, 4) < low else "high" if round(value, 4) > high else None

    def severity(self, value: float) -> float:
        """How far a value is from the normal range (0) to the end of the survivable one (1)."""
        if self.normal is None or (side := self.side_of(value)) is None:
            return 0
        edge, end = (limits[side == "high"] for limits in (self.normal, self.survivable))
        return min(1, (value - edge) / (end - edge))

    @property
    def unitless(self) -> bool:
        return self.unit in ("1", "[pH]")

    def find_conversion(self, unit: str) -> Conversion | None:
        """The conversion from a unit, however it is spelt. None if it is not this variable's."""
        if conversion := self.conversions.get(unit):
            return conversion
        if (nearest := _nearest_unit(unit[:200], self.units)) is None:
            return None
        listed, ratio = nearest
        conversion = self.conversions[listed]
        if ratio == 1:
            return conversion
        return replace(
            conversion, multiply=conversion.multiply * ratio, subtract=conversion.subtract / ratio
        )

    def conversion(self, unit: str) -> Conversion:
        if conversion := self.find_conversion(unit):
            return conversion
        code = f"unknown unit {unit[:20]!r} for {self.name}"
        raise EventError(f"{code}: use {', '.join(self.units)}", code)

    def is_plausible(self, value: float) -> bool:
        """Whether a value in the catalogue unit can be right."""
        return self.low <= value <= self.high or (self.zero and value == 0)

    def millionths(self, value: float, unit: str) -> int:
        """The value in millionths of the catalogue unit. Raises if it cannot be right."""
        converted = value if unit == self.unit else self.conversion(unit).apply(value)
        if not self.is_plausible(converted):
            raise EventError(
                f"{self.name} of {value:g} {unit} is outside the plausible range "
                f"{self.low:g} to {self.high:g} {self.unit}: check the value and its unit",
                self.implausible_code(),
            )
        return round(converted * MILLION)

    def implausible_code(self) -> str:
        return f"{self.name} is outside its plausible range: check the value and its unit"

    def column_millionths(self, values: NDArray[np.float64], unit: str) -> NDArray[np.float64]:
        """`millionths` for a whole column, with NaN for each value that it would refuse."""
        converted = self.conversion(unit).apply(values)
        plausible = (self.low <= converted) & (converted <= self.high)
        plausible |= self.zero & (converted == 0)
        return np.where(plausible, np.rint(converted * MILLION), np.nan)


@lru_cache(maxsize=1024)
def _nearest_unit(written: str, listed: tuple[str, ...]) -> tuple[str, float] | None:
    """The listed unit of which `written` is a spelling, or else a multiple, and that multiple."""
    if (unit := parse_unit(written)) is None:
        return None
    alike = {
        text: other
        for text in listed
        if (other := parse_unit(text)) and (other.kind, other.per) == (unit.kind, unit.per)
    }
    counted = {other.counts for other in alike.values()} - {""}
    if not alike or (unit.counts and counted and unit.counts not in counted):
        return None
    nearest = min(alike, key=lambda text: alike[text].size != unit.size)
    return nearest, float(unit.size / alike[nearest].size)


@cache
def variable_code(name: str) -> int:
    """The number that stands for a variable in arrays and in Redis, whatever the catalogue."""
    return zlib.crc32(name.encode()) % CODES


class Catalogue:
    """The variables of one site. `unavailable` names those that it never sends."""

    def __init__(self, variables: Iterable[Variable], unavailable: Collection[str] = ()) -> None:
        self._variables = {variable.name: variable for variable in variables}
        self.unavailable = frozenset(self[name].name for name in unavailable)

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._variables.values())

    def __contains__(self, name: str) -> bool:
        return name in self._variables

    def __getitem__(self, name: str) -> Variable:
        try:
            return self._variables[name]
        except KeyError:
            code = f"unknown variable {name[:100]!r}"
            raise EventError(f"{code}: it is not in the catalogue", code) from None


class NewVariable(BaseModel):
    """A variable that a site adds. `units` gives the factor of each other unit."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    label: str
    kind: Literal["vital", "support", "lab"]
    unit: str
    low: Annotated[float, Field(ge=-1e6)]
    high: Annotated[float, Field(le=1e6)]
    units: dict[str, float] = {}
    normal: tuple[float, float] | None = None
    bad: tuple[Side, ...] = ()
    survivable: tuple[float, float] | None = None
    assumed_rise: Annotated[StrictFloat, Field(ge=0, le=2)] = 0

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.assumed_rise and not self.bad:
            raise ValueError("assumed_rise needs bad, the sides on which the risk rises")
        if self.normal is None:
            if self.bad or self.survivable:
                raise ValueError("bad and survivable need normal, the normal range")
            return self
        lowest, highest = self.survivable or (self.low, self.high)
        if not self.low <= lowest <= self.normal[0] <= self.normal[1] <= highest <= self.high:
            raise ValueError("normal must lie within survivable, and that within low and high")
        beyond = {"low": self.normal[0] - lowest, "high": highest - self.normal[1]}
        for side in self.bad:
            if not beyond[side]:
                raise ValueError(f"bad has {side}, but no value lies on that side of normal")
        return self


class CriticalLimits(BaseModel):
    """A site's own limits for flagging one variable, in its catalogue unit.

    A limit that is left out keeps its default, and `false` turns it off.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    under: StrictFloat | Literal[False] | None = None
    start: Annotated[StrictFloat | Literal[False] | None, Field(alias="from")] = None


def load_catalogue(
    added: Mapping[str, NewVariable] | None = None,
    limits: Mapping[str, CriticalLimits] | None = None,
    unavailable: Collection[str] = (),
) -> Catalogue:
    """The shipped catalogue, with a site's added and unavailable variables and critical limits."""
    data = tomllib.loads(resources.files(__package__).joinpath("catalogue.toml").read_text("utf-8"))
    entries = data["variables"]
    for name, definition in (added or {}).items():
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,40}", name) or name in _RESERVED:
            raise EventError(f"a variable cannot be called {name!r}: use another lower-case name")
        if variable_code(name) in map(variable_code, entries):
            raise EventError(f"the name {name!r}, or its code, is taken: use another")
        entries[name] = definition.model_dump() | {
            "units": {**definition.units, definition.unit: 1}
        }
    for name, site_limits in (limits or {}).items():
        if name not in entries:
            raise EventError(f"flags has the unknown variable {name!r}")
        changed = site_limits.model_dump(by_alias=True, exclude_none=True)
        entries[name]["critical"] = entries[name].get("critical", {}) | changed
    variables = (_build_variable(name, entry) for name, entry in entries.items())
    return Catalogue(variables, unavailable)


def _build_variable(name: str, entry: dict[str, Any]) -> Variable:
    conversions = {
        unit: Conversion(**factor) if isinstance(factor, dict) else Conversion(factor)
        for unit, factor in entry["units"].items()
    }
    return Variable(
        name=name,
        label=entry["label"],
        kind=entry["kind"],
        unit=entry["unit"],
        low=entry["low"],
        high=entry["high"],
        zero=entry.get("zero", False),
        units=tuple(entry["units"]),
        conversions=conversions,
        normal=tuple(entry["normal"]) if entry.get("normal") else None,
        bad=tuple(entry.get("bad", ())),
        survivable=tuple(entry.get("survivable") or (entry["low"], entry["high"])),
        assumed_rise=entry.get("assumed_rise", 0),
        critical=_critical_limits(name, entry),
    )


def _critical_limits(name: str, entry: dict[str, Any]) -> tuple[float, float]:
    limits = {key: limit for key, limit in entry.get("critical", {}).items() if limit is not False}
    for key, limit in limits.items():
        if not entry["low"] <= limit <= entry["high"]:
            raise EventError(
                f"flags.{name}.{key} is {limit:g}, outside the plausible range {entry['low']:g} to "
                f"{entry['high']:g}: give it in {entry['unit']}"
            )
    under = limits.get("under", -math.inf)
    start = limits.get("from", math.inf)
    if under >= start:
        raise EventError(f"flags.{name} would flag every value: under must be less than from")
    return under, start
