"""Patients' identities: which identifier survives a merge, and whose each event is."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import TypeVar

from bsiwatch.clinical.events import Event, Merge, Patient, PatientEvent, Reassignment
from bsiwatch.clinical.inheritance import inherit
from bsiwatch.clinical.reassignment import reassign

Identifier = TypeVar("Identifier")


def survivor_of(identifier: Identifier, merged_into: Mapping[Identifier, Identifier]) -> Identifier:
    """Follow merges to the identifier that is in use."""
    while identifier in merged_into:
        identifier = merged_into[identifier]
    return identifier


def survivors(merges: Iterable[Merge]) -> dict[Patient, Patient]:
    """Each retired identifier's survivor, from merges in order of arrival."""
    merged_into: dict[Patient, Patient] = {}
    for merge in merges:
        _record_merge(merge, merged_into)
    return {patient: survivor_of(patient, merged_into) for patient in merged_into}


def resolve_identities(events: Sequence[Event]) -> list[tuple[int, PatientEvent]]:
    """Apply merges and reassignments, and return the other events under surviving identifiers.

    Each comes with the index in `events` of the event that brought it. One patient's are in the
    order in which the service stores them: a retired patient's follow their merge.
    """
    merged_into: dict[Patient, Patient] = {}
    stored: dict[Patient, list[tuple[int, PatientEvent]]] = {}
    applied = set()

    def events_of(patient: Patient) -> list[PatientEvent]:
        return [event._replace(patient=patient) for _, event in stored.setdefault(patient, [])]

    for index, event in enumerate(events):
        if isinstance(event, Merge):
            if retired := _record_merge(event, merged_into):
                survivor = merged_into[retired]
                moved = inherit(survivor, events_of(survivor), events_of(retired))
                indexes = chain((earlier for earlier, _ in stored.pop(retired)), repeat(index))
                stored[survivor] += zip(indexes, moved, strict=False)
        elif isinstance(event, Reassignment):
            source = survivor_of(event.patient, merged_into)
            target = survivor_of(event.into, merged_into)
            if source != target and event not in applied:
                applied.add(event)
                transfer = reassign(
                    event._replace(into=target), events_of(source), events_of(target)
                )
                stored[target] += [(index, copy) for copy in transfer.copies]
                stored[source] += [(index, withdrawal) for withdrawal in transfer.withdrawals]
        else:
            stored.setdefault(survivor_of(event.patient, merged_into), []).append((index, event))
    return [
        (index, event if event.patient == patient else event._replace(patient=patient))
        for patient, pairs in stored.items()
        for index, event in pairs
    ]


def _record_merge(merge: Merge, merged_into: dict[Patient, Patient]) -> Patient | None:
    """Point one present survivor at the other, and return the one that is retired.

    Nothing happens if they are the same, so repeats and cycles are harmless. The service's
    merge.lua decides in the same way.
    """
    retired = survivor_of(merge.patient, merged_into)
    kept = survivor_of(merge.into, merged_into)
    if retired == kept:
        return None
    merged_into[retired] = kept
    return retired
