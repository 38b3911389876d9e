"""Cultures from tables that have a row for each organism."""

from collections.abc import Iterable

from bsiwatch.clinical.events import Culture


def join_rows(rows: Iterable[Culture]) -> list[Culture]:
    """Combine rows into one version of each specimen for each status and `recorded_at`.

    A later row of the same status adds its organism: a second bottle's "no growth" must not
    replace the first one's pathogen. Only a correction starts afresh, and later final rows add
    to the correction.
    """
    grown: dict[object, set[str]] = {}
    versions: dict[object, Culture] = {}
    for row in sorted(rows, key=_order):
        version = (row.patient, row.specimen, row.status, row.recorded_at)
        organisms = grown.setdefault(version if row.status == "corrected" else version[:3], set())
        organisms.update(row.organisms)
        if row.status == "corrected" and row.recorded_at is not None:
            grown[row.patient, row.specimen, "final"] = set(organisms)
        versions[version] = row._replace(organisms=tuple(sorted(organisms)))
    return list(versions.values())


def _order(row: Culture) -> tuple[int, bool]:
    return row.time if row.recorded_at is None else row.recorded_at, row.status == "corrected"
