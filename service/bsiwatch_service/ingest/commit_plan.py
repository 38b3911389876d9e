"""Sorting one request's events into a commit for each patient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bsiwatch.clinical.events import (
    Discharge,
    Event,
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


class CommitPlan:
    """A request's events, in the order in which to store them.

    `merges` come first, each after the groups that hold its patients' earlier events, so that one
    request gives the same result as several. `groups` has the rest, and a group for each survivor.
    Events known only after `latest` are rejected.
    """

    __slots__ = ("_known_survivor", "_merged_into", "groups", "merges", "rejected")

    def __init__(
        self,
        events: Sequence[Event | EventError],
        latest: float,
        known_survivor: Callable[[Patient], Patient],
    ) -> None:
        self._known_survivor = known_survivor
        self._merged_into: dict[Patient, Patient] = {}
        self.groups: dict[Patient, PatientGroup] = {}
        self.merges: list[tuple[list[PatientGroup], Merge]] = []
        self.rejected: list[Rejection] = []
        groups = self.groups
        for index, event in enumerate(events):
            if isinstance(event, EventError):
                self.rejected.append(Rejection(index, event))
            elif (known := known_at(event)) > latest:
                self.rejected.append(Rejection(index, future_error(known)))
            elif isinstance(event, Merge):
                self._add_merge(event)
            else:
                group = groups.get(event.patient) or self._group(event.patient)
                group.indexes.append(index)
                group.events.append(event)
                if known > group.newest and (type(event) is Observation or not _leaves(event)):
                    group.newest = known

    @property
    def changes_identity(self) -> bool:
        """Whether any merge is new to this worker."""
        return bool(self._merged_into)

    def patient_events(self) -> Iterator[PatientEvent]:
        earlier = (group for groups, _ in self.merges for group in groups)
        for group in (*earlier, *self.groups.values()):
            yield from group.events

    def _add_merge(self, merge: Merge) -> None:
        retired = self._group(merge.patient)
        survivor = self._group(merge.into)
        earlier = []
        if retired is not survivor:
            earlier = [group for group in (survivor, retired) if group.events]
            del self.groups[retired.patient]
            self.groups[survivor.patient] = PatientGroup(survivor.patient, [], [], _LONG_AGO)
            self._merged_into[retired.patient] = survivor.patient
        self.merges.append((earlier, merge))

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
