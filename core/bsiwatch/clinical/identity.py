"""Merged patients: which identifier survives, and what the survivor takes from the other."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from bsiwatch.clinical.events import Demographics, Event, Merge, Patient, PatientEvent

Identifier = TypeVar("Identifier")


def survivor_of(identifier: Identifier, merged_into: Mapping[Identifier, Identifier]) -> Identifier:
    """Follow merges to the identifier that is in use."""
    while identifier in merged_into:
        identifier = merged_into[identifier]
    return identifier


def is_inherited(event: Event, survivor_events: Iterable[Event]) -> bool:
    """Whether a retired patient's event passes to the survivor, who had these events before.

    A survivor whose birth date is known keeps their own demographics.
    """
    return not isinstance(event, Demographics) or not any(
        isinstance(known, Demographics) and known.birth_date for known in survivor_events
    )


def survivors(merges: Iterable[Merge]) -> dict[Patient, Patient]:
    """Each retired identifier's survivor, from merges in order of arrival."""
    merged_into: dict[Patient, Patient] = {}
    for merge in merges:
        _record_merge(merge, merged_into)
    return {patient: survivor_of(patient, merged_into) for patient in merged_into}


def apply_merges(events: Sequence[Event]) -> dict[int, PatientEvent]:
    """The non-merge events under surviving identifiers, keyed by their index in `events`.

    They are in the order in which the service stores them: a retired patient's follow their merge.
    """
    merged_into: dict[Patient, Patient] = {}
    indexes: dict[Patient, list[int]] = {}
    stored: dict[int, PatientEvent] = {}
    for index, event in enumerate(events):
        if not isinstance(event, Merge):
            indexes.setdefault(survivor_of(event.patient, merged_into), []).append(index)
            stored[index] = event
        elif retired := _record_merge(event, merged_into):
            kept = indexes.setdefault(merged_into[retired], [])
            earlier = [stored[kept_index] for kept_index in kept]
            for moved_index in indexes.pop(retired, []):
                moved_event = stored.pop(moved_index)
                if is_inherited(moved_event, earlier):
                    stored[moved_index] = moved_event
                    kept.append(moved_index)
    return {
        index: event._replace(patient=survivor_of(event.patient, merged_into))
        if event.patient in merged_into
        else event
        for index, event in stored.items()
    }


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
