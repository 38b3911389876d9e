"""Events, state and scores as the bytes that Redis holds. The Lua scripts share these layouts."""

import math
import struct
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import orjson

from bsiwatch.clinical.catalogue import variable_code
from bsiwatch.clinical.charts import CELL, CHANGE, Records
from bsiwatch.clinical.events import Admission, Culture, Discharge, Event, Observation, Patient
from bsiwatch.clinical.stays import Stay, resolve_stays
from bsiwatch.clinical.versions import STATUSES, identity, parse_identity
from bsiwatch.scoring.results import Legend, Result

_KINDS: dict[type, str] = {
    Admission: "admission",
    Discharge: "discharge",
    Observation: "observation",
    Culture: "culture",
}
_TYPES: dict[str, Any] = {name: kind for kind, name in _KINDS.items()}
_STATUS_NUMBERS = {status: number for number, status in enumerate(STATUSES)}
_VERSION = struct.Struct("<Bddd")  # status, time, millionths, recorded_at or infinity
_OBSERVATION = struct.Struct("<cIBddd")  # b"o", the variable's code, then a version
_CHANGES_HEAD = struct.Struct("<dI")  # revision, number of changes
_REVISION = struct.Struct(">Q")  # big-endian, so that scores at one instant sort by it


class Logged(NamedTuple):
    revision: int
    model: str
    mode: str
    result: Result


def event_row(event: Event) -> tuple[object, ...]:
    """An event's kind, and then its fields after the patient."""
    return (_KINDS[type(event)], *event[1:])


def event_from_row(patient: Patient, row: list[Any]) -> Event:
    event: Event = _TYPES[row[0]](patient, *row[1:])
    if isinstance(event, Culture):
        return event._replace(organisms=tuple(event.organisms))
    return event


def pack_event(event: Event) -> bytes:
    """For the commit script: a kind, an observation's numbers, and text that ends with a zero."""
    if isinstance(event, Observation):
        recorded = math.inf if event.recorded_at is None else event.recorded_at
        numbers = _OBSERVATION.pack(
            b"o",
            variable_code(event.variable),
            _STATUS_NUMBERS[event.status],
            event.time,
            event.millionths,
            recorded,
        )
        return b"%b%b\0" % (numbers, identity(event).encode())
    kind = b"c" if isinstance(event, Culture) else b"s"
    return b"%b%b\0" % (kind, orjson.dumps(event_row(event)))


def unpack_stays(patient: Patient, lines: bytes) -> list[Stay]:
    rows = map(orjson.loads, lines.splitlines())
    return resolve_stays(_TYPES[row[0]](patient, *row[1:]) for row in rows)


def unpack_versions(patient: Patient, field: bytes, packed: bytes) -> list[Observation]:
    variable, sender, identifier = parse_identity(field.decode())
    return [
        Observation(
            patient,
            int(time),
            variable,
            int(millionths),
            STATUSES[status],
            None if recorded == math.inf else int(recorded),
            identifier,
            sender,
        )
        for status, time, millionths, recorded in _VERSION.iter_unpack(packed)
    ]


def unpack_cells(packed: bytes) -> Records:
    return np.frombuffer(packed, CELL)


def unpack_changes(entries: list[bytes]) -> Records:
    def parts() -> Iterator[bytes]:
        for entry in entries:
            size = _CHANGES_HEAD.unpack_from(entry)[1] * CHANGE.itemsize
            yield entry[_CHANGES_HEAD.size : _CHANGES_HEAD.size + size]

    return np.frombuffer(b"".join(parts()), CHANGE)


def pack_score(logged: Logged) -> bytes:
    *fields, attributions, data_ages = logged.result
    head = orjson.dumps((logged.model, logged.mode, len(data_ages), *fields))
    return b"%b%b\n%b%b" % (_REVISION.pack(logged.revision), head, data_ages, attributions)


def unpack_score(packed: bytes) -> Logged:
    head, _, tail = packed[_REVISION.size :].partition(b"\n")
    model, mode, variables, stay, at, icu_hour, verdict, risk = orjson.loads(head)
    result = Result(stay, at, icu_hour, verdict, risk, tail[variables:], tail[:variables])
    return Logged(_REVISION.unpack_from(packed)[0], model, mode, result)


def pack_legend(legend: Legend) -> bytes:
    return orjson.dumps(asdict(legend))


def unpack_legend(packed: bytes) -> Legend:
    fields = orjson.loads(packed)
    tuples = {name: tuple(fields[name]) for name in ("variables", "reasons")}
    return Legend(**{**fields, **tuples})
