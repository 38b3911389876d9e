"""From rows with a code, a number and a unit to the table `observations`, in catalogue units."""

from collections.abc import Mapping

from bsiwatch.clinical.catalogue import MILLION, Catalogue, variable_code
from bsiwatch.clinical.codes import default_unit, spelt_unit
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
    """Make the table `codes` (what each local code is), and the SQL function `conversion`."""
    code_rows: list[tuple[object, ...]] = []
    for local, code in codes.items():
        if code.variable == IGNORE:
            code_rows.append((local, IGNORE, 0, 0.0, 0.0, False, False))
            continue
        variable = catalogue[code.variable]
        number = variable_code(variable.name)
        limits = variable.low, variable.high, variable.zero
        validated_only = site.validated_vitals_only and variable.kind != "lab"
        code_rows.append((local, variable.name, number, *limits, validated_only))
    types = {"local": "VARCHAR", "variable": "VARCHAR", "code": "USMALLINT"}
    types |= {"low": "DOUBLE", "high": "DOUBLE", "zero": "BOOLEAN", "validated_only": "BOOLEAN"}
    database.put("codes", types, code_rows)

    def conversion(local: str, unit: str) -> list[float]:
        """What to subtract, multiply by and divide by, or nothing if the unit is not known."""
        code = codes.get(local)
        if code is None or code.variable == IGNORE:
            return []
        variable = catalogue[code.variable]
        unit = unit or default_unit(variable, code.unit, site) or ""
        found = variable.find_conversion(spelt_unit(unit, site))
        return [found.subtract, found.multiply, found.divide] if found else []

    # Without side effects, DuckDB would call it again for each of the three numbers.
    database.connection.create_function("conversion", conversion, side_effects=True)


def insert(rows: str) -> str:
    """SQL that adds `rows`, each with the first `reason` that it cannot be used, if any.

    They have file, row, patient, time, recorded, local, number, is_limit, unit, status, id and
    trouble. The arithmetic is that of `Variable.millionths`, and each distinct unit is parsed once.
    """
    return f"""
        INSERT INTO observations
        WITH input_rows AS MATERIALIZED ({rows}),
            conversions AS MATERIALIZED (
                SELECT local, spelling, conversion(local, spelling) AS steps
                FROM (SELECT DISTINCT local, coalesce(unit, '') AS spelling FROM input_rows))
        SELECT file, row, patient, time, recorded, code,
            CASE WHEN reason IS NULL AND NOT withdrawn
                THEN round_even(value * {MILLION}, 0) ELSE 0 END,
            status, id, is_limit, reason
        FROM (
            SELECT *, (number - steps[1]) * steps[2] / steps[3] AS value,
                status = {RETRACTED} AND id IS NOT NULL AS withdrawn,
                CASE WHEN variable = '{IGNORE}' THEN '{IGNORED_BY_SITE}'
                    WHEN validated_only AND status = {STATUSES.index("preliminary")}
                        THEN '{IGNORED_BY_SITE}'
                    WHEN input_rows.local IS NULL THEN 'no variable'
                    WHEN variable IS NULL THEN 'unknown variable ' || left(input_rows.local, 40)
                    WHEN trouble IS NOT NULL THEN trouble
                    WHEN withdrawn THEN NULL
                    WHEN number IS NULL THEN variable || ' is not a number'
                    WHEN value IS NULL AND unit IS NULL THEN variable || ' has no unit'
                    WHEN value IS NULL THEN 'unknown unit ' || left(unit, 40) || ' for ' || variable
                    WHEN NOT (value BETWEEN low AND high OR (zero AND value = 0))
                        THEN variable || ' outside its plausible range' END AS reason
            FROM input_rows
            LEFT JOIN codes ON input_rows.local = codes.local
            LEFT JOIN conversions
                ON input_rows.local = conversions.local AND coalesce(unit, '') = spelling)
    """
