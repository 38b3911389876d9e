"""MIMIC-IV 2.2 and 3.x, as downloaded. Its shifted dates have no zone, and are read as UTC."""

from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bsiwatch.clinical.events import Admission, Culture, Discharge, Patient
from bsiwatch.clinical.schema import CultureStatus, Sex
from bsiwatch.clinical.times import DAY
from bsiwatch.clinical.versions import STATUSES
from bsiwatch.errors import SourceError
from bsiwatch.formats.source import ReadOptions
from bsiwatch.formats.tables import mimic_items, observations
from bsiwatch.formats.tables.database import literal
from bsiwatch.formats.tables.files import open_table, stem
from bsiwatch.formats.tables.mimic_items import BLOOD_CULTURES, CHART_ITEMS, LAB_ITEMS
from bsiwatch.formats.tables.source import TableSource

TABLES = ("icustays", "patients", "chartevents", "labevents", "microbiologyevents")
_SEXES: dict[str, Sex] = {"F": "female", "M": "male"}
_UNNAMED_GROWTH = "GROWTH SEEN ON A GRAM STAIN ONLY"


def _instant(column: str) -> str:
    return f"epoch_us(try_cast({column} AS TIMESTAMP))"


def find_tables(folder: Path) -> dict[str, Path] | None:
    """The tables of the one MIMIC-IV at most three folders down, or None if there is none."""
    patterns = ("icu/icustays.*", "*/icu/icustays.*", "*/*/icu/icustays.*", "*/*/*/icu/icustays.*")
    roots = sorted({file.parent.parent for pattern in patterns for file in folder.glob(pattern)})
    if len(roots) > 1:
        raise SourceError(f"{folder} holds more than one MIMIC-IV: name one, such as {roots[0]}")
    if not roots:
        return None
    files = sorted([*roots[0].glob("icu/*"), *roots[0].glob("hosp/*")])
    tables = {table: file for file in files if (table := stem(file)) in TABLES and file.is_file()}
    if absent := [table for table in TABLES if table not in tables]:
        raise SourceError(f"{roots[0]} lacks these MIMIC-IV tables: {', '.join(absent)}")
    return tables


