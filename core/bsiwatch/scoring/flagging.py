"""Flags for batches of windows. Most windows have none, and a model's inputs show which."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import RECENT_HOURS
from bsiwatch.clinical.charts import Chart, cells_at
from bsiwatch.clinical.flags import LOOKBACK_HOURS, Flag, FlagRule
from bsiwatch.clinical.times import HOUR, end_of_hour
from bsiwatch.windows.builder import Floats, WindowBuilder


class FlagScreen:
    """A fast filter that skips `rule` for windows that cannot have a flag.

    It never changes an answer.
    """

    def __init__(self, rule: FlagRule, builder: WindowBuilder) -> None:
        self._rule = rule
        watched = {variable.name: variable for variable in rule.watched.values()}
        limits = [
            watched[name].critical if name in watched else (-np.inf, np.inf)
            for name in builder.variables
        ]
        self._under, self._start = np.array(limits, np.float32).T
        self._sees_all = all(
            builder.carry_hours.get(name, -1) >= RECENT_HOURS[variable.kind]
            for name, variable in watched.items()
        )

    def suspects(self, latest_values: Floats) -> NDArray[np.bool_]:
        """For each window, whether one of its latest hourly means may be critical."""
        if not self._sees_all:
            return np.ones(len(latest_values), np.bool_)
        critical = (latest_values <= self._under) | (latest_values >= self._start)
        return np.asarray(critical.any(axis=1))

    def of_hour(self, chart: Chart, hour: int, suspect: bool) -> Sequence[Flag]:
        """The flags at the last instant of a clock hour."""
        at = end_of_hour(hour)
        if not suspect and len(chart.readings):
            ages = at - chart.readings["time"]
            suspect = bool(((ages >= 0) & (ages < LOOKBACK_HOURS * HOUR)).any())
        if not suspect:
            return self._rule.growth(chart.cultures, at)
        changes = chart.changes[self._rule.is_watched(chart.changes["code"])]
        cells = cells_at(changes, at, LOOKBACK_HOURS)
        return self._rule.flags(cells, chart.readings, chart.cultures, at)
