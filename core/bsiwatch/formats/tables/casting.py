"""Casting a staged table's text to instants and numbers, with one convention for a whole source."""

from collections.abc import Mapping, Sequence
from datetime import date

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import DAY, MINUTE, local_instants, to_datetime
from bsiwatch.errors import SourceError
from bsiwatch.formats.tables import dates
from bsiwatch.formats.tables.database import Database, name

_QUARTER = 15 * MINUTE  # Every daylight-saving change falls on a quarter-hour.
CLOCK_CHANGE = "falls in a change of the clocks, so it needs a UTC offset"
NO_CLOCK = "has no time of day"
UNREADABLE = "is not a date and time"


def read_times(database: Database, columns: Mapping[str, Sequence[str]], site: SiteMap) -> None:
    """Make the table `times`: each `text` in these columns, its `instant`, and any `trouble`.

    Only the distinct dates, clock times and quarter-hours pass through Python. A text with no time
    of day gets its day's start, and one in a daylight-saving change gets the earlier instant.
    """
    texts = " UNION ".join(
        f"SELECT {name(column)} AS text FROM {table}"
        for table, names in columns.items()
        for column in names
    )
    database.run(rf"""
        CREATE TABLE parts AS
        SELECT text, part.day, part.clock FROM (
            SELECT text, regexp_extract(
                regexp_replace(text, '^(\d{{8}})T?(\d\d)(\d\d)(\d\d)?', '\1 \2:\3:\4'),
                '^(.*?)(?:[ T,]+(\d\d?:\d\d.*))?$', ['day', 'clock']) AS part
            FROM (SELECT DISTINCT text FROM ({texts}) WHERE text IS NOT NULL))
    """)
    days = [day for (day,) in database.rows("SELECT DISTINCT day FROM parts")]
    order = dates.day_order(days, site.date_order)
    parsed_days = ((text, dates.read_date(text, order, first_year=1770)) for text in days)
    database.put(
        "days",
        {"day": "VARCHAR", "iso": "VARCHAR", "start": "BIGINT"},
        (
            (text, day.isoformat(), (day - date(1970, 1, 1)).days * DAY)
            for text, day in parsed_days
            if day
        ),
    )
    clocks = [clock for (clock,) in database.rows("SELECT DISTINCT clock FROM parts")]
    parsed_clocks = ((text, dates.read_clock(_without_empty_seconds(text))) for text in clocks)
    types = {"clock": "VARCHAR", "since": "BIGINT", "utc_offset": "BIGINT"}
    database.put("clocks", types, ((text, *clock) for text, clock in parsed_clocks if clock))
    database.run(f"""
        CREATE TABLE local AS
        SELECT text, clock, iso, since, utc_offset, start + coalesce(since, 0) AS local,
            floor((start + coalesce(since, 0)) / {_QUARTER})::BIGINT AS quarter
        FROM parts LEFT JOIN days USING (day) LEFT JOIN clocks USING (clock)
    """)
    _read_zone(database, site)
    database.run(f"""
        CREATE TABLE times AS
        SELECT text, iso, local - coalesce(utc_offset, zone_offset, 0) AS instant,
            CASE WHEN local IS NULL OR (clock <> '' AND since IS NULL) THEN '{UNREADABLE}'
                WHEN clock = '' THEN '{NO_CLOCK}'
                WHEN iso < '1900' THEN '{UNREADABLE}'
                WHEN utc_offset IS NULL AND changing THEN '{CLOCK_CHANGE}' END AS trouble
        FROM local LEFT JOIN zone USING (quarter);
        DROP TABLE parts; DROP TABLE local
    """)


def _without_empty_seconds(clock: str) -> str:
    """Drop the trailing colon that splitting a compact time such as 202603020800 leaves."""
    return clock[:5] + clock[6:] if clock[5:6] == ":" and not clock[6:7].isdigit() else clock


def _read_zone(database: Database, site: SiteMap) -> None:
    quarters = []
    if site.timezone is not None:
        naive = "SELECT DISTINCT quarter FROM local WHERE utc_offset IS NULL AND local IS NOT NULL"
        for (quarter,) in database.rows(naive):
            earlier, later = local_instants(to_datetime(quarter * _QUARTER), site.timezone)
            quarters.append((quarter, quarter * _QUARTER - earlier, earlier != later))
    elif example := database.rows("""
        SELECT text FROM local WHERE since IS NOT NULL AND utc_offset IS NULL
            AND text NOT IN (SELECT text FROM zoneless) LIMIT 1
    """):
        raise SourceError(
            f"times such as {example[0][0]!r} have no UTC offset: "
            "give --timezone, such as Europe/Vienna or UTC"
        )
    database.put(
        "zone", {"quarter": "BIGINT", "zone_offset": "BIGINT", "changing": "BOOLEAN"}, quarters
    )


def read_numbers(database: Database, table: str, column: str, site: SiteMap, file: object) -> None:
    """Make the table `numbers`: each `text` in a column, its `number`, and whether it is a `limit`.

    A limit such as "<0.5" is taken as that number.
    """
    database.run(rf"""
        CREATE OR REPLACE TABLE numbers AS
        SELECT text, regexp_matches(text, '^[<>≤≥]') AS is_limit,
            replace(regexp_replace(text, '^[<>≤≥]=? *', ''), chr(8722), '-') AS digits
        FROM (SELECT DISTINCT {name(column)} AS text FROM {table})
    """)
    point = site.decimal or _decimal_mark(database, file)
    marks = {"point": point, "group": "," if point == "." else "."}
    pattern = (
        r"[-+]?(\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)?([{point}]\d*)?([eE][-+]?\d\d?)?"
    ).format(**marks)
    database.run(f"""
        CREATE OR REPLACE TABLE numbers AS
        SELECT text, is_limit, CASE WHEN regexp_full_match(digits, $${pattern}$$) THEN try_cast(
            replace(regexp_replace(digits, $$[{marks["group"]} ']$$, '', 'g'), ',', '.') AS DOUBLE
        ) END AS number FROM numbers
    """)


def _decimal_mark(database: Database, file: object) -> str:
    """Infer a file's decimal mark.

    A number such as 1,234 could have either, so it is read as the file's other numbers are.
    """

    def grouped(mark: str) -> str:
        return rf"regexp_full_match(digits, '[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+')"

    def decimal(mark: str) -> str:
        return rf"regexp_full_match(digits, '[-+]?[\d.,]*[{mark}]\d+') AND NOT {grouped(mark)}"

    tests = (decimal(","), decimal("."), grouped(","))
    examples = ", ".join(f"min(text) FILTER ({test})" for test in tests)
    ((comma, point, unclear),) = database.rows(f"SELECT {examples} FROM numbers")
    if (comma and point) or (unclear and not comma and not point):
        shown = f"both {comma!r} and {point!r}" if comma else repr(unclear)
        raise SourceError(
            f"{file} has {shown}, so its decimal mark is ambiguous: "
            'set decimal = "." or "," in the site map'
        )
    return "," if comma else "."
