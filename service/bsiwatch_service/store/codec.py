"""Events, state and scores as the bytes that Redis holds. The Lua scripts share these layouts."""

import math
import struct
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from typing import Any, NamedTuple, assert_never

import numpy as np
import orjson

from bsiwatch.clinical.catalogue import variable_code
from bsiwatch.clinical.charts import CELL, CHANGE, READING, Records
from bsiwatch.clinical.events import (
    Admission,
    Culture,
    Demographics,
    Discharge,
    EventType,
    Movement,
    Observation,
    Patient,
    PatientEvent,
    event_type,
)
from bsiwatch.clinical.stays import Stay, resolve_stays
from bsiwatch.clinical.versions import STATUSES, identity, parse_identity
from bsiwatch.scoring.results import ModelMetadata, Result

# All events but observations are stored as JSON.
_FACT_TYPES: dict[EventType, Any] = {
    "admission": Admission,
    "discharge": Discharge,
    "movement": Movement,
    "demographics": Demographics,
    "culture": Culture,
}
_STATUS_NUMBERS = {status: number for number, status in enumerate(STATUSES)}
_VERSION = struct.Struct("<Bddd")  # status, time, millionths, recorded_at or infinity
_OBSERVATION = struct.Struct("<cHBddd")  # b"o", the variable's code, then a version
_CHANGES_HEADER = struct.Struct("<dI")  # revision, number of changes
_REVISION = struct.Struct(">Q")  # It is big-endian, so that scores at one instant sort by it.


class StoredScore(NamedTuple):
    """A score as it is logged, with the revision, bundle and mode that it was made under."""

    revision: int
    model: str
    mode: str
    result: Result


def pack_event(event: PatientEvent) -> bytes:
    """Encode an event for the commit script and the journal.

    Each piece of text ends with a zero byte. An observation is b"o", its numbers, its identity and
    its sender. Any other event is b"c" for a culture or b"s" for a stay, and then its kind and its
    fields after the patient, as JSON.
    """
    match event:
        case Observation():
            _, time, variable, millionths, status, recorded_at, _, sender = event
            recorded = math.inf if recorded_at is None else recorded_at
            code = variable_code(variable)
            number = _STATUS_NUMBERS[status]
            numbers = _OBSERVATION.pack(b"o", code, number, time, millionths, recorded)
            return numbers + f"{identity(event)}\0{sender or ''}\0".encode()
        case Culture():
            letter = b"c"
        case Admission() | Discharge() | Movement() | Demographics():
            letter = b"s"
        case _:
            assert_never(event)
    return b"%b%b\0" % (letter, orjson.dumps((event_type(event), *event[1:])))


def unpack_fact(patient: Patient, packed: bytes) -> Any:
    """Decode a stay event or a culture."""
    kind, *fields = orjson.loads(packed)
    event = _FACT_TYPES[kind](patient, *fields)
    return event._replace(organisms=tuple(event.organisms)) if kind == "culture" else event


@lru_cache(maxsize=16_384)  # An ADT feed gives a patient tens of lines, which seldom change.
def unpack_stays(patient: Patient, lines: bytes) -> list[Stay]:
    return resolve_stays([unpack_fact(patient, line) for line in lines.splitlines()])


def unpack_growth(patient: Patient, lines: bytes) -> tuple[Culture, ...]:
    """Return every culture version if any names an organism, and otherwise none, for speed."""
    if b',["' not in lines:
        return ()
    return tuple(unpack_fact(patient, line) for line in lines.splitlines())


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


def unpack_readings(packed: bytes) -> Records:
    return np.frombuffer(packed, READING)


def unpack_changes(entries: list[bytes]) -> Records:
    def parts() -> Iterator[bytes]:
        for entry in entries:
            size = _CHANGES_HEADER.unpack_from(entry)[1] * CHANGE.itemsize
            yield entry[_CHANGES_HEADER.size : _CHANGES_HEADER.size + size]

    return np.frombuffer(b"".join(parts()), CHANGE)


def pack_score(stored_score: StoredScore) -> bytes:
    *fields, attributions, data_ages, flags = stored_score.result
    header = orjson.dumps((stored_score.model, stored_score.mode, len(data_ages), *fields, *flags))
    return b"%b%b\n%b%b" % (_REVISION.pack(stored_score.revision), header, data_ages, attributions)


def unpack_score(packed: bytes) -> StoredScore:
    header, _, tail = packed[_REVISION.size :].partition(b"\n")
    model, mode, variables, stay, at, icu_hour, verdict, risk, *flags = orjson.loads(header)
    result = Result(stay, at, icu_hour, verdict, risk, tail[variables:], tail[:variables], flags)
    return StoredScore(_REVISION.unpack_from(packed)[0], model, mode, result)


def pack_record(kind: str, at: int, body: object, member: bytes = b"") -> tuple[bytes | int, ...]:
    """Return the fields of a journal entry that becomes a row of the archive's `records`."""
    return (b"patient", member, b"record", kind.encode(), b"at", at, b"body", orjson.dumps(body))


def pack_metadata(metadata: ModelMetadata) -> bytes:
    return orjson.dumps(asdict(metadata))


def unpack_metadata(packed: bytes) -> ModelMetadata:
    fields = orjson.loads(packed)
    tuples = {name: tuple(fields[name]) for name in ("variables", "reasons")}
    return ModelMetadata(**{**fields, **tuples})
