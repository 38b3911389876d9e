"""Surveying site tables. DuckDB groups the rows, so only distinct values pass through Python."""

from pathlib import Path

from bsiwatch.clinical.codes import Meaning
from bsiwatch.clinical.events import Culture, Patient
from bsiwatch.clinical.site_map import IGNORE, TableName
from bsiwatch.errors import SourceError
from bsiwatch.formats.drafting.survey import LOCAL_TIME, Context, Survey
from bsiwatch.formats.drafting.toml_text import quote
from bsiwatch.formats.messages.translation import MAX_NAME_LENGTH
from bsiwatch.formats.tables import casting
from bsiwatch.formats.tables.database import Database, literal
from bsiwatch.formats.tables.files import open_table, plain
from bsiwatch.formats.tables.site import FIELDS, headers
from bsiwatch.formats.tables.words import WordLookup

_TIME_FIELDS = ("time", "recorded_at", "admitted", "discharged")
_IDENTIFIER_FIELDS = ("patient", "stay")
# bsiwatch does not read these columns, but they say what a code is.
_DESCRIBING_HEADERS = {
    "label": ("label", "description", "variable_name", "test_name", "display"),
    "source": ("specimen", "specimen_type", "fluid"),
    "panel": ("panel", "category"),
}


def survey_table(table: TableName, file: Path, survey: Survey) -> None:
    """Add one table to a survey. A column that is absent is noted, and the rest are still read."""
    database = Database()
    wanted = _stage(database, table, file, survey)
    survey.records["table row"] += database.rows("SELECT count(*) FROM raw")[0][0]

    def counts(field: str) -> list[tuple[str, int]]:
        sql = f"SELECT {field}, count(*) FROM raw WHERE {field} NOTNULL GROUP BY 1 ORDER BY 1"
        return database.rows(sql) if field in wanted else []

    for field in _IDENTIFIER_FIELDS:
        for text, _ in counts(field):
            survey.patient_words.add_number(text)
    is_local = " OR ".join(
        f"regexp_full_match({field}, {literal(LOCAL_TIME.pattern)})"
        for field in _TIME_FIELDS
        if field in wanted
    )
    survey.local_table_times += database.rows(f"SELECT count(*) FROM raw WHERE {is_local}")[0][0]
    words = WordLookup(survey.site, survey.catalogue)
    for field, lookup in (("sex", words.sex), ("status", words.status)):
        survey.words[field].update({word: n for word, n in counts(field) if lookup(word) is None})
    if table == "cultures":
        sql = "SELECT organism, status, count(*) FROM raw WHERE organism NOTNULL GROUP BY ALL"
        for organism, word, count in database.rows(f"{sql} ORDER BY ALL"):
            status = words.status(word or "") or "final"
            survey.add_culture(Culture(Patient("", ""), 0, "", status, (organism,)), count)
    elif table == "observations":
        _survey_observations(database, file, words, survey)


def _stage(database: Database, table: TableName, file: Path, survey: Survey) -> dict[str, str]:
    """Copy a file to the table `raw`, and return the header of each of its fields."""
    wanted = headers(table, survey.site)
    required = FIELDS[table][0]
    opened = open_table(database, file, [wanted[field] for field in required], survey.site.encoding)
    if absent := [field for field in required if plain(wanted[field]) not in opened.columns]:
        others = sorted(opened.columns.keys() - map(plain, wanted.values()) - {""})
        survey.column_notes.append(
            f"The {table} table has no column for {', '.join(absent)}: name yours under "
            f"[columns.{table}]. Its other columns: {', '.join(map(quote, others)) or 'none'}"
        )
    for field, choices in _DESCRIBING_HEADERS.items():
        wanted[field] = next((name for name in choices if name in opened.columns), choices[0])
    database.run(f"CREATE TABLE raw AS {opened.as_saved(wanted, ())}", reading=file)
    return wanted


def _survey_observations(database: Database, file: Path, words: WordLookup, survey: Survey) -> None:
    site = survey.site
    with_point = site.model_copy(update={"decimal": site.decimal or "."})
    try:
        is_parquet = file.suffix.lower() == ".parquet"
        casting.read_numbers(database, "raw", "value", with_point if is_parquet else site, file)
    except SourceError:
        survey.faults["a table's numbers, whose decimal mark is ambiguous: set decimal"] += 1
        database.run("UPDATE raw SET value = NULL WHERE regexp_matches(value, '[.,]')")
        casting.read_numbers(database, "raw", "value", with_point, file)
    rows = database.rows("""
        SELECT variable, coalesce(label, ''), coalesce(source, ''), coalesce(panel, ''),
            coalesce(unit, ''), number, count(*)
        FROM raw LEFT JOIN numbers ON raw.value = numbers.text
        GROUP BY ALL ORDER BY ALL
    """)
    # Tables ignore a code's case, so one line of the site map would cover all these spellings.
    spellings: dict[str, str] = {}
    for word, label, source, panel, unit, number, count in rows:
        if word is None:
            survey.faults["an observation with no variable"] += count
            continue
        coding = "", spellings.setdefault(plain(word), word)
        if (code := words.code(word)) is None:
            meaning = Meaning("unmapped", word)
            survey.table_codes.add(coding)
        elif code.variable == IGNORE:
            continue
        else:
            meaning = Meaning("accepted", code.variable, code.unit)
        specimen = survey.measurements.vocabulary.specimen((), source).kind
        context = Context(f"{source[:MAX_NAME_LENGTH]} {panel[:MAX_NAME_LENGTH]}", specimen)
        survey.add_result([coding], meaning, label, number, [unit], context, count)
