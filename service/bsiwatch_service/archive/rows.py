"""Turning the journal's entries into the archive's rows."""

import re
from collections.abc import Sequence
from typing import Any, assert_never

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
from bsiwatch_service.archive.entries import (
    ChallengerEntry,
    Entry,
    EventsEntry,
    HourlyEntry,
    MergeEntry,
    RawEntry,
    RecordEntry,
    ScoreEntry,
    parse_entry,
)
from bsiwatch_service.patients.repository import ACCEPTED, JOURNALLED_ONLY
from bsiwatch_service.store import codec

# One event of `codec.pack_event`: an observation's version, variable, id and sender, or a fact.
_EVENT = re.compile(
    rb"o..(.{25})([^\x1e\x1f]*)(?:\x1e[^\0]*|\x1f[^\x1f]*\x1f([^\0]*))\0([^\0]*)\0|[cs]([^\0]*)\0",
    re.DOTALL,
)
_VERSION = np.dtype([("status", "u1"), ("time", "<f8"), ("millionths", "<f8"), ("recorded", "<f8")])
_Columns = dict[str, Any]


def tables_of(raw_entries: Sequence[RawEntry]) -> dict[Table, pa.Table]:
    commits: list[EventsEntry] = []
    merges: list[MergeEntry] = []
    scores: list[ScoreEntry] = []
    hours: list[HourlyEntry | ChallengerEntry] = []
    records: list[RecordEntry] = []
    for entry in map(parse_entry, raw_entries):
        match entry:
            case EventsEntry():
                commits.append(entry)
            case ScoreEntry():
                scores.append(entry)
            case HourlyEntry() | ChallengerEntry():
                hours.append(entry)
            case RecordEntry():
                records.append(entry)
            case MergeEntry():
                merges.append(entry)
            case _:
                assert_never(entry)
    observations, facts = _events(commits)
    facts += [_fact(entry, 0, orjson.loads(entry.merge)) for entry in merges]
    return {
        "observations": _table("observations", observations),
        "facts": pa.Table.from_pylist(facts, SCHEMAS["facts"]),
        "scores": _table("scores", _origins(scores) | _scores([entry.score for entry in scores])),
        "hours": _table("hours", _origins(hours) | _hours(hours)),
        "records": _table("records", _origins(records) | _records(records)),
    }


def _table(name: Table, columns: _Columns) -> pa.Table:
    schema = SCHEMAS[name]
    return pa.table({column: columns[column] for column in schema.names}).cast(schema)


def _arrival(entry: Entry) -> int:
    milliseconds, _, number = entry.id.partition(b"-")
    return int(milliseconds) << 20 | int(number)


def _origins(entries: Sequence[Entry]) -> _Columns:
    """Return the columns that every table starts with."""
    members = b",".join([entry.patient or b"[null,null]" for entry in entries])
    patients = orjson.loads(b"[%b]" % members)
    return {
        "arrival": pa.array(map(_arrival, entries), pa.int64()),
        "authority": pa.array([authority for authority, _ in patients], pa.string()),
        "patient": pa.array([identifier for _, identifier in patients], pa.string()),
    }


