"""A patient's record in the compact form that windows are built from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import CODES, variable_code
from bsiwatch.clinical.events import (
    Admission,
    Culture,
    Demographics,
    Discharge,
    Event,
    Movement,
    Observation,
    Patient,
    PatientEvent,
    StayEvent,
)
from bsiwatch.clinical.identity import resolve_identities
from bsiwatch.clinical.stays import Stay, resolve_stays
from bsiwatch.clinical.times import HOUR
from bsiwatch.clinical.versions import group_versions, transitions

# A cell is the count of one variable's values in one clock hour, and their sum in millionths.
# The sum is a whole number in a double, which is exact below 2**53.
# A change is what is added to a cell at the instant `known`. A correction subtracts the old value.
CHANGE = np.dtype(
    [("known", "<i8"), ("hour", "<i4"), ("code", "<u2"), ("count", "<i4"), ("sum", "<f8")]
)
# Redis holds cells in this layout. Their hours can wrap, since only a few weeks are read at once.
CELL = np.dtype([("hour", "<u2"), ("code", "<u2"), ("count", "<i4"), ("sum", "<f8")])
# A reading is one value that comes into force (a sign of 1) or leaves it (-1) at `known`.
READING = np.dtype(
    [("known", "<i8"), ("time", "<i8"), ("code", "<u2"), ("sign", "i1"), ("millionths", "<f8")]
)

Records = NDArray[np.void]


@dataclass(frozen=True, slots=True)
class Chart:
    """One patient's stays, values and cultures.

    `undated` has the cultures that have a day but no time. Their `time` is that day's start.
    `readings` has the individual critical values, for flags, if the chart's source kept them.
    """

    patient: Patient
    stays: list[Stay]
    changes: Records
    cultures: tuple[Culture, ...] = ()
    undated: tuple[Culture, ...] = ()
    readings: Records = field(default_factory=lambda: np.empty(0, READING))


def build_charts(events: Iterable[Event]) -> list[Chart]:
    """A chart for each patient, from events in order of arrival, with their merges applied."""
    by_patient: dict[Patient, list[PatientEvent]] = {}
    for _, event in resolve_identities(list(events)):
        by_patient.setdefault(event.patient, []).append(event)
    return [chart_of(patient, events) for patient, events in by_patient.items()]


def changes_of(groups: Iterable[Sequence[Observation]]) -> Records:
    """The changes to hourly cells, given the versions of each observation as one group."""
    rows = [
        (known, value.time // HOUR, variable_code(value.variable), sign, sign * value.millionths)
        for versions in groups
        for known, sign, value in transitions(versions)
    ]
    return np.array(rows, CHANGE)


def readings_of(observations: Iterable[Observation]) -> Records:
    """The `READING` records of one patient's observations, which are in order of arrival."""
    rows = [
        (known, version.time, variable_code(version.variable), sign, version.millionths)
        for versions in group_versions(observations)
        for known, sign, version in transitions(versions)
    ]
    return np.array(rows, READING)


def chart_of(patient: Patient, events: Iterable[PatientEvent]) -> Chart:
    """Build one patient's chart from their events, which are in order of arrival."""
    stay_events: list[StayEvent] = []
    observations = []
    cultures = []
    for event in events:
        match event:
            case Observation():
                observations.append(event)
            case Culture():
                cultures.append(event)
            case Admission() | Discharge() | Movement() | Demographics():
                stay_events.append(event)
            case _:
                assert_never(event)
    changes = changes_of(group_versions(observations))
    return Chart(patient, resolve_stays(stay_events), changes, tuple(dict.fromkeys(cultures)))


def cells_at(changes: Records, instant: int, hours: int) -> Records:
    """The cells of the last `hours` clock hours, as they were known at `instant`."""
    known = changes[(changes["known"] <= instant) & (changes["hour"] > instant // HOUR - hours)]
    keys = known["hour"].astype(np.int64) * CODES + known["code"]
    _, first, cell_of = np.unique(keys, return_index=True, return_inverse=True)
    cells = np.empty(len(first), CELL)
    cells["hour"] = known["hour"][first]
    cells["code"] = known["code"][first]
    for name in ("count", "sum"):
        cells[name] = np.bincount(cell_of, known[name])
    return cells


def rewind(cells: Records, latest: Records, instant: int) -> Records:
    """Changes that add up to `cells`, and that are exact at `instant` and after it.

    `latest` must hold every change to the cells that was known after `instant`.
    """
    later = latest[latest["known"] > instant]
    initial = np.empty(len(cells) + len(later), CHANGE)
    initial["known"] = np.iinfo(np.int64).min
    for name, sign in (("hour", 1), ("code", 1), ("count", -1), ("sum", -1)):
        initial[name] = np.concatenate([cells[name], sign * later[name]])
    hour = instant // HOUR
    initial["hour"] = (initial["hour"] - hour).astype(np.int16).astype(np.int32) + hour
    return np.concatenate([initial, later])
