"""From rows with a code, a number and a unit to the table `observations`, in catalogue units."""

from collections.abc import Mapping

from bsiwatch.clinical.catalogue import MILLION, Catalogue, variable_code
from bsiwatch.clinical.site_map import IGNORE, Code, SiteMap
from bsiwatch.clinical.versions import STATUSES
from bsiwatch.formats.tables.database import Database

RETRACTED = STATUSES.index("retracted")
# Rows with this reason were left out on purpose. Every other reason is a fault.
IGNORED_BY_SITE = "the site map says so"

CREATE = """
    CREATE TABLE observations (
        file VARCHAR, row BIGINT, patient INTEGER, time BIGINT, recorded BIGINT, code USMALLINT,
        millionths BIGINT, status TINYINT, id VARCHAR, is_limit BOOLEAN, reason VARCHAR)
"""


def put_codes(
    database: Database, codes: Mapping[str, Code], catalogue: Catalogue, site: SiteMap
) -> None:
    """Make `codes` (what each local code is) and `conversions` (for each of its units)."""
    code_rows = []
    conversions = []
    for local, code in codes.items():
        if code.variable == IGNORE:
            code_rows.append((local, IGNORE, 0, 0.0, 0.0))
            continue
        variable = catalogue[code.variable]
        code_rows.append(
            (local, variable.name, variable_code(variable.name), variable.low, variable.high)
        )
        default = code.unit or site.default_units.get(variable.name, "")
        meanings = {unit: unit for unit in variable.conversions} | site.units
        for spelling, unit in (meanings | {"": site.units.get(default, default)}).items():
            if conversion := variable.conversions.get(unit):
                conversions.append(
                    (local, spelling, conversion.subtract, conversion.multiply, conversion.divide)
                )
    text = "VARCHAR"
    number = "DOUBLE"
    types = {"local": text, "variable": text, "code": "USMALLINT", "low": number, "high": number}
    database.put("codes", types, code_rows)
    types = {"local": text, "spelling": text, "minus": number, "times": number, "over": number}
    database.put("conversions", types, conversions)


def insert(rows: str) -> str:
    """SQL that adds `rows`, each with the first `reason` that it cannot be used, if any.

    They have file, row, patient, time, recorded, local, number, is_limit, unit, status, id and
    trouble. The arithmetic is that of `Variable.millionths`.
    """
    return f"""
        INSERT INTO observations
        SELECT file, row, patient, time, recorded, code,
            CASE WHEN reason IS NULL AND NOT withdrawn
                THEN round_even(value * {MILLION}, 0) ELSE 0 END,
            status, id, is_limit, reason
        FROM (
            SELECT *, (number - minus) * times / "over" AS value,
                status = {RETRACTED} AND id IS NOT NULL AS withdrawn,
                CASE WHEN variable = '{IGNORE}' THEN '{IGNORED_BY_SITE}'
                    WHEN input_rows.local IS NULL THEN 'no variable'
                    WHEN variable IS NULL THEN 'unknown variable ' || left(input_rows.local, 40)
                    WHEN trouble IS NOT NULL THEN trouble
                    WHEN withdrawn THEN NULL
                    WHEN number IS NULL THEN variable || ' is not a number'
                    WHEN times IS NULL AND unit IS NULL THEN variable || ' has no unit'
                    WHEN times IS NULL THEN 'unknown unit ' || left(unit, 40) || ' for ' || variable
                    WHEN NOT value BETWEEN low AND high
                        THEN variable || ' outside its plausible range' END AS reason
            FROM ({rows}) AS input_rows
            LEFT JOIN codes ON input_rows.local = codes.local
            LEFT JOIN conversions
                ON input_rows.local = conversions.local AND coalesce(unit, '') = spelling)
    """