def _events(entries: Sequence[EventsEntry]) -> tuple[_Columns, list[dict[str, Any]]]:
    """Return the columns of the observations that were stored, and a row for each other event."""
    events = _EVENT.findall(b"".join([entry.events for entry in entries]))
    outcomes = np.frombuffer(b"".join([entry.outcomes for entry in entries]), np.uint8)
    if len(events) != len(outcomes):
        raise ValueError("the journal has events that this release cannot read")
    counts = np.array([len(entry.outcomes) for entry in entries], np.int64)
    owners = np.arange(len(entries)).repeat(counts)
    positions = np.arange(len(events)) - (np.cumsum(counts) - counts)[owners]
    versions, variables, ids, senders, packed_facts = (
        pa.array([event[group] for event in events], pa.binary()) for group in range(5)
    )
    stored = np.isin(outcomes, (ACCEPTED, JOURNALLED_ONLY))
    is_fact = pc.binary_length(packed_facts).to_numpy() > 0
    observed = np.flatnonzero(stored & ~is_fact)
    numbers = np.frombuffer(versions.buffers()[2] or b"", _VERSION, (~is_fact).sum())
    numbers = numbers[stored[~is_fact]]
    origins = _origins(entries)
    origins["received_at"] = pa.array([int(entry.received_at) for entry in entries], pa.int64())
    unrecorded = np.isinf(numbers["recorded"])
    observations = {name: column.take(owners[observed]) for name, column in origins.items()} | {
        "position": positions[observed],
        "time": numbers["time"].astype(np.int64),
        "sender": _text_or_null(senders.take(observed)),
        "variable": variables.take(observed),
        "value": numbers["millionths"] / MILLION,
        "status": pa.array(STATUSES).take(numbers["status"].copy()),
        "recorded_at": pa.array(
            np.where(unrecorded, 0, numbers["recorded"]).astype(np.int64), mask=unrecorded
        ),
        "id": _text_or_null(ids.take(observed)),
    }
    facts = []
    catalogue = load_catalogue()
    for row in np.flatnonzero(stored & is_fact).tolist():
        entry = entries[owners[row]]
        event = codec.unpack_fact(Patient(*orjson.loads(entry.patient)), events[row][4])
        facts.append(_fact(entry, int(positions[row]), event_to_json(event, catalogue)))
    return observations, facts


def _fact(entry: EventsEntry | MergeEntry, position: int, sent: dict[str, Any]) -> dict[str, Any]:
    return {
        "arrival": _arrival(entry),
        "authority": sent.get("authority", ""),
        "patient": sent["patient"],
        "position": position,
        "received_at": int(entry.received_at),
        "time": parse_time(sent["time"]),
        "sender": sent.get("sender"),
        "type": sent["type"],
        "event": orjson.dumps(sent).decode(),
    }


def _scores(packed: Sequence[bytes]) -> _Columns:
    scores = list(map(codec.unpack_score, packed))
    results = [score.result for score in scores]
    verdicts = pa.array([result.verdict for result in results], pa.int8())
    return {
        "stay": [result.stay for result in results],
        "at": pa.array([result.at for result in results], pa.int64()),
        "icu_hour": [result.icu_hour for result in results],
        "status": pa.array(eligibility.STATUSES).take(verdicts),
        "verdict": verdicts,
        "risk": [result.risk for result in results],
        "model": [score.model for score in scores],
        "mode": [score.mode for score in scores],
        "revision": [score.revision for score in scores],
        "attributions": _lists([result.attributions for result in results], "<f4"),
        "data_age_hours": _lists([result.data_ages for result in results], "u1"),
        "flags": [orjson.dumps(result.flags) if result.flags else None for result in results],
    }


def _hours(entries: Sequence[HourlyEntry | ChallengerEntry]) -> _Columns:
    scores = [
        entry.hourly if isinstance(entry, HourlyEntry) else entry.challenger for entry in entries
    ]
    contexts = [entry.context.partition(b"\0") for entry in entries]
    return _scores(scores) | {
        "champion": [isinstance(entry, HourlyEntry) for entry in entries],
        "location": [location.decode() or None for location, _, _ in contexts],
        "latest_values": _lists([values for _, _, values in contexts], "<f4"),
    }


def _records(entries: Sequence[RecordEntry]) -> _Columns:
    return {
        "kind": [entry.record for entry in entries],
        "at": pa.array([int(entry.at) for entry in entries], pa.int64()),
        "body": [entry.body for entry in entries],
    }


def _lists(packed: Sequence[bytes], kind: str) -> pa.ListArray:
    flat: NDArray[Any] = np.frombuffer(b"".join(packed), kind)
    offsets = np.cumsum([0, *map(len, packed)]) // flat.itemsize
    return pa.ListArray.from_arrays(offsets.astype(np.int32), flat)


def _text_or_null(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, b""), None, texts)
