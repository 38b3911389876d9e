"""Patient and Encounter resources: demographics, merges and movements."""

from hashlib import blake2b
from typing import NamedTuple

from bsiwatch.clinical.events import UNDATED, Demographics, Merge, Movement
from bsiwatch.clinical.schema import MovementKind, Sex
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.document import Entry, IdentityLink, conditional_identifier, literal
from bsiwatch.formats.fhir.reading import ResourceReader, identifiers_of
from bsiwatch.formats.messages.directory import add_demographics
from bsiwatch.formats.messages.translation import Refusal, label

_SEXES: dict[str, Sex] = {"female": "female", "male": "male"}
_SEXES |= {"other": "unknown", "unknown": "unknown"}
_ACTIVE = ("arrived", "triaged", "in-progress", "onleave", "unknown")
_NOT_STARTED = ("cancelled", "entered-in-error", "planned")
_MAX_LOCATION_DEPTH = 4  # A bed can be in a room, in a unit.


class _Location(NamedTuple):
    """One of an Encounter's locations. `icu` is the ICU that it is or is in. A room is a bed."""

    period: resources.Period
    completed: bool
    icu: str | None
    name: str | None
    is_bed: bool


def read_patient(reader: ResourceReader, entry: Entry) -> None:
    """Add a Patient resource's merges and demographics to the translation."""
    resource: resources.Patient = entry.resource
    into = reader.into
    sender = entry.sender
    patient = reader.identify(entry)
    logical = reader.logical(entry)
    links = [
        (link["type"], reader.patient(link.get("other"), entry))
        for link in resource.get("link", ())
        if link.get("type") in ("replaces", "replaced-by")
    ]
    # Other resources will name the patient by the logical id, and other feeds by the number.
    if logical != patient and entry.container is None:
        listed = identifiers_of(resource.get("identifier", []), old=True)
        others = [*reader.directory.patients(listed, sender), *(other for _, other in links)]
        reader.document.identity_links.append(
            IdentityLink(len(into.events), logical, [patient, *others])
        )
        into.add(Merge(logical, UNDATED, patient, sender))
    for kind, other in links:
        retired, kept = (other, patient) if kind == "replaces" else (patient, other)
        into.add(Merge(retired, UNDATED, kept, sender))
    if any(kind == "replaced-by" for kind, _ in links):
        return
    if (gender := resource.get("gender")) and gender not in _SEXES:
        into.reject(Refusal("Patient.gender is not male, female, other or unknown"))
    time = reader.recorded(resource.get("meta", {}).get("lastUpdated"), entry) or UNDATED
    sex = _SEXES.get(gender or "")
    birth_date = resource.get("birthDate")
    add_demographics(Demographics(patient, time, sex, birth_date, sender), into)


def read_encounter(reader: ResourceReader, entry: Entry) -> None:
    """Add an Encounter's movements. Each version is an account of its visit, replacing the last."""
    resource: resources.Encounter = entry.resource
    patient = reader.patient(resource.get("subject"), entry)
    status = resource.get("status")
    if status not in (*_ACTIVE, *_NOT_STARTED, "finished"):
        raise Refusal("Encounter.status is missing or not known")
    recorded = reader.recorded(resource.get("meta", {}).get("lastUpdated"), entry)
    period = resource.get("period", {})
    finished = status == "finished" or (status == "unknown" and "end" in period)
    template = Movement(patient, UNDATED, entry.id, "admit", False, sender=entry.sender)
    locations = [
        _read_location(reader, entry, location)
        for location in resource.get("location", ())
        if location.get("status") not in ("planned", "reserved")
    ]
    undated = not any("start" in location.period for location in locations)
    if undated:
        locations = [location for location in locations if not location.completed] or locations
    if status in _NOT_STARTED:
        steps = [template._replace(cancelled=True)]
    elif any(location.icu for location in locations):
        steps = _movements(reader, entry, locations, template, finished, recorded)
    elif locations:
        for name in dict.fromkeys(location.name or "" for location in locations):
            reader.into.note("ignored", f"the place {name[:60]!r} is not an ICU")
        # This still ends any ICU stay that an earlier version reported.
        starts = [location.period.get("start") or period.get("start") for location in locations]
        start = min(reader.recorded(text, entry) or UNDATED for text in starts)
        steps = [template._replace(time=start, location=locations[-1].name)]
    else:
        reader.into.note("ignored", "an Encounter that names no location opens no stay")
        if finished and (end := reader.recorded(period.get("end"), entry) or recorded):
            reader.into.add(
                template._replace(
                    time=end, kind="discharge", account="finished", recorded_at=recorded
                )
            )
        return
    # Some senders list only where the patient is now, and that must not undo what went before.
    if steps[0].time > (reader.recorded(period.get("start"), entry) or UNDATED):
        steps[0] = steps[0]._replace(kind="transfer")
    account = blake2b(repr([step[1:12] for step in steps]).encode(), digest_size=6).hexdigest()
    if undated and recorded and steps[0].time != UNDATED:
        # It says where the patient was when it was written, but not since when.
        left = steps[1].time if steps[1:] else reader.recorded(period.get("end"), entry)
        seen = max(steps[0].time, min(recorded, left or recorded))
        steps[0] = steps[0]._replace(located_at=seen)
    for step in steps:
        reader.into.add(step._replace(account=account, recorded_at=recorded))


