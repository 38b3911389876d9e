"""The placeholder patient of a result that names only a bed, until its occupant is looked up."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import cache
from operator import itemgetter

from bsiwatch.clinical.events import Event, IdentityChange, Merge, Movement, Patient, StayEvent
from bsiwatch.clinical.identity import resolve_identities, survivors
from bsiwatch.clinical.stays import open_stay, resolve_stays
from bsiwatch.formats.messages.translation import Refusal, Translation

BED_AUTHORITY = "bsiwatch:bed"
_OCCUPANTS_KEPT = 10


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


class BedHistory:
    """Who has been in each bed, for a reader of files, which has no service to ask."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._stay_events: dict[Patient, list[StayEvent]] = {}
        self._occupants: dict[str, deque[Patient]] = {}
        self._survivors: dict[Patient, Patient] = {}

    def resolve(self, translation: Translation) -> None:
        """Give a message's results to their beds' patients, and note its movements."""
        beds = {
            event.patient
            for event in translation.events
            if event.patient.authority == BED_AUTHORITY
        }
        recent = (patient for bed in beds for patient in self._occupants.get(bed.identifier, ()))
        if beds:
            give_to_occupants(
                translation, {patient: self._stay_events[patient] for patient in recent}
            )
        for event in translation.events:
            if isinstance(event, IdentityChange):
                self._events.append(event)
                self._rebuild()
            elif isinstance(event, StayEvent):
                self._events.append(event)
                self._note(
                    event._replace(patient=self._survivors.get(event.patient, event.patient))
                )

    def _rebuild(self) -> None:
        self._survivors = survivors(event for event in self._events if isinstance(event, Merge))
        self._stay_events = {}
        self._occupants = {}
        for _, event in sorted(resolve_identities(self._events), key=itemgetter(0)):
            if isinstance(event, StayEvent):
                self._note(event)

    def _note(self, event: StayEvent) -> None:
        self._stay_events.setdefault(event.patient, []).append(event)
        if isinstance(event, Movement) and event.icu:
            bed = bed_key(event.location or "", event.bed or "")
            occupants = self._occupants.setdefault(bed, deque(maxlen=_OCCUPANTS_KEPT))
            if event.patient not in occupants:
                occupants.append(event.patient)


def _had_happened(event: StayEvent, at: int) -> bool:
    if isinstance(event, Movement) and (event.cancelled or event.kind == "renumber"):
        return True  # A correction says what was true all along.
    if isinstance(event, Movement) and event.located_at:
        return max(event.time, event.located_at) <= at
    return event.time <= at
