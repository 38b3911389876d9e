"""Tying a Patient's logical id to its record number, without ever joining two people by it."""

from collections.abc import Mapping

from bsiwatch.clinical.events import Patient
from bsiwatch.formats.fhir.document import Document
from bsiwatch.formats.messages.translation import Note, Translation

TAKEN = (
    "this Patient's id already names someone with another record number: "
    "list that number or a replaces link if they are one, and set fhir_ids if they are two"
)


def linked_patients(document: Document) -> set[Patient]:
    return {each for tie in document.ties for each in (tie.logical, *tie.numbers)}


def drop_false_links(
    document: Document, translation: Translation, survivors: Mapping[Patient, Patient]
) -> dict[Patient, Patient]:
    """Two servers may give out one id, and a merge cannot be undone. Returns the ties that stand.

    `survivors` must cover the retired among `linked_patients`.
    """
    false = set()
    made = dict[Patient, Patient]()
    for index, logical, numbers in document.ties:
        same = [survivors.get(each, each) for each in numbers]
        if (made.get(logical) or survivors.get(logical, same[0])) in same:
            made[logical] = same[0]
            continue
        false.add(index)
        entry = document.entries[place := translation.places[index]]
        # What is POSTed in a Bundle has its id only for the other entries, which are resolved.
        passing = document.bundle_type in ("transaction", "collection") and not entry.put
        translation.notes.append(Note("ignored" if passing else "rejected", place, TAKEN))
        entry.id = ""
    if false:
        left = [index for index in range(len(translation.events)) if index not in false]
        translation.events = [translation.events[index] for index in left]
        translation.places = [translation.places[index] for index in left]
    return made
