"""From the journal's entries to the archive's rows."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import MILLION, load_catalogue
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import parse_time
from bsiwatch.clinical.versions import STATUSES
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.formats.archive.tables import SCHEMAS, Table
from bsiwatch.scoring import eligibility
from bsiwatch_service.archive.journal import JournalEntry
from bsiwatch_service.patients.repository import ACCEPTED, JOURNALLED_ONLY
from bsiwatch_service.store import codec

# One event of `codec.pack_event`: an observation's version, variable, id and sender, or a fact.
_EVENT = re.compile(
    rb"o..(.{25})([^\x1e\x1f]*)(?:\x1e[^\0]*|\x1f[^\x1f]*\x1f([^\0]*))\0([^\0]*)\0|[cs]([^\0]*)\0",
    re.DOTALL,
)
_VERSION = np.dtype([("status", "u1"), ("time", "<f8"), ("millionths", "<f8"), ("recorded", "<f8")])
_Columns = dict[str, Any]


def tables_of(entries: Sequence[JournalEntry]) -> dict[Table, pa.Table]:
    kinds: dict[bytes, list[JournalEntry]] = {}
    for entry in entries:
        kinds.setdefault(entry[1][2], []).append(entry)  # each starts with its patient
    observations, facts = _events(kinds.pop(b"revision", []))
    facts += map(_merge, kinds.pop(b"merge", []))
    hours = kinds.pop(b"hourly", []) + kinds.pop(b"challenger", [])
    scores = kinds.pop(b"score", [])
    records = kinds.pop(b"record", [])
    if kinds:
        raise ValueError("the journal has entries of a kind that this release does not know")
    return {
        "observations": _table("observations", observations),
        "facts": pa.Table.from_pylist(facts, SCHEMAS["facts"]),
        "scores": _table("scores", _scores(scores)),
        "hours": _table("hours", _scores(hours) | _contexts(hours)),
        "records": _table("records", _heads(records) | _records(records)),
    }


def _table(name: Table, columns: _Columns) -> pa.Table:
    schema = SCHEMAS[name]
    return pa.table({each: columns[each] for each in schema.names}).cast(schema)


def _arrival(identifier: bytes) -> int:
    milliseconds, _, number = identifier.partition(b"-")
    return int(milliseconds) << 20 | int(number)


def _heads(entries: Sequence[JournalEntry]) -> _Columns:
    members = orjson.loads(b"[%b]" % b",".join([f[1] or b"[null,null]" for _, f in entries]))
    return {
        "arrival": pa.array([_arrival(identifier) for identifier, _ in entries], pa.int64()),
        "authority": pa.array([each[0] for each in members], pa.string()),
        "patient": pa.array([each[1] for each in members], pa.string()),
    }


def _events(entries: Sequence[JournalEntry]) -> tuple[_Columns, list[dict[str, Any]]]:
    """An entry is patient, revision, received_at, events, and a letter for each event."""
    found = _EVENT.findall(b"".join([fields[7] for _, fields in entries]))
    letters = np.frombuffer(b"".join([fields[9] for _, fields in entries]), np.uint8)
    if len(found) != len(letters):
        raise ValueError("the journal has events that this release cannot read")
    counts = np.array([len(fields[9]) for _, fields in entries], np.int64)
    owners = np.arange(len(entries)).repeat(counts)
    positions = np.arange(len(found)) - (np.cumsum(counts) - counts)[owners]
    versions, variables, ids, senders, rows = (
        pa.array([each[group] for each in found], pa.binary()) for group in range(5)
    )
    stored = np.isin(letters, (ACCEPTED, JOURNALLED_ONLY))
    is_fact = pc.binary_length(rows).to_numpy() > 0
    kept = np.flatnonzero(stored & ~is_fact)
    numbers = np.frombuffer(versions.buffers()[2] or b"", _VERSION, (~is_fact).sum())
    numbers = numbers[stored[~is_fact]]
    heads = _heads(entries) | {"received_at": pa.array([int(f[5]) for _, f in entries], pa.int64())}
    unrecorded = np.isinf(numbers["recorded"])
    observations = {name: column.take(owners[kept]) for name, column in heads.items()} | {
        "position": positions[kept],
        "time": numbers["time"].astype(np.int64),
        "sender": _text_or_null(senders.take(kept)),
        "variable": variables.take(kept),
        "value": numbers["millionths"] / MILLION,
        "status": pa.array(STATUSES).take(numbers["status"].copy()),
        "recorded_at": pa.array(
            np.where(unrecorded, 0, numbers["recorded"]).astype(np.int64), mask=unrecorded
        ),
        "id": _text_or_null(ids.take(kept)),
    }
    facts = []
    catalogue = load_catalogue()
    for row in np.flatnonzero(stored & is_fact).tolist():
        identifier, fields = entries[owners[row]]
        event = codec.unpack_fact(Patient(*orjson.loads(fields[1])), found[row][4])
        sent = event_to_json(event, catalogue)
        facts.append(_fact(identifier, int(positions[row]), int(fields[5]), sent))
    return observations, facts


def _merge(entry: JournalEntry) -> dict[str, Any]:
    identifier, fields = entry
    return _fact(identifier, 0, int(fields[5]), orjson.loads(fields[3]))


def _fact(identifier: bytes, position: int, received: int, sent: dict[str, Any]) -> dict[str, Any]:
    return {
        "arrival": _arrival(identifier),
        "authority": sent.get("authority", ""),
        "patient": sent["patient"],
        "position": position,
        "received_at": received,
        "time": parse_time(sent["time"]),
        "sender": sent.get("sender"),
        "type": sent["type"],
        "event": orjson.dumps(sent).decode(),
    }


def _scores(entries: Sequence[JournalEntry]) -> _Columns:
    stored_score = [codec.unpack_score(fields[3]) for _, fields in entries]
    results = [each.result for each in stored_score]
    verdicts = pa.array([each.verdict for each in results], pa.int8())
    return _heads(entries) | {
        "stay": [each.stay for each in results],
        "at": pa.array([each.at for each in results], pa.int64()),
        "icu_hour": [each.icu_hour for each in results],
        "status": pa.array(eligibility.STATUSES).take(verdicts),
        "verdict": verdicts,
        "risk": [each.risk for each in results],
        "model": [each.model for each in stored_score],
        "mode": [each.mode for each in stored_score],
        "revision": [each.revision for each in stored_score],
        "attributions": _lists([each.attributions for each in results], "<f4"),
        "data_age_hours": _lists([each.data_ages for each in results], "u1"),
        "flags": [orjson.dumps(each.flags) if each.flags else None for each in results],
    }


def _contexts(entries: Sequence[JournalEntry]) -> _Columns:
    parts = [(f[5] if f[5:] else _no_context(f[3])).partition(b"\0") for _, f in entries]
    return {
        "champion": [fields[2] == b"hourly" for _, fields in entries],
        "location": [location.decode() or None for location, _, _ in parts],
        "latest_values": _lists([values for _, _, values in parts], "<f4"),
    }


def _no_context(score: bytes) -> bytes:
    """An hourly entry may lack its location and values, which are then unknown."""
    variables = len(codec.unpack_score(score).result.data_ages)
    return b"\0" + np.full(variables, np.nan, "<f4").tobytes()


def _records(entries: Sequence[JournalEntry]) -> _Columns:
    return {
        "kind": [fields[3] for _, fields in entries],
        "at": pa.array([int(fields[5]) for _, fields in entries], pa.int64()),
        "body": [fields[7] for _, fields in entries],
    }


def _lists(packed: Sequence[bytes], kind: str) -> pa.ListArray:
    flat: NDArray[Any] = np.frombuffer(b"".join(packed), kind)
    offsets = np.cumsum([0, *map(len, packed)]) // flat.itemsize
    return pa.ListArray.from_arrays(offsets.astype(np.int32), flat)


def _text_or_null(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, b""), None, texts)
