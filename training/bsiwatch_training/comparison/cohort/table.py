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
# The first of these that a table has says whose each row is. None of them is ever a feature.
PATIENT_COLUMNS = (
    *("patient", "patient_id", "patientid", "subject_id", "subject", "person_id", "mrn", "pid"),
    *("hadm_id", "stay", "stay_id", "id"),
)
Texts = NDArray[Any]  # of str, with "" for a missing cell


class PlainTable(Dataset):
    """Numbers are features as they stand, and a column of a few words is one feature for each."""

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
        known, labels = self._labels(texts.pop(plain(label)), label, file)
        names = [plain(patient)] if patient else []
        names += [each for each in PATIENT_COLUMNS if each in texts and each not in names]
        patients = self._patients(texts[names[0]][known] if names else None, names, len(labels))
        columns = [
            feature
            for header, cells in texts.items()
            if header not in names
            for feature in self._features(header, cells[known], numbers[header][known])
        ]
        if not columns:
            raise SourceError(f"{file} has no column that varies and could be a feature")
        features = np.stack(columns, axis=1).astype(np.float32)
        self._rows = Examples(features, labels, patients, np.ones(len(labels)), patients * 0)
        self.positive, self.negative = (np.bincount(patients, e) > 0 for e in (labels, ~labels))
        content = features.tobytes() + labels.tobytes() + patients.tobytes()
        self.digest = hashlib.sha256(content).hexdigest()
        self.notes.insert(0, f"The table gives {len(labels):,} rows of {len(columns):,} features.")

    def fold(self, learned: Integers, tested: Integers, seed: int) -> Fold:
        rows = self._rows
        return _TableFold(*(rows[np.isin(rows.patients, some)] for some in (learned, tested)))

    def _labels(self, cells: Texts, label: str, file: Path) -> tuple[Labels, Labels]:
        """Which rows have an outcome, and those rows' outcomes."""
        words = np.array([plain(cell) if cell[:1] != "-" else cell for cell in cells], np.str_)
        known = words != ""
        counts = Counter(words[known].tolist())
        if not known.any():
            raise SourceError(f"the column {label} of {file} is empty")
        if not known.all():
            self.notes.append(f"{(~known).sum():,} rows with no {label} are left out.")
        if counts.keys() <= OUTCOMES.keys():
            self.outcome = label
            positive = [word for word in counts if OUTCOMES[word]]
        elif len(counts) == 2:
            positive = [min(sorted(counts, reverse=True), key=counts.__getitem__)]
            self.outcome = f"{label} being {positive[0][:40]!r}, the rarer of its two values"
        else:
            shown = ", ".join(repr(word[:20]) for word, _ in counts.most_common(4))
            raise SourceError(
                f"the column {label} of {file} must have two values, such as 1 and 0, and it has "
                f"{len(counts):,}, among them {shown}"
            )
        return known, np.isin(words[known], positive)

    def _patients(self, cells: Texts | None, names: list[str], count: int) -> Integers:
        if cells is None:
            self.notes.append(
                "Each row is taken as another patient. If some have several rows, name their "
                "column with --patient, or the figures are too good."
            )
            return np.arange(count)
        if (cells == "").any():
            raise SourceError(f"{(cells == '').sum():,} rows have no value in {names[0]}")
        self.notes.append(f"Rows with the same {names[0]} are one patient, and are never split.")
        self.notes += [f"The column {each} is left out as an identifier." for each in names[1:]]
        return np.unique(cells.astype(np.str_), return_inverse=True)[1]

    def _features(self, header: str, cells: Texts, numbers: Scores) -> list[Scores]:
        present = cells != ""
        numeric = ~np.isnan(numbers)
        steps = np.diff(numbers)
        if (steps > 0).all() and (steps % 1 == 0).all():
            why = "it only counts upwards, as row numbers do"
        elif numeric.sum() > present.sum() / 2:
            if stray := int((present & ~numeric).sum()):
                self.notes.append(f"{stray:,} cells of {header} are not numbers: taken as missing.")
            if np.nanmax(numbers) > np.nanmin(numbers):
                return [numbers.clip(-1e30, 1e30)]
            if not numeric.all():
                return [numeric * 1.0]
            why = "it does not vary"
        else:
            words, which = np.unique([plain(cell) for cell in cells], return_inverse=True)
            if 1 < len(words) <= MAX_CATEGORIES:
                return [(which == each) * 1.0 for each in range(len(words) == 2, len(words))]
            why = "it does not vary" if len(words) < 2 else "it is text with many different values"
        self.notes.append(f"The column {header} is left out: {why}.")
        return []


@dataclass
class _TableFold(Fold):
    learned: Examples
    tested: Examples

    def train_examples(self) -> Examples:
        return self.learned

    def test_examples(self) -> Examples:
        return self.tested


def _read(
    file: Path, label: str, patient: str | None, dropped: Collection[str], site: SiteMap
) -> tuple[dict[str, Texts], dict[str, Scores]]:
    """Each column's cells, and the same as numbers, with NaN for any that is not one."""
    if not file.is_file() or stem(file) is None:
        raise SourceError(f"--label is for one CSV or Parquet feature table, and {file} is not one")
    database = Database()
    named = [label, *filter(None, [patient]), *dropped]
    table = open_table(database, file, named, site.encoding)
    if absent := [each for each in named if plain(each) not in table.columns]:
        raise SourceError(f"{file} has no column named {', '.join(absent)}")
    if len(set(map(plain, named))) < len(named):
        raise SourceError("--label, --patient and --drop must each name a different column")
    if len(table.columns) > MAX_COLUMNS:
        raise SourceError(f"{file} has {len(table.columns):,} columns; the most is {MAX_COLUMNS:,}")
    # A column with no header holds a program's row numbers, or nothing.
    headers = sorted(table.columns.keys() - {"", *map(plain, dropped)})
    wanted = {f"f{place}": header for place, header in enumerate(headers)}
    identifiers = {plain(patient or ""), *PATIENT_COLUMNS}
    places = [place for place, header in enumerate(headers, 1) if header in identifiers]
    database.run(
        f"""CREATE TABLE cells AS
        SELECT row, place, CASE WHEN lower(text) NOT IN {EMPTY} THEN text END AS text
        FROM (SELECT row, unnest(range(1, {len(headers) + 1})) AS place,
            unnest([{", ".join(wanted)}]) AS text FROM ({table.as_saved(wanted, ())}));
        CREATE VIEW measured AS FROM cells WHERE NOT list_contains({places}::INT[], place)""",
        reading=file,
    )
    casting.read_numbers(database, "measured", "text", site, file)
    found = database.run("""
        SELECT coalesce(text, '') AS text, coalesce(number, 'nan'::DOUBLE) AS number
        FROM cells LEFT JOIN numbers USING (text) ORDER BY place, row
    """).fetchnumpy()
    if not len(found["text"]):
        raise SourceError(f"{file} has no rows")
    texts, numbers = (np.asarray(each).reshape(len(headers), -1) for each in found.values())
    return dict(zip(headers, texts, strict=True)), dict(zip(headers, numbers, strict=True))
