"""Sorting one request's events into a commit for each patient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bsiwatch.clinical.events import (
    Discharge,
    Event,
    IdentityChange,
    Merge,
    Movement,
    Observation,
    Patient,
    PatientEvent,
    known_at,
)
from bsiwatch.clinical.identity import survivor_of
from bsiwatch.clinical.times import format_time
from bsiwatch.errors import EventError

FUTURE_MINUTES = 15
_LONG_AGO = -(2**63)


class Rejection(NamedTuple):
    """An event that was not stored, by its position in the request."""

    position: int
    error: EventError


@dataclass(slots=True)
class PatientGroup:
    """One patient's events in a request, and the newest instant that they must be scored at."""

    patient: Patient
    indexes: list[int]
    events: list[PatientEvent]
    newest: int


class PlannedChange(NamedTuple):
    """A merge or a reassignment, and the groups to store before it."""

    position: int
    change: IdentityChange
    earlier: list[PatientGroup]


class CommitPlan:
    """A request's events, in the order in which to store them.

    `changes` come first, each after the groups that hold its patients' earlier events, so that one
    request gives the same result as several. `groups` has the rest, and a group for each `into`.
    Events known only after `latest` are rejected.
    """

    __slots__ = (
        "_known_survivor",
        "_merged_into",
        "changes",
        "changes_identity",
        "groups",
        "rejected",
    )

    def __init__(
        self,
        events: Sequence[Event | EventError],
        latest: float,
        known_survivor: Callable[[Patient], Patient],
    ) -> None:
        self._known_survivor = known_survivor
        self._merged_into: dict[Patient, Patient] = {}
        self.groups: dict[Patient, PatientGroup] = {}
        self.changes_identity = False
        self.changes: list[PlannedChange] = []
        self.rejected: list[Rejection] = []
        groups = self.groups
        for index, event in enumerate(events):
            if isinstance(event, EventError):
                self.rejected.append(Rejection(index, event))
            elif (known := known_at(event)) > latest:
                self.rejected.append(Rejection(index, future_error(known)))
            elif isinstance(event, IdentityChange):
                self._add_change(index, event)
            else:
                group = groups.get(event.patient) or self._group(event.patient)
                group.indexes.append(index)
                group.events.append(event)
                if known > group.newest and (type(event) is Observation or not _leaves(event)):
                    group.newest = known

    def patient_events(self) -> Iterator[PatientEvent]:
        earlier = (group for planned in self.changes for group in planned.earlier)
        for group in (*earlier, *self.groups.values()):
            yield from group.events

    def _add_change(self, position: int, change: IdentityChange) -> None:
        source = self._group(change.patient)
        target = self._group(change.into)
        earlier = []
        if source is not target:
            self.changes_identity = True
            earlier = [group for group in (target, source) if group.events]
            del self.groups[source.patient]
            self.groups[target.patient] = PatientGroup(target.patient, [], [], _LONG_AGO)
            if isinstance(change, Merge):
                self._merged_into[source.patient] = target.patient
        self.changes.append(PlannedChange(position, change, earlier))

    def _group(self, patient: Patient) -> PatientGroup:
        patient = survivor_of(self._known_survivor(patient), self._merged_into)
        return self.groups.setdefault(patient, PatientGroup(patient, [], [], _LONG_AGO))


def future_error(known: int) -> EventError:
    detail = f"{format_time(known)} is more than {FUTURE_MINUTES} minutes in the future"
    advice = "check the sender's clock and UTC offset"
    return EventError(f"{detail}: {advice}", f"a time is in the future: {advice}", detail)


def _leaves(event: Event) -> bool:
    """Return whether an event is a departure, which must not end scores early if dated ahead."""
    return isinstance(event, Discharge) or (isinstance(event, Movement) and not event.icu)
