"""Reading old scores and the audit trail from the archive."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import format_time
from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.archive.files import Archive, rows_of
from bsiwatch.formats.archive.tables import INSTANT
from bsiwatch.scoring.results import Result
from bsiwatch_service.patients.score_log import HistoryEntry, in_order
from bsiwatch_service.store.codec import StoredScore


def open_archive(folder: Path, identity: str) -> Archive:
    """Open the archive, if it is the one that this service's Redis drains to."""
    archive = Archive(folder)
    if (archive.identity or "") != identity:
        raise BsiwatchError(
            "Redis drains to another one: give every replica the same --archive-dir"
        )
    return archive


def read_history(
    archive: Archive,
    identifiers: Sequence[Patient],
    bounds: tuple[int | None, int | None],
    kinds: Sequence[bool],
    limit: int,
) -> list[HistoryEntry] | None:
    """Return at least the newest `limit` scores of each kind, oldest first.

    None means that the patient was never scored. The surviving identifier must come first.
    """
    of_patient = rows_of(identifiers)
    entries = []
    for official in kinds:
        where = (
            of_patient & _within(*bounds) & (pc.field("champion") if official else pc.scalar(True))
        )
        table = _whole_times(archive.read_sparse("hours" if official else "scores", where))
        newest = table.sort_by([("at", "descending"), ("revision", "descending")])
        rows = newest.slice(0, limit * len(identifiers)).to_pylist()
        rows.sort(key=lambda row: Patient(row["authority"], row["patient"]) == identifiers[0])
        if official:
            # Where merged patients both have an official score for one hour, the survivor's stands.
            rows = list({row["at"]: row for row in rows}.values())
        entries += [HistoryEntry(_stored_score(row), official) for row in rows]
    return (
        in_order(entries)
        if entries or len(archive.read("scores", ["arrival"], of_patient))
        else None
    )


def read_audit(
    archive: Archive,
    identifiers: Sequence[Patient] | None,
    by: str | None,
    bounds: tuple[int | None, int | None],
    limit: int,
) -> list[dict[str, Any]]:
    """Return audit entries, newest first."""
    where = (pc.field("kind") == "audit") & _within(*bounds)
    if identifiers is not None:
        where &= rows_of(identifiers)
    if by is not None:
        where &= pc.starts_with(pc.field("body"), orjson.dumps({"by": by})[:-1].decode())
    rows = _whole_times(archive.read("records", where=where)).sort_by([("at", "descending")])
    return [
        {
            "at": format_time(row["at"]),
            "patient": row["patient"],
            "authority": row["authority"] or None,
            **orjson.loads(row["body"]),
        }
        for row in rows.slice(0, limit).to_pylist()
    ]


def _within(since: int | None, until: int | None) -> pc.Expression:
    where = pc.scalar(True)
    if since is not None:
        where &= pc.field("at") >= pa.scalar(since, INSTANT)
    if until is not None:
        where &= pc.field("at") <= pa.scalar(until, INSTANT)
    return where


def _whole_times(rows: pa.Table) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index("at"), "at", rows["at"].cast(pa.int64()))


def _stored_score(row: dict[str, Any]) -> StoredScore:
    attributions = np.array(row["attributions"], "<f4").tobytes()
    fields = (row[name] for name in Result._fields[:5])
    flags = orjson.loads(row["flags"] or "[]")
    result = Result._make((*fields, attributions, bytes(row["data_age_hours"]), flags))
    return StoredScore(row["revision"], row["model"], row["mode"], result)
