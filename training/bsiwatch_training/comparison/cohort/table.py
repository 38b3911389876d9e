"""Any table with a row for each observation and a column of two outcomes."""

import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.errors import SourceError
from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.formats.tables import casting
from bsiwatch.formats.tables.database import Database
from bsiwatch.formats.tables.features import EMPTY, OUTCOMES
from bsiwatch.formats.tables.files import open_table, plain, stem
from bsiwatch.windows.builder import Integers
from bsiwatch_training.comparison.cohort.dataset import Dataset, Examples, Fold

MAX_COLUMNS = 5000
MAX_CATEGORIES = 20
# The first of these that a table has identifies the patient. None of them is ever a feature.
PATIENT_COLUMNS = (
    "patient",
    "patient_id",
    "patientid",
    "subject_id",
    "subject",
    "person_id",
    "mrn",
    "pid",
    "hadm_id",
    "stay",
    "stay_id",
    "id",
)
Texts = NDArray[Any]  # It holds strings, with "" for a missing cell.


class PlainTable(Dataset):
    """A CSV or Parquet table with any columns, read without the variable catalogue.

    A numeric column is a feature as it stands, and a column of a few categories is one-hot encoded.
    """

    def __init__(
        self,
        file: Path,
        label: str,
        site: SiteMap,
        patient: str | None = None,
        dropped: Collection[str] = (),
    ) -> None:
        self.notes = []
        self.credit = site.about.credit or "The site's own records."
        patient = patient or site.columns.get("features", {}).get("patient")
        texts, numbers = _read(file, label, patient, dropped, site)
        labelled, labels = self._labels(texts.pop(plain(label)), label, file)
        id_columns = [plain(patient)] if patient else []
        id_columns += [name for name in PATIENT_COLUMNS if name in texts and name not in id_columns]
        ids = texts[id_columns[0]][labelled] if id_columns else None
        patients = self._patients(ids, id_columns, len(labels))
        columns = [
            feature
            for header, cells in texts.items()
            if header not in id_columns
            for feature in self._features(header, cells[labelled], numbers[header][labelled])
        ]
        if not columns:
            raise SourceError(f"{file} has no column that varies and could be a feature")
        features = np.stack(columns, axis=1).astype(np.float32)
        icu_hours = np.zeros_like(patients)
        self._examples = Examples(features, labels, patients, np.ones(len(labels)), icu_hours)
        self.positive = np.bincount(patients, labels) > 0
        self.negative = np.bincount(patients, ~labels) > 0
        content = features.tobytes() + labels.tobytes() + patients.tobytes()
        self.digest = hashlib.sha256(content).hexdigest()
        self.notes.insert(0, f"The table gives {len(labels):,} rows of {len(columns):,} features.")

    def fold(self, train_patients: Integers, test_patients: Integers, seed: int) -> Fold:
        train = self._examples[np.isin(self._examples.patients, train_patients)]
        test = self._examples[np.isin(self._examples.patients, test_patients)]
        return _TableFold(train, test)

    def _labels(self, cells: Texts, label: str, file: Path) -> tuple[Labels, Labels]:
        """Return which rows have an outcome, and those rows' outcomes."""
        words = np.array([plain(cell) if cell[:1] != "-" else cell for cell in cells], np.str_)
        labelled = words != ""
        counts = Counter(words[labelled].tolist())
        if not labelled.any():
            raise SourceError(f"the column {label} of {file} is empty")
        if not labelled.all():
            self.notes.append(f"{(~labelled).sum():,} rows with no {label} are left out.")
        if counts.keys() <= OUTCOMES.keys():
            self.outcome = label
            positive = [word for word in counts if OUTCOMES[word]]
        elif len(counts) == 2:
            positive = [min(sorted(counts, reverse=True), key=counts.__getitem__)]
            self.outcome = f"{label} being {positive[0][:40]!r}, the rarer of its two values"
        else:
            commonest = ", ".join(repr(word[:20]) for word, _ in counts.most_common(4))
            raise SourceError(
                f"the column {label} of {file} must have two values, such as 1 and 0, and it has "
                f"{len(counts):,}, among them {commonest}"
            )
        return labelled, np.isin(words[labelled], positive)

    def _patients(self, cells: Texts | None, id_columns: list[str], row_count: int) -> Integers:
        if cells is None:
            self.notes.append(
                "Each row is taken as another patient. If some have several rows, name their "
                "column with --patient, or the figures are too good."
            )
            return np.arange(row_count)
        if (cells == "").any():
            raise SourceError(f"{(cells == '').sum():,} rows have no value in {id_columns[0]}")
        id_column, *others = id_columns
        self.notes.append(f"Rows with the same {id_column} are one patient, and are never split.")
        self.notes += [f"The column {name} is left out as an identifier." for name in others]
        return np.unique(cells.astype(np.str_), return_inverse=True)[1]

    def _features(self, header: str, cells: Texts, numbers: Scores) -> list[Scores]:
        """Return the features that a column gives. If there are none, a note says why."""
        present = cells != ""
        numeric = ~np.isnan(numbers)
        steps = np.diff(numbers)
        if (steps > 0).all() and (steps % 1 == 0).all():
            reason = "it only counts upwards, as row numbers do"
        elif numeric.sum() > present.sum() / 2:
            stray = int((present & ~numeric).sum())
            if stray:
                self.notes.append(f"{stray:,} cells of {header} are not numbers: taken as missing.")
            if np.nanmax(numbers) > np.nanmin(numbers):
                return [numbers.clip(-1e30, 1e30)]
            if not numeric.all():
                return [numeric.astype(np.float64)]
            reason = "it does not vary"
        else:
            words, codes = np.unique([plain(cell) for cell in cells], return_inverse=True)
            if len(words) == 2:
                return [codes.astype(np.float64)]
            if 2 < len(words) <= MAX_CATEGORIES:
                return [(codes == code).astype(np.float64) for code in range(len(words))]
            reason = (
                "it does not vary" if len(words) < 2 else "it is text with many different values"
            )
        self.notes.append(f"The column {header} is left out: {reason}.")
        return []


