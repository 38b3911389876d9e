"""One bundle's official hourly scores from the archive, as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import HOUR
from bsiwatch.formats.archive.facts import read_survivors
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.tables import INSTANT, SCHEMAS

_VECTORS = ("latest_values", "data_age_hours", "attributions")


@dataclass(frozen=True)
class HourlyRows:
    """One bundle's hourly scores, with a row for each patient and clock hour, in that order.

    `patients` indexes `identities`. The last three have a column for each of `variables`, which
    ends with age and sex. `values` are the latest hourly means that the model saw, and NaN where
    `data_ages` is 255 for "none". `risk` and `attributions` are NaN unless the verdict is "scored",
    and a recipe with no attributions gives them no columns. A stay with no location has the empty
    one.
    """

    model: str
    variables: tuple[str, ...]
    identities: list[Patient]
    patients: NDArray[np.int64]
    hours: NDArray[np.int64]
    icu_hours: NDArray[np.int64]
    stays: NDArray[np.object_]
    locations: NDArray[np.object_]
    champion: NDArray[np.bool_]
    verdicts: NDArray[np.int8]
    risk: NDArray[np.float64]
    values: NDArray[np.float32]
    data_ages: NDArray[np.uint8]
    attributions: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.hours)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "HourlyRows":
        arrays = {field.name: getattr(self, field.name)[rows] for field in fields(self)[3:]}
        return replace(self, **arrays)


def read_hours(
    archive: Archive,
    model: str,
    first_hour: int | None = None,
    last_hour: int | None = None,
    vectors: bool = True,
) -> HourlyRows:
    """Read one model's hourly scores from `first_hour` to `last_hour`, both included.

    Where merged patients both have an hour, the survivor's is kept. Without `vectors`, the values,
    data ages and attributions have no columns.
    """
    where = pc.field("model") == model
    if first_hour is not None:
        where &= pc.field("at") >= pa.scalar(first_hour * HOUR, INSTANT)
    if last_hour is not None:
        where &= pc.field("at") < pa.scalar((last_hour + 1) * HOUR, INSTANT)
    columns = [name for name in SCHEMAS["hours"].names if vectors or name not in _VECTORS]
    table = archive.read("hours", columns, where)
    inputs = orjson.loads(archive.manifests()[model])["variables"]
    variables = (*(variable["name"] for variable in inputs), "age", "sex")
    identities, patients, retired = _patients(table, read_survivors(archive))
    hours = table["at"].cast(pa.int64()).to_numpy() // HOUR
    order = np.lexsort((retired, hours, patients))
    order = order[
        (np.diff(patients[order], prepend=-1) != 0) | (np.diff(hours[order], prepend=0) != 0)
    ]

    def matrix(name: str) -> NDArray[Any]:
        if not vectors:
            return np.empty((len(table), 0), np.float32)
        flat: NDArray[Any] = pc.list_flatten(table[name]).to_numpy()
        return flat.reshape(len(table), len(variables) if len(flat) or not len(table) else 0)

    return HourlyRows(
        model,
        variables,
        identities,
        patients,
        hours,
        table["icu_hour"].cast(pa.int64()).to_numpy(),
        table["stay"].to_numpy(),
        table["location"].fill_null("").to_numpy(),
        table["champion"].to_numpy(),
        table["verdict"].to_numpy(),
        table["risk"].fill_null(np.nan).to_numpy(),
        matrix("latest_values"),
        matrix("data_age_hours"),
        matrix("attributions"),
    )[order]


def _patients(
    table: pa.Table, merged: Mapping[Patient, Patient]
) -> tuple[list[Patient], NDArray[np.int64], NDArray[np.bool_]]:
    """The distinct patients, each row's index in them, and whether its identifier is retired."""
    joined = pc.binary_join_element_wise(table["authority"], table["patient"], "\x1f")
    names = pc.unique(joined)
    stored = [Patient(*name.split("\x1f")) for name in names.to_pylist()]
    identities = sorted({merged.get(patient, patient) for patient in stored})
    numbers = {patient: number for number, patient in enumerate(identities)}
    name_of = pc.index_in(joined, names).to_numpy()
    return (
        identities,
        np.array([numbers[merged.get(patient, patient)] for patient in stored], np.int64)[name_of],
        np.array([patient in merged for patient in stored], np.bool_)[name_of],
    )
