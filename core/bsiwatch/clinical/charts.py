"""A patient's record in the compact form that windows are built from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import variable_code
from bsiwatch.clinical.events import Admission, Culture, Discharge, Event, Observation, Patient
from bsiwatch.clinical.stays import Stay, resolve_stays
from bsiwatch.clinical.times import HOUR
from bsiwatch.clinical.versions import group_versions, transitions

# A count of one variable's values in one clock hour, and their sum in millionths. The sum is a
# whole number in a double, which is exact below 2**53. Redis holds these very bytes.
CELL = np.dtype([("hour", "<i4"), ("code", "<u4"), ("count", "<i4"), ("sum", "<f8")])
# What is added to a cell at the instant `known`. A correction first takes its old value out.
CHANGE = np.dtype([("known", "<i8"), *CELL.descr])

Records = NDArray[np.void]


@dataclass(frozen=True, slots=True)
class Chart:
    patient: Patient
    stays: list[Stay]
    changes: Records
    cultures: tuple[Culture, ...] = ()


def build_charts(events: Iterable[Event]) -> list[Chart]:
    """A chart for each patient, from events in order of arrival."""
    by_patient: dict[Patient, list[Event]] = {}
    for event in events:
        by_patient.setdefault(event.patient, []).append(event)
    return [_chart(patient, own) for patient, own in by_patient.items()]


def _chart(patient: Patient, events: list[Event]) -> Chart:
    changes = [
        (known, each.time // HOUR, variable_code(each.variable), sign, sign * each.millionths)
        for versions in group_versions(e for e in events if isinstance(e, Observation))
        for known, sign, each in transitions(versions)
    ]
    return Chart(
        patient,
        resolve_stays(e for e in events if isinstance(e, Admission | Discharge)),
        np.array(changes, CHANGE),
        tuple(dict.fromkeys(e for e in events if isinstance(e, Culture))),
    )


def rewind(cells: Records, latest: Records, instant: int) -> Records:
    """Changes that add up to `cells`, and that are exact at `instant` and after it.

    `latest` must hold every change to the cells that was known after `instant`.
    """
    later = latest[latest["known"] > instant]
    then = np.empty(len(cells) + len(later), CHANGE)
    then["known"] = np.iinfo(np.int64).min
    for field, sign in (("hour", 1), ("code", 1), ("count", -1), ("sum", -1)):
        then[field] = np.concatenate([cells[field], sign * later[field]])
    return np.concatenate([then, later])
