"""The PhysioNet/CinC 2019 sepsis challenge's files: one per stay, with a row per hour."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import Catalogue, variable_code
from bsiwatch.clinical.charts import CHANGE, Chart
from bsiwatch.clinical.events import Admission, Discharge, Event, Observation, Patient
from bsiwatch.clinical.schema import MAX_AGE, Sex
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.errors import SourceError
from bsiwatch.formats.delimited import read_text, split_header
from bsiwatch.formats.source import Source

# The files have no dates: a row's time is this hour plus its ICULOS.
HOUR_ZERO = parse_time("2020-01-01T00:00:00Z") // HOUR
MAX_STAY_HOURS = 24 * 366
COLUMNS = {
    "hr": ("heart_rate", "/min"),
    "o2sat": ("spo2", "%"),
    "temp": ("temperature", "Cel"),
    "sbp": ("sbp", "mm[Hg]"),
    "map": ("map", "mm[Hg]"),
    "dbp": ("dbp", "mm[Hg]"),
    "resp": ("respiratory_rate", "/min"),
    "etco2": ("etco2", "mm[Hg]"),
    "baseexcess": ("base_excess", "mmol/L"),
    "hco3": ("bicarbonate", "mmol/L"),
    "fio2": ("fio2", "1"),
    "ph": ("ph", "[pH]"),
    "paco2": ("paco2", "mm[Hg]"),
    "bun": ("bun", "mg/dL"),
    "calcium": ("calcium", "mg/dL"),
    "chloride": ("chloride", "mmol/L"),
    "creatinine": ("creatinine", "mg/dL"),
    "glucose": ("glucose", "mg/dL"),
    "lactate": ("lactate", "mmol/L"),
    "magnesium": ("magnesium", "mg/dL"),
    "phosphate": ("phosphate", "mg/dL"),
    "potassium": ("potassium", "mmol/L"),
    "bilirubin_total": ("bilirubin", "mg/dL"),
    "hct": ("hematocrit", "%"),
    "hgb": ("hemoglobin", "g/dL"),
    "ptt": ("ptt", "s"),
    "wbc": ("wbc", "10*3/uL"),
    "platelets": ("platelets", "10*3/uL"),
}
VARIABLES = [variable for variable, _ in COLUMNS.values()]
_CODES = np.array([variable_code(name) for name in VARIABLES], np.uint16)
_REQUIRED = (*COLUMNS, "age", "gender", "iculos")
_SEXES: dict[float, Sex] = {0: "female", 1: "male"}
_FILE_BATCH_SIZE = 256

Table = NDArray[np.float64]


class SepsisStay(NamedTuple):
    """One file of the challenge: a stay's chart, its hours and their labels.

    `labels` has each covered hour's SepsisLabel, or is None if the file has no such column.
    """

    chart: Chart
    hours: range
    labels: NDArray[np.bool_] | None


class PhysioNet(Source):
    """The challenge's .psv files as a source, with one patient for each file."""

    kind = "physionet2019"
    has_cultures = False
    credit = (
        "PhysioNet/Computing in Cardiology Challenge 2019, training sets A and B. Reyna et al., "
        "doi:10.1097/CCM.0000000000004145 and doi:10.13026/v64v-d857, CC BY 4.0."
    )

    def __init__(self, files: Sequence[Path], catalogue: Catalogue) -> None:
        super().__init__()
        self._catalogue = catalogue
        self._files: dict[str, Path] = {}
        self._hours: dict[str, range] = {}
        for file in sorted(files, key=lambda file: file.name):
            if self._files.setdefault(file.stem, file) is not file:
                raise SourceError(f"{file} and {self._files[file.stem]} name the same patient")

    def __len__(self) -> int:
        return len(self._files)

    def hours(self, chart: Chart, stay: Stay) -> range:
        return self._hours[chart.patient.identifier]

    def charts(self) -> Iterator[Chart]:
        return (stay.chart for stay in self.stays())

    def stays(self) -> Iterator[SepsisStay]:
        self.skipped.clear()
        files = list(self._files.values())
        for start in range(0, len(files), _FILE_BATCH_SIZE):
            batch = files[start : start + _FILE_BATCH_SIZE]
            tables = [_read(file) for file in batch]
            values = self._millionths(np.concatenate(tables))
            parts = np.split(values, np.cumsum([len(table) for table in tables[:-1]]))
            for file, table, part in zip(batch, tables, parts, strict=True):
                stay = _stay(file.stem, table, part)
                self._hours[file.stem] = stay.hours
                yield stay

    def events(self) -> Iterator[Event]:
        charts = list(self.charts())
        names = dict(zip(_CODES.tolist(), VARIABLES, strict=True))
        yield from (chart.stays[0].admission for chart in charts)
        hour = HOUR_ZERO + 1
        while charts:
            for chart in charts:
                first, stop = np.searchsorted(chart.changes["hour"], [hour, hour + 1])
                for known, _, code, _, value in chart.changes[first:stop].tolist():
                    yield Observation(chart.patient, known, names[code], int(value))
                if chart.stays[0].end == hour * HOUR:
                    yield Discharge(chart.patient, hour * HOUR, chart.patient.identifier)
            charts = [chart for chart in charts if chart.stays[0].end != hour * HOUR]
            hour += 1

    def _millionths(self, table: Table) -> Table:
        values = np.empty((len(table), len(COLUMNS)))
        for column, (name, unit) in enumerate(COLUMNS.values()):
            values[:, column] = self._catalogue[name].column_millionths(table[:, column], unit)
            if implausible := int(
                (np.isnan(values[:, column]) & ~np.isnan(table[:, column])).sum()
            ):
                self.skipped[f"{name} outside its plausible range"] += implausible
        return values


