"""The archive's events other than observations, with when the service first knew of each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import (
    Culture,
    Event,
    Merge,
    Patient,
    PatientEvent,
    StayEvent,
    known_at,
    parse_event,
)
from bsiwatch.clinical.identity import resolve_identities, survivors
from bsiwatch.clinical.stays import restates
from bsiwatch.errors import EventError, SourceError
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.tables import INSTANT, Table


class ReceivedEvent(NamedTuple):
    """An archived event, with the instant from which the service could use it.

    `at` is the later of when the event was known, and when the service received it.
    """

    event: PatientEvent
    at: int


@dataclass(frozen=True)
class Facts:
    """The archive's events other than observations, and each retired identifier's survivor.

    `received` is in order of arrival, without resends, and under surviving identifiers.
    """

    received: list[ReceivedEvent]
    survivors: dict[Patient, Patient]


def read_facts(archive: Archive, until: int | None = None) -> Facts:
    """Read the archive's facts. With `until`, read only what had been received by then."""
    where = None if until is None else pc.field("received_at") <= pa.scalar(until, INSTANT)
    events, received = _read_events(archive, where)
    first: dict[PatientEvent, int] = {}
    restated: dict[object, StayEvent] = {}
    for index, event in resolve_identities(events):
        if isinstance(event, StayEvent) and restates(event):
            if restated.get(stay := (event.patient, event[2])) != event:
                first.pop(event, None)  # A return to an earlier bed is no resend.
            restated[stay] = event
        first.setdefault(event, max(known_at(event), received[index]))
    merged = survivors(event for event in events if isinstance(event, Merge))
    return Facts([ReceivedEvent(*pair) for pair in first.items()], merged)


def read_survivors(archive: Archive) -> dict[Patient, Patient]:
    """Each retired identifier's survivor."""
    events, _ = _read_events(archive, pc.field("type") == "merge")
    return survivors(event for event in events if isinstance(event, Merge))


def _read_events(archive: Archive, where: pc.Expression | None) -> tuple[list[Event], list[int]]:
    """The matching events in order of arrival, and when each was received."""
    rows = archive.read("facts", ["arrival", "position", "received_at", "event"], where)
    rows = rows.sort_by([("arrival", "ascending"), ("position", "ascending")])
    catalogue = load_catalogue()
    try:
        events = [parse_event(orjson.loads(text), catalogue) for text in rows["event"].to_pylist()]
    except (EventError, orjson.JSONDecodeError) as error:
        raise SourceError(f"{archive.folder} has a damaged event: {error}") from None
    return events, rows["received_at"].cast(pa.int64()).to_pylist()


def newest_instant(archive: Archive) -> int | None:
    """The service's clock at the newest event or hourly score in the archive."""
    columns: dict[Table, str] = {"facts": "received_at", "hours": "at"}
    maxima = [pc.max(archive.read(table, [name])[name]).value for table, name in columns.items()]
    return max((instant for instant in maxima if instant is not None), default=None)


def cultures_as_received(received: Iterable[ReceivedEvent]) -> list[Culture]:
    """Each version that was ever in force, with the instant that it came to be as `recorded_at`.

    The sender's own `recorded_at` picks the winners first, so a late message does not beat a newer
    one by being late.
    """
    specimens: dict[object, list[tuple[Culture, int]]] = {}
    for event, at in received:
        if isinstance(event, Culture):
            key = (event.patient, event.sender, event.specimen, event.part)
            specimens.setdefault(key, []).append((event, at))
    labeller = Labeller(CultureRule())
    return [winner for versions in specimens.values() for winner in _winners(versions, labeller)]


def _winners(versions: Sequence[tuple[Culture, int]], labeller: Labeller) -> list[Culture]:
    changes: list[Culture] = []
    before: list[Culture] = []
    for instant in sorted({at for _, at in versions}):
        known = (culture for culture, at in versions if at <= instant)
        winners = [specimen.culture for specimen in labeller.specimens(known)]
        changes += [new._replace(recorded_at=instant) for new in winners if new not in before]
        before = winners
    return changes
