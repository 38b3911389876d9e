"""The journal's schema. After `id`, each class's fields are those of a stream entry, in order.

The Lua scripts and `codec.pack_record` write these entries. `patient` is a `PatientKeys.member`,
and is empty in a record that concerns no patient. Instants are decimal microseconds.
"""

from typing import NamedTuple, get_args

# Redis gives an entry as its id, and then its fields and values in turn.
RawEntry = tuple[bytes, list[bytes]]


class EventsEntry(NamedTuple):
    """One commit: events from `codec.pack_event`, and the commit script's letter for each."""

    id: bytes
    patient: bytes
    revision: bytes
    received_at: bytes
    events: bytes
    outcomes: bytes


class MergeEntry(NamedTuple):
    """A merge of two patients, as the JSON of its event."""

    id: bytes
    patient: bytes
    merge: bytes
    received_at: bytes


class ScoreEntry(NamedTuple):
    """The score after a message, from `codec.pack_score`."""

    id: bytes
    patient: bytes
    score: bytes


class HourlyEntry(NamedTuple):
    """The champion's official score of an hour.

    `context` is the patient's location, a zero byte, and each variable's latest value as float32.
    """

    id: bytes
    patient: bytes
    hourly: bytes
    context: bytes


class ChallengerEntry(NamedTuple):
    """A challenger's score of an hour, with a `context` like that of an `HourlyEntry`."""

    id: bytes
    patient: bytes
    challenger: bytes
    context: bytes


class RecordEntry(NamedTuple):
    """An audit entry, an alert or an action on one. `record` is its kind, and `body` is JSON."""

    id: bytes
    patient: bytes
    record: bytes
    at: bytes
    body: bytes


Entry = EventsEntry | MergeEntry | ScoreEntry | HourlyEntry | ChallengerEntry | RecordEntry
_KINDS: dict[tuple[bytes, ...], type[Entry]] = {
    tuple(name.encode() for name in kind._fields[1:]): kind for kind in get_args(Entry)
}


def parse_entry(raw: RawEntry) -> Entry:
    identifier, fields = raw
    if (kind := _KINDS.get(tuple(fields[::2]))) is None:
        raise ValueError("the journal has entries of a kind that this release does not know")
    return kind(identifier, *fields[1::2])