def _movements(
    reader: ResourceReader,
    entry: Entry,
    locations: list[_Location],
    template: Movement,
    finished: bool,
    recorded: int | None,
) -> list[Movement]:
    """A movement for each change of ICU or bed. A location with no end lasts until the next."""
    resource: resources.Encounter = entry.resource
    period = resource.get("period", {})
    end = _instant(reader, entry, period.get("end")) if finished else None
    intervals = []
    for location in locations:
        start = _instant(reader, entry, location.period.get("start") or period.get("start"))
        if start is None:
            raise Refusal("Encounter.period has no start")
        intervals.append((start, _instant(reader, entry, location.period.get("end")), location))
    intervals.sort(key=lambda interval: (interval[0], interval[2].icu is not None), reverse=True)
    steps: list[Movement] = []
    unit = None
    boundaries = {time for interval in intervals for time in interval[:2] if time is not None}
    for time in sorted(boundaries):
        if end is not None and time >= end:
            break
        current = [
            location
            for start, left, location in intervals
            if start <= time and (left is None or time < left)
        ]
        unit = next((location for location in current if location.icu or not location.is_bed), None)
        icu = unit.icu if unit else None
        beds = (location.name for location in current if location.is_bed)
        bed = next(beds, None) if icu else None
        if not steps or (icu, bed) != (steps[-1].location, steps[-1].bed):
            kind: MovementKind = "transfer" if steps else "admit"
            steps.append(
                template._replace(time=time, kind=kind, icu=bool(icu), location=icu, bed=bed)
            )
    if unit and unit.icu:
        if end is None and (finished or unit.completed) and recorded:
            reader.into.note(
                "assumed", "an Encounter with no end, taken to end when it was updated"
            )
            end = max(recorded, steps[-1].time)
        if end is not None:
            concept = resource.get("hospitalization", {}).get("dischargeDisposition", {})
            disposition = label(next((code for _, code in resources.pairs(concept)), None))
            steps.append(steps[-1]._replace(time=end, kind="discharge", disposition=disposition))
        elif finished or unit.completed:
            raise Refusal("the Encounter's time in an ICU is over, but has no end")
    return steps or [template._replace(cancelled=True)]


def _instant(reader: ResourceReader, entry: Entry, text: str | None) -> int | None:
    return reader.time(text, entry, "an Encounter's period").instant if text else None


def _read_location(
    reader: ResourceReader, entry: Entry, encounter_location: resources.EncounterLocation
) -> _Location:
    reference: resources.Reference | None = encounter_location.get("location", {})
    kind = encounter_location.get("physicalType")
    names = list[str]()
    display_name = None
    for _ in range(_MAX_LOCATION_DEPTH):
        if reference is None:
            break
        text = reference.get("reference", "")
        resolved = reader.document.resolve(reference, entry, "Location")
        location: resources.Location = resolved.resource if resolved else {}
        target = literal(text)
        identifier = reference.get("identifier") or conditional_identifier(text) or {}
        candidates = [
            location.get("name"),
            reference.get("display"),
            identifier.get("value"),
            *(id_.get("value") for id_ in location.get("identifier", [])[:5]),
            target and target[2],
            text,
        ]
        names += (name[:200] for name in candidates if name)
        display_name = display_name or next(filter(None, candidates), None)
        kind = kind or location.get("physicalType")
        reference = location.get("partOf")
    is_bed = kind is not None and (resources.has_code(kind, "bd") or resources.has_code(kind, "ro"))
    icu = reader.directory.icu(names, reader.into)
    completed = encounter_location.get("status") == "completed"
    return _Location(
        encounter_location.get("period", {}), completed, icu, label(display_name), is_bed
    )
