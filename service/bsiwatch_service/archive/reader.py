"""Reading old scores and the audit trail from the archive."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import format_time
from bsiwatch.formats.archive.files import Archive, rows_of
from bsiwatch.formats.archive.tables import INSTANT
from bsiwatch.scoring.results import Result
from bsiwatch_service.store.codec import StoredScore, pack_score


def read_history(
    archive: Archive,
    identifiers: Sequence[Patient],
    bounds: tuple[int | None, int | None],
    kinds: Sequence[bool],
    limit: int,
) -> list[tuple[str, bool]] | None:
    """The newest `limit` of each kind, packed and in Base64, and whether each is official.

    None if the archive has never scored the patient. The surviving identifier comes first.
    """
    theirs = rows_of(identifiers)
    found = []
    for official in kinds:
        where = theirs & _within(*bounds) & (pc.field("champion") if official else pc.scalar(True))
        rows = archive.pick("hours" if official else "scores", where)
        newest = _whole_times(rows).sort_by([("at", "descending"), ("revision", "descending")])
        own = newest.slice(0, limit * len(identifiers)).to_pylist()
        own.sort(key=lambda row: Patient(row["authority"], row["patient"]) == identifiers[0])
        # Where merged patients both have an official score for one hour, the survivor's stands.
        own = list({row["at"]: row for row in own}.values()) if official else own
        found += [(b64encode(pack_score(_logged(row))).decode(), official) for row in own]
    return found if found or len(archive.read("scores", ["arrival"], theirs)) else None


def read_audit(
    archive: Archive,
    identifiers: Sequence[Patient] | None,
    by: str | None,
    bounds: tuple[int | None, int | None],
    limit: int,
) -> list[dict[str, Any]]:
    """Newest first."""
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


def _logged(row: dict[str, Any]) -> StoredScore:
    attributions = np.array(row["attributions"], "<f4").tobytes()
    fields = (row[name] for name in Result._fields[:5])
    flags = orjson.loads(row["flags"] or "[]")
    result = Result._make((*fields, attributions, bytes(row["data_age_hours"]), flags))
    return StoredScore(row["revision"], row["model"], row["mode"], result)