@dataclass
class _TableFold(Fold):
    """A table's rows, split by patient."""

    train: Examples
    test: Examples

    def train_examples(self) -> Examples:
        return self.train

    def test_examples(self) -> Examples:
        return self.test


def _read(
    file: Path, label: str, patient: str | None, dropped: Collection[str], site: SiteMap
) -> tuple[dict[str, Texts], dict[str, Scores]]:
    """Return each column's cells as text and as numbers, with NaN for any that is not one."""
    if not file.is_file() or stem(file) is None:
        raise SourceError(f"--label is for one CSV or Parquet feature table, and {file} is not one")
    database = Database()
    named = [label, patient, *dropped] if patient else [label, *dropped]
    table = open_table(database, file, named, site.encoding)
    absent = [name for name in named if plain(name) not in table.columns]
    if absent:
        raise SourceError(f"{file} has no column named {', '.join(absent)}")
    if len(set(map(plain, named))) < len(named):
        raise SourceError("--label, --patient and --drop must each name a different column")
    if len(table.columns) > MAX_COLUMNS:
        raise SourceError(f"{file} has {len(table.columns):,} columns; the most is {MAX_COLUMNS:,}")
    # A column with no header holds a program's row numbers, or nothing.
    headers = sorted(table.columns.keys() - {"", *map(plain, dropped)})
    aliases = {f"f{index}": header for index, header in enumerate(headers)}
    identifiers = {plain(patient or ""), *PATIENT_COLUMNS}
    id_positions = [position for position, header in enumerate(headers, 1) if header in identifiers]
    database.run(
        f"""CREATE TABLE cells AS
        SELECT row, col, CASE WHEN lower(text) NOT IN {EMPTY} THEN text END AS text
        FROM (SELECT row, unnest(range(1, {len(headers) + 1})) AS col,
            unnest([{", ".join(aliases)}]) AS text FROM ({table.as_saved(aliases, ())}));
        CREATE VIEW measured AS FROM cells WHERE NOT list_contains({id_positions}::INT[], col)""",
        reading=file,
    )
    casting.read_numbers(database, "measured", "text", site, file)
    cells = database.run("""
        SELECT coalesce(text, '') AS text, coalesce(number, 'nan'::DOUBLE) AS number
        FROM cells LEFT JOIN numbers USING (text) ORDER BY col, row
    """).fetchnumpy()
    if not len(cells["text"]):
        raise SourceError(f"{file} has no rows")
    texts = np.asarray(cells["text"]).reshape(len(headers), -1)
    numbers = np.asarray(cells["number"]).reshape(len(headers), -1)
    return dict(zip(headers, texts, strict=True)), dict(zip(headers, numbers, strict=True))
