"""The placeholder patient of a result that names only a bed, until its occupant is looked up."""

from collections.abc import Mapping, Sequence
from functools import cache

from bsiwatch.clinical.events import Event, Movement, Patient, StayEvent
from bsiwatch.clinical.stays import open_stay, resolve_stays
from bsiwatch.formats.messages.translation import Refusal, Translation

BED_AUTHORITY = "bsiwatch:bed"


def bed_key(unit: str, bed: str) -> str:
    """The identifier of a bed's placeholder, from its ICU's name and the bed as a stay has it."""
    return f"{unit}|{bed}".casefold()


def named_units(translation: Translation) -> set[str]:
    """The ICUs, in lower case, of the beds that stand for patients in a translation."""
    beds = {event.patient for event in translation.events}
    return {bed.identifier.rpartition("|")[0] for bed in beds if bed.authority == BED_AUTHORITY}


def give_to_occupants(
    translation: Translation, stay_events: Mapping[Patient, Sequence[StayEvent]]
) -> None:
    """Give each result that names a bed to the one patient who was in it then, or reject it."""

    @cache
    def occupants(at: int) -> dict[str, list[Patient]]:
        beds: dict[str, list[Patient]] = {}
        for patient, events in stay_events.items():
            # A stay has only its latest bed, so later moves are left out.
            stays = resolve_stays(event for event in events if _had_happened(event, at))
            if stay := open_stay(stays, at):
                bed = bed_key(stay.admission.location or "", stay.admission.bed or "")
                beds.setdefault(bed, []).append(patient)
        return beds

    def revised(event: Event) -> Event:
        if event.patient.authority != BED_AUTHORITY:
            return event
        patients = occupants(event.time).get(event.patient.identifier, [])
        if len(patients) != 1:
            count = "more than one patient" if patients else "no patient"
            raise Refusal(f"{count} is known to have been in the result's bed at its time")
        return event._replace(patient=patients[0])

    translation.revise(revised)


def _had_happened(event: StayEvent, at: int) -> bool:
    if isinstance(event, Movement) and (event.cancelled or event.kind == "renumber"):
        return True  # A correction says what was true all along.
    if isinstance(event, Movement) and event.located_at:
        return max(event.time, event.located_at) <= at
    return event.time <= at
