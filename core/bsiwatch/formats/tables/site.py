"""Site tables: a hospital's own export of stays, observations and cultures."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bsiwatch.clinical.events import Culture, Patient, parse_event
from bsiwatch.clinical.organisms import MAX_STORED_LENGTH, Organisms
from bsiwatch.clinical.site_map import SiteMap, TableName
from bsiwatch.clinical.times import DAY, format_time
from bsiwatch.clinical.versions import STATUSES
from bsiwatch.errors import EventError, SourceError
from bsiwatch.formats.source import ReadOptions
from bsiwatch.formats.tables import casting, observations
from bsiwatch.formats.tables.culture_rows import join_rows
from bsiwatch.formats.tables.database import literal, name
from bsiwatch.formats.tables.files import open_table, plain
from bsiwatch.formats.tables.source import TableSource
from bsiwatch.formats.tables.words import WordLookup

# Each table has its required fields, and then its optional ones.
FIELDS: dict[TableName, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "stays": (
        ("patient", "stay", "admitted", "discharged", "sex"),
        ("birth_date", "age", "location", "bed", "disposition"),
    ),
    "observations": (
        ("patient", "time", "variable", "value"),
        ("unit", "recorded_at", "id", "status"),
    ),
    "cultures": (("patient", "specimen", "time", "status", "organism"), ("recorded_at",)),
}
_TIME_FIELDS = {
    "stays": ["admitted", "discharged", "birth_date"],
    "observations": ["time", "recorded_at"],
    "cultures": ["time", "recorded_at"],
}
_NAME = r"[^\x00-\x1f]{1,200}"


def headers(table: TableName, site: SiteMap) -> dict[str, str]:
    """The header that each field has at this site."""
    fields = [*FIELDS[table][0], *FIELDS[table][1]]
    local = site.columns.get(table, {})
    if unknown := local.keys() - fields:
        raise SourceError(
            f"the site map's [columns.{table}] has {min(unknown)}, "
            f"which is not one of {', '.join(fields)}"
        )
    return {field: local.get(field, field) for field in fields}


class SiteTables(TableSource):
    """A site's tables of stays, observations and cultures, in CSV or Parquet, as a source."""

    kind = "site_tables"
    dated = True

    def __init__(self, files: Mapping[TableName, Path], options: ReadOptions) -> None:
        super().__init__(options)
        self._files = files
        self._words = WordLookup(options.site, options.catalogue)
        self._organisms = Organisms(options.site.organisms)
        self.has_cultures = "cultures" in files
        for table in FIELDS:
            self._stage(table)
        database = self.database
        self._sizes = {
            table: database.rows(f"SELECT count(*) FROM raw_{table}")[0][0] for table in FIELDS
        }
        database.run(
            "CREATE TABLE zoneless AS SELECT birth_date AS text FROM raw_stays WHERE text NOTNULL"
        )
        time_columns = {f"raw_{table}": fields for table, fields in _TIME_FIELDS.items()}
        casting.read_times(database, time_columns, options.site)
        everyone = " UNION ".join(f"SELECT patient FROM raw_{table}" for table in FIELDS)
        database.run(f"""
            CREATE TABLE people AS
            SELECT patient AS text, row_number() OVER (ORDER BY patient) - 1 AS patient_index
            FROM ({everyone}) WHERE regexp_full_match(patient, '{_NAME}')
        """)
        names = database.rows("SELECT text FROM people ORDER BY patient_index")
        self.patients = [Patient("", text) for (text,) in names]
        self._read_stays()
        self._read_cultures()
        self._read_observations()
        self.finish()
        self._check_patients_without_stays()
        self._reject_unusable_tables()

    def _stage(self, table: TableName) -> None:
        wanted = headers(table, self.options.site)
        if table not in self._files:
            columns = ", ".join(f"{name(field)} VARCHAR" for field in wanted)
            self.database.run(f"CREATE TABLE raw_{table} ({columns}, row BIGINT)")
            return
        file = self._files[table]
        required = FIELDS[table][0]
        opened = open_table(
            self.database, file, [wanted[field] for field in required], self.options.site.encoding
        )
        rows = opened.as_saved(wanted, [*required, *self.options.site.columns.get(table, {})])
        self.database.run(f"CREATE TABLE raw_{table} AS {rows}", reading=file)
        if others := opened.columns.keys() - map(plain, wanted.values()) - {""}:
            self.ignored.update(f"{file.name}: the column {column}" for column in sorted(others))

    def _records(self, table: TableName) -> list[dict[str, Any]]:
        """A small table's rows. Each time is also read, as (instant, trouble, ISO date)."""
        times = ", ".join(
            f"(SELECT (instant, trouble, iso) FROM times WHERE text = raw.{field}) AS {field}_read"
            for field in _TIME_FIELDS[table]
        )
        result = self.database.run(f"SELECT *, {times} FROM raw_{table} AS raw ORDER BY row")
        columns = [column[0] for column in result.description]
        return [dict(zip(columns, map(_one_line, row), strict=True)) for row in result.fetchall()]

    def _time(self, row: dict[str, Any], column: str, *allowed: str) -> str | None:
        if row[column] is None:
            return None
        instant, trouble, _ = row[f"{column}_read"]
        # An ambiguous time is accepted, because losing a stay or a culture would do more harm.
        if trouble == casting.CLOCK_CHANGE:
            self.assumed["stay and culture times in a clock change, read as the earlier"] += 1
        elif trouble is not None and trouble not in allowed:
            raise EventError(f"{column} {trouble}")
        return format_time(instant)

    def _read_stays(self) -> None:
        if (file := self._files.get("stays")) is None:
            return
        casting.read_numbers(self.database, "raw_stays", "age", self.options.site, file)
        ages = dict(self.database.rows("SELECT text, number FROM numbers"))
        admitted: dict[tuple[str, str], int] = {}
        for row in self._records("stays"):
            try:
                events = [
                    parse_event(sent, self.options.catalogue) for sent in self._stay(row, ages)
                ]
                if len(events) == 2 and events[1].time < events[0].time:
                    raise EventError("discharged is before admitted")
                if (
                    admitted.setdefault((row["patient"], row["stay"]), events[0].time)
                    != events[0].time
                ):
                    raise SourceError(
                        f"{file}, row {row['row']}: the stay {row['stay']} is admitted twice; "
                        "give each unit's part of it a stay of its own"
                    )
                self.facts += events  # type: ignore[arg-type]
            except EventError as error:
                self.reject(file.name, row["row"], error.code)

    def _stay(self, row: dict[str, Any], ages: dict[str, float | None]) -> list[dict[str, Any]]:
        if (sex := self._words.sex(row["sex"])) is None:
            self.assumed[f"stays with the sex {row['sex'][:20]!r}, taken as unknown"] += 1
        ids = {"patient": row["patient"], "stay": row["stay"]}
        admission = {"type": "admission", **ids, "time": self._time(row, "admitted")}
        admission |= {"sex": sex or "unknown", "location": row["location"], "bed": row["bed"]}
        if admission["time"] is None:
            raise EventError("admitted is empty")
        if row["birth_date"] is not None:
            admission["birth_date"] = row["birth_date_read"][2] or row["birth_date"]
        else:
            admission["age"] = ages.get(row["age"])
        if (discharged := self._time(row, "discharged")) is None:
            return [admission]
        return [
            admission,
            {"type": "discharge", **ids, "time": discharged, "disposition": row["disposition"]},
        ]

    def _read_cultures(self) -> None:
        timed: list[Culture] = []
        for row in self._records("cultures"):
            try:
                if row["time"] is None:
                    raise EventError("time is empty")
                if (status := self._words.status(row["status"] or "")) is None:
                    raise EventError(f"unknown status {(row['status'] or '')[:40]}")
                # A result with only a day is not known before that day ends.
                recorded = self._time(row, "recorded_at", casting.NO_CLOCK)
                if recorded and row["recorded_at_read"][1] == casting.NO_CLOCK:
                    recorded = format_time(row["recorded_at_read"][0] + DAY - 1)
                sent = {"type": "culture", "patient": row["patient"], "specimen": row["specimen"]}
                sent |= {"time": self._time(row, "time", casting.NO_CLOCK), "recorded_at": recorded}
                sent |= {
                    "status": status,
                    "organisms": [self._organism(row["organism"])] if row["organism"] else [],
                }
                culture = parse_event(sent, self.options.catalogue)
                assert isinstance(culture, Culture)
                if row["time_read"][1] == casting.NO_CLOCK:
                    self.undated.append(culture)
                    raise EventError(f"time {casting.NO_CLOCK}")
                timed.append(culture)
            except EventError as error:
                self.reject(self._files["cultures"].name, row["row"], error.code)
                # Whatever it showed, its day must not pass for a negative one.
                drawn, trouble, _ = row["time_read"] or (None, None, None)
                if drawn is not None and trouble != casting.NO_CLOCK and row["patient"]:
                    patient = Patient("", row["patient"])
                    specimen = f"row {row['row']}"
                    self.undated.append(Culture(patient, drawn, specimen, "pending", ()))
        self.facts += join_rows(timed)
        known = set(self.patients)
        self.undated = [culture for culture in join_rows(self.undated) if culture.patient in known]

    def _organism(self, text: str) -> str:
        return text if len(text) <= MAX_STORED_LENGTH else self._organisms.storable(text)

    def _read_observations(self) -> None:
        if (file := self._files.get("observations")) is None:
            return
        database = self.database
        site = self.options.site
        if file.suffix.lower() == ".parquet" and site.decimal is None:
            site = site.model_copy(update={"decimal": "."})
        casting.read_numbers(database, "raw_observations", "value", site, file)

        def distinct(column: str) -> list[str]:
            sql = f"SELECT DISTINCT {column} FROM raw_observations WHERE {column} IS NOT NULL"
            return [word for (word,) in database.rows(sql)]

        codes = {word: code for word in distinct("variable") if (code := self._words.code(word))}
        observations.put_codes(database, codes, self.options.catalogue, site)
        statuses = ((word, self._words.status(word)) for word in distinct("status"))
        numbered = [
            (word, STATUSES.index("retracted" if status == "cancelled" else status))
            for word, status in statuses
            if status is not None and status != "pending"
        ]
        database.put("statuses", {"word": "VARCHAR", "rank": "TINYINT"}, numbered)
        database.run(
            observations.insert(f"""
            SELECT {literal(file.name)} AS file, row, patient_index AS patient,
                drawn.instant AS time, recording.instant AS recorded,
                variable AS local, number, is_limit, unit, id,
                coalesce(rank, {STATUSES.index("final")}) AS status,
                CASE WHEN patient_index IS NULL THEN 'no usable patient'
                    WHEN raw.time IS NULL THEN 'time is empty'
                    WHEN drawn.trouble IS NOT NULL THEN 'time ' || drawn.trouble
                    WHEN recording.trouble IS NOT NULL THEN 'recorded_at ' || recording.trouble
                    WHEN raw.status IS NOT NULL AND rank IS NULL
                        THEN 'unknown status ' || left(raw.status, 40)
                    WHEN NOT regexp_full_match(id, '{_NAME}') THEN 'id is not short plain text'
                END AS trouble
            FROM raw_observations AS raw
            LEFT JOIN people ON raw.patient = people.text
            LEFT JOIN times AS drawn ON raw.time = drawn.text
            LEFT JOIN times AS recording ON raw.recorded_at = recording.text
            LEFT JOIN numbers ON raw.value = numbers.text
            LEFT JOIN statuses ON raw.status = word""")
        )

    def _reject_unusable_tables(self) -> None:
        """Raise if a table has rows but none is usable. A lone table is only being inspected."""
        for table, file in self._files.items() if len(self._files) > 1 else ():
            reasons = Counter(
                {
                    reason: count
                    for reason, count in self.skipped.items()
                    if reason.startswith(file.name)
                }
            )
            if 0 < reasons.total() == self._sizes[table]:
                raise SourceError(f"no row can be used in {reasons.most_common(1)[0][0]}")

    def _check_patients_without_stays(self) -> None:
        """Count the rows of patients with no stay, and raise if an identifier looks reformatted.

        A spreadsheet that dropped one table's leading zeros would otherwise unlink it silently.
        """
        if "stays" not in self._files:
            return
        known = {text for (text,) in self.database.rows("SELECT patient FROM raw_stays") if text}
        by_number = {_as_number(text): text for text in known}
        for table in ("observations", "cultures"):
            sql = f"SELECT patient, count(*) FROM raw_{table} WHERE patient NOTNULL GROUP BY 1"
            counts = dict(self.database.rows(sql))
            for text in counts.keys() - known:
                file = self._files[table].name
                twin = by_number.get(_as_number(text))
                if twin is not None and twin not in counts:
                    raise SourceError(
                        f"{file} has the patient {text} where the stays have {twin}: "
                        "export identifiers as text, so that they keep their form and leading zeros"
                    )
                self.ignored[f"{file}: patients with no stay"] += counts[text]
        self.database.run("DROP TABLE raw_observations; DROP TABLE times")


def _as_number(identifier: str) -> str:
    """What is left of an identifier whether or not a spreadsheet took it for a number."""
    return identifier.lstrip("0").removesuffix(".0")


def _one_line(cell: Any) -> Any:
    return re.sub(r"[\x00-\x1f]+", " ", cell).strip() or None if isinstance(cell, str) else cell
