"""Simulated windows on which to compare a graph with its module. No real patient is needed."""

import numpy as np

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.simulation.ward import simulate_ward
from bsiwatch.windows.builder import UNKNOWN_AGE, WindowBuilder, Windows
from bsiwatch.windows.timeline import Span, Timeline


def probe_windows(builder: WindowBuilder, catalogue: Catalogue, seed: int = 0) -> Windows:
    """Return the windows of five days on a small simulated ward.

    In the odd-numbered windows some variables are unknown. The last window is empty.
    """
    start = 20_000 * DAY
    end = start + 5 * DAY
    charts = build_charts(simulate_ward(catalogue, 8, start, end, seed))
    spans = [Span(chart, stay, stay.hours(end // HOUR)) for chart in charts for stay in chart.stays]
    timeline = Timeline(builder, spans)
    windows = timeline.windows(np.arange(len(timeline)))
    # The ward does not chart every variable. Those take values across their plausible range.
    random = np.random.default_rng(seed)
    for column, name in enumerate(builder.measured):
        if np.isnan(windows.values[:, column]).all():
            low = catalogue[name].low
            high = catalogue[name].high
            shares = random.random((len(windows.values[::2]), 1)) ** 3
            windows.values[::2, column] = low + (high - low) * shares
            windows.ages[::2, column] = 0
    unknown = random.random(windows.values.shape[:2]) < 0.2
    unknown[::2] = False
    unknown[:, len(builder.measured) :] = False
    windows.values[unknown] = np.nan
    windows.ages[unknown] = UNKNOWN_AGE
    windows.values[-1] = np.nan
    windows.ages[-1] = np.nan
    return windows
