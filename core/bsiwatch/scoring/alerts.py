"""When a run of hourly scores would raise an alert."""

import numpy as np
from numpy.typing import NDArray

from bsiwatch.windows.builder import Integers

REPEAT_HOURS = 24


def alert_rows(high: NDArray[np.bool_], patients: Integers, hours: Integers) -> Integers:
    """The rows that alert: those at or over the threshold, at most once a day for each patient.

    Each patient's rows must be in time order.
    """
    alerts: list[int] = []
    last: dict[int, int] = {}
    rows = np.flatnonzero(high)
    for row, patient, hour in zip(
        *(a.tolist() for a in (rows, patients[rows], hours[rows])), strict=True
    ):
        if patient not in last or hour - last[patient] >= REPEAT_HOURS:
            last[patient] = hour
            alerts.append(row)
    return np.array(alerts, np.int64)
