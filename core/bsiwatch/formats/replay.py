"""The order in which a source's events are sent to a service.

An event's turn comes when it became known. Where arrival decides between versions, each one also
waits for those before it, so that the same version wins. Tables apply this rule in SQL.
"""

from collections.abc import Iterable
from operator import itemgetter
from typing import assert_never

from bsiwatch.clinical.events import (
    Admission,
    Culture,
    Demographics,
    Discharge,
    Event,
    Merge,
    Movement,
    Observation,
    Reassignment,
    known_at,
)
from bsiwatch.clinical.versions import identity


def in_replay_order(events: Iterable[Event]) -> list[Event]:
    """Sort events from their order of arrival into replay order."""
    return [event for _, event in replay_turns((event, known_at(event)) for event in events)]


def replay_turns(events: Iterable[tuple[Event, int]]) -> list[tuple[int, Event]]:
    """Sort (event, instant when it became known) pairs into (turn, event) pairs."""
    latest: dict[object, int] = {}
    by_arrival: set[object] = set()
    turns = []
    for event, known in events:
        versions = _versions_key(event)
        latest[versions] = max(known, latest.get(versions, known))
        if not isinstance(event, Observation | Culture) or event.recorded_at is None:
            by_arrival.add(versions)
        turns.append((latest[versions] if versions in by_arrival else known, event))
    return sorted(turns, key=itemgetter(0))


def replay_turn_sql(known: str, arrival: str) -> str:
    """SQL for the turn of each row of observations, given SQL for `known` and `arrival`."""
    versions = f"(PARTITION BY patient, code, id, if(id IS NULL, time, 0) ORDER BY {arrival})"
    return f"if(bool_or(recorded IS NULL) OVER {versions}, max({known}) OVER {versions}, {known})"


def _versions_key(event: Event) -> object:
    """The key that an event shares with those that it may replace."""
    match event:
        case Observation():
            return event.patient, identity(event)
        case Culture():
            return event.patient, Culture, event.specimen
        case Admission() | Discharge():
            return event.patient, type(event), event.stay
        case Movement():
            return event.patient, Movement, event.visit
        case Demographics():
            return event.patient, Demographics
        case Merge() | Reassignment():
            return Merge
        case _:
            assert_never(event)