class Mimic(TableSource):
    """A MIMIC-IV download as a source: its ICU stays, chart and lab items, and blood cultures."""

    kind = "mimic_iv"
    credit = "Tables in the layout of MIMIC-IV (Johnson et al., PhysioNet)."

    def __init__(self, files: Mapping[str, Path], options: ReadOptions) -> None:
        super().__init__(options)
        self._files = files
        # DuckDB cannot tell a gzip file's size, and would build its joins' hash tables from it.
        self.database.run("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        self._read_stays()
        rows = ((patient.identifier, index) for index, patient in enumerate(self.patients))
        self.database.put("people", {"subject_id": "VARCHAR", "patient_index": "INTEGER"}, rows)
        observations.put_codes(
            self.database,
            CHART_ITEMS | LAB_ITEMS | options.site.codes,
            options.catalogue,
            options.site,
        )
        # A gzip file unpacks on one core, so the other tables are read meanwhile.
        with ThreadPoolExecutor(1) as pool:
            charts = self._insert("chartevents", self._rows("chartevents", CHART_ITEMS))
            charted = pool.submit(self.database.run_in_background, charts, files["chartevents"])
            try:
                self._read_labs()
                self._read_cultures()
                charted.result()
            finally:
                self.database.interrupt()
        self.finish()

    def _select(self, table: str, *columns: str) -> str:
        opened = open_table(self.database, self._files[table], columns, "utf-8")
        return opened.select_strict(columns)

    def _read_stays(self) -> None:
        stays = self._select(
            "icustays", "subject_id", "stay_id", "first_careunit", "intime", "outtime"
        )
        people = self._select("patients", "subject_id", "gender", "anchor_age", "anchor_year")
        rows = self.database.run(
            f"""SELECT subject_id, stay_id, first_careunit, {_instant("intime")},
                {_instant("outtime")}, gender, try_cast(anchor_age AS INTEGER)
                + year(try_cast(intime AS TIMESTAMP)) - try_cast(anchor_year AS INTEGER)
            FROM ({stays}) LEFT JOIN ({people}) USING (subject_id) ORDER BY 1, 4""",
            reading=f"{self._files['icustays']} or {self._files['patients'].name}",
        ).fetchall()
        for subject, stay, unit, admitted, left, gender, age in rows:
            if None in (subject, stay, admitted, left, age):
                self.reject(
                    self._files["icustays"].name, None, "no identifier, intime, outtime or age"
                )
                continue
            patient = Patient("", subject)
            sex = _SEXES.get(gender, "unknown")
            self.facts.append(
                Admission(patient, admitted, stay, sex, age=float(age), location=unit)
            )
            self.facts.append(Discharge(patient, left, stay))
        self.patients = list(dict.fromkeys(fact.patient for fact in self.facts))

    def _read_cultures(self) -> None:
        file = self._files["microbiologyevents"]
        columns = ("subject_id", "micro_specimen_id", "chartdate", "charttime", "spec_type_desc")
        rows = self._select(
            "microbiologyevents", *columns, "storedate", "storetime", "test_name", "org_name"
        )
        specimens = self.database.run(
            f"""SELECT subject_id, micro_specimen_id, min({_instant("charttime")}),
                min({_instant("chartdate")}),
                max(coalesce({_instant("storetime")}, {_instant("storedate")} + {DAY - 1})),
                list(DISTINCT trim(org_name)) FILTER (org_name IS NOT NULL),
                bool_or(test_name LIKE '%Gram Stain%')
            FROM ({rows}) JOIN people USING (subject_id)
            WHERE spec_type_desc IN ({", ".join(map(literal, BLOOD_CULTURES))})
            GROUP BY 1, 2 ORDER BY 1, 2""",
            reading=file,
        ).fetchall()
        for subject, specimen, time, day, recorded, organisms, stained in specimens:
            # A bottle is stained only once it has flagged growth.
            names = tuple(sorted(organisms or ([_UNNAMED_GROWTH] if stained else [])))
            status: CultureStatus = "pending" if recorded is None and not names else "final"
            culture = Culture(Patient("", subject), time or day, specimen, status, names, recorded)
            if time is not None:
                self.facts.append(culture)
            else:
                self.reject(file.name, None, "a blood culture has no time of day")
                self.undated += [culture] if day is not None else []

    def _read_labs(self) -> None:
        """Read the labs, with the anion gap and the pCO2 as the feeds define them."""
        file = self._files["labevents"]
        headers = open_table(self.database, file, ["itemid"], "utf-8").columns
        extra = [column for column in ("specimen_id", "value") if column in headers]
        specimen = "specimen_id" if "specimen_id" in headers else "NULL"
        text = "value" if "value" in headers else "NULL::VARCHAR"
        rows = self._rows("labevents", [*LAB_ITEMS, mimic_items.GAS_SOURCE], *extra)
        venous = ", ".join(map(literal, mimic_items.VENOUS_SOURCES))

        def of_specimen(item: str) -> str:
            return f"max(number) FILTER (local = '{item}')"

        electrolytes = mimic_items.SODIUM, mimic_items.CHLORIDE, mimic_items.BICARBONATE
        self.database.run(
            f"""CREATE TABLE labs AS
            SELECT patient, time, recorded, local, number, unit,
                hash(patient, time, {specimen}) AS specimen,
                local = '{mimic_items.GAS_SOURCE}' AND {text} IN ({venous}) AS is_venous
            FROM ({rows});
            DELETE FROM labs WHERE local = '{mimic_items.GAS_SOURCE}' AND is_venous IS NOT true""",
            reading=file,
        )
        ((left_out,),) = self.database.rows(f"""
            DELETE FROM labs WHERE local = '{mimic_items.PCO2}'
                AND specimen IN (SELECT specimen FROM labs WHERE is_venous)""")
        self.ignored += Counter({f"{file.name}: venous pCO2": left_out})
        usable = f"""
            SELECT patient, time, recorded, local, number, unit FROM labs
            WHERE local NOT IN ('{mimic_items.GAS_SOURCE}', '{mimic_items.ANION_GAP}')
            UNION ALL
            SELECT min(patient), min(time), max(recorded), '{mimic_items.ANION_GAP}',
                {" - ".join(map(of_specimen, electrolytes))} AS gap, NULL
            FROM labs WHERE local IN {electrolytes} GROUP BY specimen HAVING gap IS NOT NULL"""
        self.database.run(self._insert("labevents", usable) + "; DROP TABLE labs", reading=file)

    def _rows(self, table: str, items: Iterable[str], *extra: str) -> str:
        """SQL for a table's rows of these items and of the site's own, with any `extra` columns."""
        # MIMIC numbers its lab items below 100,000, and its chart items above.
        added = (
            code for code in self.options.site.codes if (len(code) > 5) == (table == "chartevents")
        )
        columns = ("subject_id", "itemid", "charttime", "storetime", "valuenum", "valueuom")
        return f"""
            SELECT patient_index AS patient, {_instant("charttime")} AS time,
                {_instant("storetime")} AS recorded, itemid AS local,
                try_cast(valuenum AS DOUBLE) AS number, {", ".join(["valueuom AS unit", *extra])}
            FROM ({self._select(table, *columns, *extra)}) JOIN people USING (subject_id)
            WHERE itemid IN ({", ".join(map(literal, [*items, *added]))})"""

    def _insert(self, table: str, rows: str) -> str:
        """SQL that adds a table's `rows` to the observations."""
        return observations.insert(f"""
            SELECT {literal(self._files[table].name)} AS file, NULL AS row, *, false AS is_limit,
                NULL::VARCHAR AS id, {STATUSES.index("final")} AS status,
                CASE WHEN time IS NULL THEN 'charttime is not a time' END AS trouble
            FROM ({rows})""")
