"""Named synthetic patients whose ranking any clinician would know."""

from collections.abc import Mapping

import numpy as np

from bsiwatch.windows.builder import WINDOW_HOURS, WindowBuilder, Windows

_AGE = 60.0
_MALE = 1.0
_WELL_VITALS = {
    "heart_rate": 76,
    "sbp": 122,
    "dbp": 68,
    "map": 86,
    "respiratory_rate": 16,
    "temperature": 36.8,
    "spo2": 98,
}
_ILL_HOURS = 6
# Each is the well patient with these values, in catalogue units.
ILL_PATIENTS: Mapping[str, Mapping[str, float]] = {
    "Hypothermic shock, with neutropenia": {
        "temperature": 34,
        "heart_rate": 135,
        "map": 52,
        "sbp": 78,
        "lactate": 6,
        "wbc": 0.3,
    },
    "Febrile shock": {
        "temperature": 40,
        "heart_rate": 150,
        "map": 50,
        "sbp": 76,
        "lactate": 8,
    },
    "Febrile neutropenia": {"temperature": 38.6, "heart_rate": 110, "wbc": 0.2},
    "Hypothermia alone": {"temperature": 33},
    "Neutropenia alone": {"wbc": 0.3},
    "A very high lactate alone": {"lactate": 15},
}


def synthetic_window(
    builder: WindowBuilder, values: Mapping[str, float], expired: bool = False
) -> Windows:
    """Return the window of a man of 60 with normal hourly vital signs, changed by `values`.

    A vital sign in `values` has held for the last six hours. Any other result came an hour ago
    or, if `expired`, so long ago that it was last carried half a window ago.
    """
    means = np.full((1, len(builder.measured), builder.lookback_hours), np.nan, np.float32)
    for column, name in enumerate(builder.measured):
        if name in _WELL_VITALS:
            means[0, column] = _WELL_VITALS[name]
            means[0, column, -_ILL_HOURS:] = values.get(name, _WELL_VITALS[name])
        elif name in values:
            age = builder.carry_hours[name] + WINDOW_HOURS // 2 if expired else 1
            means[0, column, -1 - age] = values[name]
    return builder.windows(means, [(_AGE, _MALE)])
