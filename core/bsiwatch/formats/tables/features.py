"""A plain feature table: a row for each blood culture, with the latest labs and the result."""

from collections import Counter
from pathlib import Path

from bsiwatch.clinical.events import Admission, Discharge, Patient
from bsiwatch.clinical.schema import MAX_AGE
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.clinical.versions import STATUSES
from bsiwatch.errors import SourceError
from bsiwatch.formats.source import ReadOptions
from bsiwatch.formats.tables import casting, observations
from bsiwatch.formats.tables.database import literal, name
from bsiwatch.formats.tables.files import open_table, plain
from bsiwatch.formats.tables.source import TableSource
from bsiwatch.formats.tables.words import WordLookup

# The table has no times. Each row becomes a stay of one hour, and one patient's are 30 days apart.
_START = parse_time("2020-01-01T00:00:00Z")
_STAY_SPACING = 30 * 24 * HOUR
_MAX_ROWS_PER_PATIENT = 2000
OUTCOMES = dict.fromkeys(["1", "1.0", "yes", "y", "true", "positive"], True)
OUTCOMES |= dict.fromkeys(["0", "0.0", "no", "n", "false", "negative"], False)
EMPTY = "('na', 'n/a', 'nan', 'null')"


class FeatureTable(TableSource):
    """A table with a row for each blood culture, read as a source of one-hour stays.

    `outcomes` has the result for each stay. With no `patient` column, each row is a patient.
    """

    kind = "feature_table"

    def __init__(self, file: Path, label: str, reading: ReadOptions) -> None:
        super().__init__(reading._replace(lab_delay=0))
        self.outcomes: dict[str, bool] = {}
        self._file = file
        self._words = WordLookup(reading.site, reading.catalogue)
        site = reading.site
        local = site.columns.get("features", {})
        wanted = {field: local.get(field, field) for field in ("patient", "age", "sex")}
        wanted["outcome"] = label
        table = open_table(
            self.database, file, [label, wanted["age"], wanted["sex"]], site.encoding
        )
        others = [column for column in table.columns if column not in map(plain, wanted.values())]
        codes = {column: code for column in others if (code := self._words.code(column))}
        self.ignored.update(
            f"{file.name}: the column {column}" for column in others if column not in codes
        )
        if not codes:
            raise SourceError(
                f"no column of {file} is a variable: name them in the site map's [codes]"
            )

        fields = {f"value {column}": column for column in codes}
        rows = table.as_saved(wanted | fields, ["outcome", "age", "sex", *(local.keys() & wanted)])
        self.database.run(
            f"""CREATE TABLE wide AS {rows};
            CREATE TABLE cells AS
            FROM (UNPIVOT wide ON age, {", ".join(map(name, fields))} INTO NAME field VALUE text)
            WHERE lower(text) NOT IN {EMPTY}""",
            reading=file,
        )
        casting.read_numbers(self.database, "cells", "text", site, file)
        self._read_rows()
        observations.put_codes(self.database, codes, reading.catalogue, site)
        self.database.run(
            observations.insert(f"""
            SELECT {literal(file.name)} AS file, row, patient_index AS patient, time,
                NULL::BIGINT AS recorded, field[7:] AS local, number, is_limit,
                NULL::VARCHAR AS unit, NULL::VARCHAR AS id,
                {STATUSES.index("final")} AS status, NULL::VARCHAR AS trouble
            FROM cells JOIN used USING (row) LEFT JOIN numbers USING (text) WHERE field <> 'age'""")
        )
        self.finish()

    def _read_rows(self) -> None:
        indexes: dict[Patient, int] = {}
        row_counts: Counter[Patient] = Counter()
        used = []
        for row, identifier, age, sex, outcome in self.database.rows("""
            SELECT row, patient, number, sex, outcome
            FROM wide LEFT JOIN numbers ON age = text ORDER BY row
        """):
            patient = Patient("", identifier or f"row-{row}")
            stay = f"row-{row}"
            if (result := OUTCOMES.get(plain(outcome or ""))) is None:
                self.reject(self._file.name, row, "the label is not 1 or 0, or yes or no")
            elif age is None or not 0 <= age <= MAX_AGE:
                self.reject(self._file.name, row, f"age is not a number from 0 to {MAX_AGE}")
            elif row_counts[patient] >= _MAX_ROWS_PER_PATIENT:
                self.reject(
                    self._file.name, row, f"the patient has over {_MAX_ROWS_PER_PATIENT} rows"
                )
            else:
                if (known_sex := self._words.sex(sex)) is None:
                    self.assumed[f"rows with the sex {sex[:20]!r}, taken as unknown"] += 1
                time = _START + row_counts[patient] * _STAY_SPACING
                row_counts[patient] += 1
                self.facts.append(Admission(patient, time, stay, known_sex or "unknown", age=age))
                self.facts.append(Discharge(patient, time + HOUR, stay))
                self.outcomes[stay] = result
                used.append((row, indexes.setdefault(patient, len(indexes)), time))
        self.patients = list(indexes)
        self.database.put(
            "used", {"row": "BIGINT", "patient_index": "INTEGER", "time": "BIGINT"}, used
        )
