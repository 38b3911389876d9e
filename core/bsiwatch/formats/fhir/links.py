"""Linking a Patient's logical id to its record number, without ever merging two people by it."""

from collections.abc import Mapping

from bsiwatch.clinical.events import Patient
from bsiwatch.formats.fhir.document import Document
from bsiwatch.formats.messages.translation import Note, Translation

ID_CONFLICT = (
    "this Patient's id already names someone with another record number: "
    "list that number or a replaces link if they are one, and set fhir_ids if they are two"
)


def linked_patients(document: Document) -> set[Patient]:
    return {
        patient for link in document.identity_links for patient in (link.logical, *link.numbers)
    }


def drop_false_links(
    document: Document, translation: Translation, survivors: Mapping[Patient, Patient]
) -> dict[Patient, Patient]:
    """Remove the links that would merge two people, and return those that are kept.

    Two servers may give out one id, and a merge cannot be undone. `survivors` must cover the
    retired among `linked_patients`.
    """
    dropped = set()
    links = dict[Patient, Patient]()
    for index, logical, numbers in document.identity_links:
        candidates = [survivors.get(number, number) for number in numbers]
        if (links.get(logical) or survivors.get(logical, candidates[0])) in candidates:
            links[logical] = candidates[0]
            continue
        dropped.add(index)
        entry_index = translation.part_indexes[index]
        entry = document.entries[entry_index]
        # What is POSTed in a Bundle has its id only for the other entries, which are resolved.
        local_id = document.bundle_type in ("transaction", "collection") and not entry.put
        translation.notes.append(
            Note("ignored" if local_id else "rejected", entry_index, ID_CONFLICT)
        )
        entry.id = ""
    if dropped:
        kept = [index for index in range(len(translation.events)) if index not in dropped]
        translation.events = [translation.events[index] for index in kept]
        translation.part_indexes = [translation.part_indexes[index] for index in kept]
    return links
