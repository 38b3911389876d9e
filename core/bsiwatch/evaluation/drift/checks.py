"""The checks that can raise an alarm. Each reduces a patient's hours in a window to one number."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from bsiwatch.evaluation.drift.report import FEED_KINDS, Kind
from bsiwatch.evaluation.drift.statistics import Numbers
from bsiwatch.evaluation.drift.units import Presences, UnitHours
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.eligibility import SCORED, TOO_LITTLE_DATA
from bsiwatch.windows.builder import Integers

# What a feed check finds for a patient: only results outside the usual range, nothing, or what it
# should. The first is rare enough in a sound feed to count for more than the second.
OUTLYING, ABSENT, PRESENT = FEED_SCORES = (-1.0, 0.0, 1.0)
FEED_EDGES = [-0.25, 0.5]
# Fever is the first sign of infection, and half a degree, which a thermometer can be wrong by,
# matters. So temperature's values get about half of all the false pages to themselves.
_TEMPERATURE_ALLOWANCE = 0.8


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ExpectedRanges(Stored):
    """Each variable's usual range, and the others that hardly ever come without it."""

    ranges: dict[str, tuple[float, float]]
    companions: dict[str, list[str]]


class Check(NamedTuple):
    """Looks at the last `window_hours`, once in `every_hours`, at patients there `fewest_hours`.

    An alarm needs evidence of `z`, and a change beyond the baseline's own ups and downs: for a
    feed check, at most `margin` times a poor day's share of patients; for the others, `margin`
    times as far from the middle as an unusual day. A check of `newcomers` takes only patients who
    came during the window, and had a result of one of the variable's companions.
    """

    kind: Kind
    window_hours: int
    every_hours: int
    fewest_hours: int
    z: float
    margin: float
    newcomers: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.window_hours}" + "/newcomers" * self.newcomers

    @property
    def fewest_patients(self) -> int:
        return 3 if self.newcomers else 5

    @property
    def of_feed(self) -> bool:
        return self.kind in FEED_KINDS

    @property
    def slots(self) -> int:
        """A window shorter than a day is compared with the same time of day."""
        return 24 if self.window_hours < 24 else 1

    def needed_z(self, names: list[str]) -> Numbers:
        favoured = (np.array(names) == "temperature") & (self.kind == "values")
        return np.asarray(self.z - _TEMPERATURE_ALLOWANCE * favoured)

    def looks(self, first_hour: int, last_hour: int) -> Integers:
        """The hours to look at. They are fixed on the clock, so every caller sees the same."""
        return np.arange(
            first_hour + -first_hour % self.every_hours, last_hour + 1, self.every_hours
        )

    def names(self, rows: HourlyRows) -> tuple[str, ...]:
        """What each column of `summarise` is about. The empty name is the whole unit."""
        if self.kind in ("scores", "insufficient_data"):
            return ("",)
        return rows.variables if self.kind != "attributions" or rows.attributions.shape[1] else ()

    def summarise(
        self, unit: UnitHours, looks: Integers, habits: ExpectedRanges
    ) -> tuple[Presences, Numbers]:
        """(presence, column) numbers, NaN where a patient has nothing to say."""
        rows = unit.rows
        found = unit.presences(looks, self.window_hours, self.fewest_hours)
        if self.kind in ("vanished", "measurement_rate"):
            # Results cannot be counted in a window with more than an hour a day missing.
            whole = unit.missing_hours(looks, self.window_hours) <= self.window_hours // 24
            found = Presences(*(each[whole[found.looks]] for each in found))
        scored = (rows.verdicts == SCORED)[:, None]
        match self.kind:
            case "values":
                return found, found.mean(rows.values, unit.fresh)
            case "measurement_rate":
                return found, found.total(unit.fresh) / (found.stops - found.starts)[:, None]
            case "scores":
                return found, found.mean(rows.risk[:, None], scored)
            case "attributions":
                return found, found.mean(rows.attributions, scored)
            case "insufficient_data":
                eligible = scored | (rows.verdicts == TOO_LITTLE_DATA)[:, None]
                return found, found.mean(scored, eligible)
            case "vanished" if self.newcomers:
                came = rows.hours[found.starts] > looks[found.looks] - self.window_hours + 1
                found = Presences(*(each[came] for each in found))
                own = [habits.companions.get(name, ()) for name in rows.variables]
                implies = np.array([[name in each for each in own] for name in rows.variables])
                had = found.total(unit.fresh) > 0
                return found, np.where(had @ implies, np.where(had, PRESENT, ABSENT), np.nan)
            case "vanished":
                low, high = np.array([habits.ranges.get(name, (0, 0)) for name in rows.variables]).T
                usual = found.total(unit.fresh & (rows.values >= low) & (rows.values <= high))
                others = np.where(found.total(unit.fresh) > 0, OUTLYING, ABSENT)
                return found, np.where(usual > 0, PRESENT, others)


# The values of z share out one false page in a year or so among all variables and all looks.
# Shifts are judged over whole days, which cancels the rhythm of day and night. No count of results
# has a window of just one day, since two morning rounds of labs can be over 24 hours apart.
CHECKS = (
    Check("vanished", 4, 1, 3, 5.2, 0.5),
    Check("vanished", 12, 1, 6, 5.1, 0.5),
    Check("vanished", 22, 1, 10, 4.4, 0.5),
    Check("vanished", 23, 1, 1, 4.2, 0.5, newcomers=True),
    Check("vanished", 72, 6, 18, 4.5, 0.5),
    Check("vanished", 168, 12, 18, 4.5, 0.5),
    Check("insufficient_data", 2, 1, 2, 4.8, 0.75),
    Check("insufficient_data", 48, 6, 6, 4.8, 0.75),
    Check("values", 24, 2, 1, 4.8, 1.5),
    Check("values", 48, 2, 1, 4.7, 1.5),
    Check("values", 72, 2, 1, 4.6, 1.5),
    Check("measurement_rate", 72, 6, 12, 4.8, 2.0),
    Check("scores", 24, 2, 1, 4.8, 2.0),
    Check("scores", 72, 6, 1, 4.8, 2.0),
    Check("attributions", 72, 6, 1, 5.2, 2.0),
)
# These depend on the bundle, so they are compared only with a baseline of the same one.
MODEL_KINDS: tuple[Kind, ...] = ("scores", "attributions", "insufficient_data")


def padded(lists: list[list[float]], width: int, filler: float) -> Numbers:
    return np.array([each + [filler] * (width - len(each)) for each in lists])


def tabulate(found: Presences, numbers: Numbers, edges: list[list[float]], looks: int) -> Numbers:
    """(look, column, bin) counts of patients. A column with fewer bins ends with empty ones."""
    columns = len(edges)
    bins = max(map(len, edges)) + 1
    places = np.zeros(numbers.shape, np.int8)
    numbers = numbers.astype(np.float32)
    for edge in padded(edges, bins - 1, np.inf).T.astype(np.float32):
        places += numbers > edge
    cells = (found.looks[:, None] * columns + np.arange(columns)) * bins + places
    counts = np.bincount(cells[~np.isnan(numbers)], minlength=looks * columns * bins)
    return counts.reshape(looks, columns, bins).astype(np.float64)