def _stay(name: str, table: Table, values: Table) -> SepsisStay:
    age, gender, icu_hours, labels = table[:, len(COLUMNS) :].T
    hours = range(HOUR_ZERO + int(icu_hours[0]), HOUR_ZERO + int(icu_hours[-1]) + 1)
    row, column = np.nonzero(~np.isnan(values))
    changes = np.empty(len(row), CHANGE)
    changes["hour"] = row + hours.start
    changes["known"] = (row + hours.start) * HOUR
    changes["code"] = _CODES[column]
    changes["count"] = 1
    changes["sum"] = values[row, column]
    patient = Patient("", name)
    sex = _SEXES.get(gender[0], "unknown")
    admission = Admission(patient, (HOUR_ZERO + 1) * HOUR, name, sex, age=float(age[0]))
    chart = Chart(patient, [Stay(admission, hours.stop * HOUR)], changes)
    return SepsisStay(chart, hours, labels == 1 if np.isin(labels, (0, 1)).all() else None)


def _read(file: Path) -> Table:
    """The columns of `_REQUIRED` and then the label, in order of ICULOS."""
    separator, names, body = split_header(read_text(file), "iculos", file)
    if absent := [name for name in _REQUIRED if names.count(name) != 1]:
        raise SourceError(f"{file} needs exactly one column for each of: {', '.join(absent)}")
    wanted = [names.index(name) for name in (*_REQUIRED, "sepsislabel") if name in names]
    table = _numbers(body, separator, wanted, len(names), file)
    if len(wanted) == len(_REQUIRED):
        table = np.column_stack([table, np.full(len(table), np.nan)])
    table = table[np.argsort(table[:, -2], kind="stable")]
    age = table[:, -4]
    icu_hours = table[:, -2]
    first = icu_hours[0]
    if not (1 <= first <= MAX_STAY_HOURS and first % 1 == 0) or (np.diff(icu_hours) != 1).any():
        raise SourceError(f"{file}: ICULOS must count whole hours from 1 up, with no gap or repeat")
    if not 0 <= age[0] <= MAX_AGE:
        raise SourceError(f"{file}: Age must be a number from 0 to {MAX_AGE}")
    return table


def _numbers(body: str, separator: str, wanted: list[int], width: int, file: Path) -> Table:
    # loadtxt takes neither an empty cell nor a decimal comma, and spreadsheets write both.
    if separator != "," and "," in body:
        body = body.replace(",", ".")
    empty = separator * 2
    filled = f"{separator}nan{separator}"
    lines = [line for line in body.replace('"', "").splitlines() if line.strip(f" {separator}")]
    if not lines:
        raise SourceError(f"{file} has no rows")
    text = separator + f"{separator}\n{separator}".join(lines) + separator
    if text.count(separator) != len(lines) * (width + 1):
        row = next(row for row, line in enumerate(lines, 1) if line.count(separator) != width - 1)
        raise SourceError(f"{file}: data row {row} does not have the header's {width} columns")
    try:
        return np.loadtxt(
            io.StringIO(text.replace(empty, filled).replace(empty, filled)),
            delimiter=separator,
            comments=None,
            usecols=[column + 1 for column in wanted],
            ndmin=2,
        )
    except ValueError as error:
        cause = str(error).partition(" to float64")[0]
        raise SourceError(f"{file}: {cause} to a number; a missing one is NaN or empty") from None
