"""Findings that are shown beside every score, whatever the model says. They raise no alert."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from bsiwatch.clinical.catalogue import CODES, MILLION, RECENT_HOURS, Catalogue, variable_code
from bsiwatch.clinical.charts import Records
from bsiwatch.clinical.cultures import EPISODE, Labeller
from bsiwatch.clinical.events import Culture, known_at
from bsiwatch.clinical.times import HOUR, format_time

LOOKBACK_HOURS = max(RECENT_HOURS.values()) + 1


class CriticalValue(TypedDict):
    """A value past a critical limit, from the last clock hour in which its variable was measured.

    `value` is in the catalogue's unit, and `time` is when it was measured.
    """

    kind: Literal["critical_value"]
    variable: str
    value: float
    unit: str
    time: str


class Growth(TypedDict):
    """Any growth in a blood culture of the last 14 days, named or not.

    `organisms` has the laboratory's words, and `time` is when the specimen was drawn.
    """

    kind: Literal["growth"]
    specimen: str
    organisms: list[str]
    time: str


Flag: TypeAlias = CriticalValue | Growth


class FlagRule:
    """Finds a patient's flags: recent critical values, and growth in blood cultures.

    `limits` maps the code of each watched variable to its critical limits, in millionths.
    """

    def __init__(self, catalogue: Catalogue, labeller: Labeller) -> None:
        self._labeller = labeller
        self.watched = {
            variable_code(variable.name): variable
            for variable in catalogue
            if np.isfinite(variable.critical).any()
        }
        self.limits = {
            code: tuple(np.rint(np.multiply(variable.critical, MILLION)).tolist())
            for code, variable in self.watched.items()
        }
        self._recent_hours = np.full(CODES, -1, np.int8)
        for code, variable in self.watched.items():
            self._recent_hours[code] = RECENT_HOURS[variable.kind]

    def flags(
        self, cells: Records, readings: Records | None, cultures: Sequence[Culture], at: int
    ) -> list[Flag]:
        """One patient's flags at an instant: growth first, and the newest of that first.

        `cells` are as known by then. `readings` needs only the values that are critical.
        """
        return [*self.growth(cultures, at), *self._critical_values(cells, readings, at)]

    def is_watched(self, codes: NDArray[np.uint16]) -> NDArray[np.bool_]:
        return self._recent_hours.take(codes) >= 0

    def growth(self, cultures: Sequence[Culture], at: int) -> list[Growth]:
        if not any(culture.organisms for culture in cultures):
            return []
        known = (culture for culture in cultures if known_at(culture) <= at)
        return [
            Growth(
                kind="growth",
                specimen=culture.specimen,
                organisms=organisms,
                time=format_time(culture.time),
            )
            for culture, label in reversed(self._labeller.specimens(known))
            if label != "cancelled" and at < culture.time + EPISODE
            if (organisms := self._labeller.organisms.growth(culture.organisms))
        ]

    def _critical_values(
        self, cells: Records, readings: Records | None, at: int
    ) -> list[CriticalValue]:
        hour = at // HOUR
        ages = np.uint16(hour % 2**16) - cells["hour"]
        recent = (ages <= self._recent_hours.take(cells["code"])) & (cells["count"] > 0)
        latest: dict[int, tuple[int, float]] = {}
        for wrapped, code, count, total in cells[recent].tolist():
            measured = hour - (hour - wrapped) % 2**16
            if code not in latest or measured > latest[code][0]:
                latest[code] = (measured, total / count)

        flags = []
        for code, variable in self.watched.items():
            if code not in latest:
                continue
            measured, mean = latest[code]
            under, start = self.limits[code]
            # The mean is a fallback for values that were not kept singly, as after a limit changes.
            candidates = [(measured * HOUR, mean), *_in_force(readings, code, measured, at)]
            if critical := [pair for pair in candidates if not under <= pair[1] < start]:
                time, millionths = critical[-1]
                flags.append(
                    CriticalValue(
                        kind="critical_value",
                        variable=variable.name,
                        value=round(millionths) / MILLION,
                        unit=variable.unit,
                        time=format_time(time),
                    )
                )
        return flags


def _in_force(readings: Records | None, code: int, hour: int, at: int) -> list[tuple[int, float]]:
    """The time and value of one variable's readings in one hour, oldest first."""
    if readings is None:
        return []
    matching = readings[(readings["code"] == code) & (readings["time"] // HOUR == hour)]
    net: Counter[tuple[int, float]] = Counter()
    for known, time, _, sign, millionths in matching.tolist():
        if known <= at:
            net[time, millionths] += sign
    return sorted(+net)
