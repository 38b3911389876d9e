"""Patient and Encounter resources: demographics, merges and movements."""

from hashlib import blake2b
from typing import NamedTuple

from bsiwatch.clinical.events import UNDATED, Demographics, Merge, Movement
from bsiwatch.clinical.schema import MovementKind, Sex
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.document import Entry, IdentityLink, literal, searched
from bsiwatch.formats.fhir.reading import ResourceReader, identifiers_of
from bsiwatch.formats.messages.directory import add_demographics
from bsiwatch.formats.messages.translation import Refusal, label

_SEXES: dict[str, Sex] = {"female": "female", "male": "male"}
_SEXES |= {"other": "unknown", "unknown": "unknown"}
_UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave", "unknown")
_NEVER_WAS = ("cancelled", "entered-in-error", "planned")
_DEEPEST_PLACE = 4  # a bed, in a room, in a unit


class _Place(NamedTuple):
    """`icu` is the unit that it is or is in. A room counts as a bed."""

    period: resources.Period
    completed: bool
    icu: str | None
    name: str | None
    is_bed: bool


def read_patient(reading: ResourceReader, entry: Entry) -> None:
    resource: resources.Patient = entry.resource
    into = reading.into
    sender = entry.sender
    patient = reading.known_as(entry)
    logical = reading.logical(entry)
    links = [
        (link["type"], reading.patient(link.get("other"), entry))
        for link in resource.get("link", ())
        if link.get("type") in ("replaces", "replaced-by")
    ]
    # Other resources will name the patient by the logical id, and other feeds by the number.
    if logical != patient and entry.container is None:
        listed = identifiers_of(resource.get("identifier", []), old=True)
        others = [*reading.directory.patients(listed, sender), *(other for _, other in links)]
        reading.document.ties.append(IdentityLink(len(into.events), logical, [patient, *others]))
        into.add(Merge(logical, UNDATED, patient, sender))
    for kind, other in links:
        retired, kept = (other, patient) if kind == "replaces" else (patient, other)
        into.add(Merge(retired, UNDATED, kept, sender))
    if any(kind == "replaced-by" for kind, _ in links):
        return
    if (gender := resource.get("gender")) and gender not in _SEXES:
        into.reject(Refusal("Patient.gender is not male, female, other or unknown"))
    time = reading.recorded(resource.get("meta", {}).get("lastUpdated"), entry) or UNDATED
    sex = _SEXES.get(gender or "")
    born = resource.get("birthDate")
    add_demographics(Demographics(patient, time, sex, born, sender), into)


def read_encounter(reading: ResourceReader, entry: Entry) -> None:
    """Each version of an Encounter is an account of its visit, and replaces the last."""
    resource: resources.Encounter = entry.resource
    patient = reading.patient(resource.get("subject"), entry)
    status = resource.get("status")
    if status not in (*_UNDER_WAY, *_NEVER_WAS, "finished"):
        raise Refusal("Encounter.status is missing or not known")
    recorded = reading.recorded(resource.get("meta", {}).get("lastUpdated"), entry)
    period = resource.get("period", {})
    blank = Movement(patient, UNDATED, entry.id, "admit", False, sender=entry.sender)
    places = [
        _place(reading, entry, each)
        for each in resource.get("location", ())
        if each.get("status") not in ("planned", "reserved")
    ]
    if status in _NEVER_WAS:
        steps = [blank._replace(cancelled=True)]
    elif any(each.icu for each in places):
        steps = _steps(reading, entry, places, blank)
    elif places:
        for name in dict.fromkeys(each.name or "" for each in places):
            reading.into.note("ignored", f"the place {name[:60]!r} is not an ICU")
        # This still ends any ICU stay that an earlier version told of.
        starts = [each.period.get("start") or period.get("start") for each in places]
        start = min(reading.recorded(each, entry) or UNDATED for each in starts)
        steps = [blank._replace(time=start, location=places[-1].name)]
    else:
        reading.into.note("ignored", "an Encounter that names no location opens no stay")
        if status == "finished" and (end := reading.recorded(period.get("end"), entry)):
            reading.into.add(blank._replace(time=end, kind="discharge", recorded_at=recorded))
        return
    # Some senders list only where the patient is now, and that must not undo what went before.
    if steps[0].time > (reading.recorded(period.get("start"), entry) or UNDATED):
        steps[0] = steps[0]._replace(kind="transfer")
    account = blake2b(repr([step[1:] for step in steps]).encode(), digest_size=6).hexdigest()
    for step in steps:
        reading.into.add(step._replace(account=account, recorded_at=recorded))


def _steps(
    reading: ResourceReader, entry: Entry, places: list[_Place], blank: Movement
) -> list[Movement]:
    """A movement for each change of ICU or bed. A place with no end is left for the next."""
    resource: resources.Encounter = entry.resource
    period = resource.get("period", {})
    finished = resource["status"] == "finished"
    end = _instant(reading, entry, period.get("end")) if finished else None
    spells = []
    for each in places:
        start = _instant(reading, entry, each.period.get("start") or period.get("start"))
        if start is None:
            raise Refusal("Encounter.period has no start")
        spells.append((start, _instant(reading, entry, each.period.get("end")), each))
    spells.sort(key=lambda spell: (spell[0], spell[2].icu is not None), reverse=True)
    steps: list[Movement] = []
    unit = None
    for time in sorted({time for spell in spells for time in spell[:2] if time is not None}):
        if end is not None and time >= end:
            break
        here = [p for start, left, p in spells if start <= time and (left is None or time < left)]
        unit = next((each for each in here if each.icu or not each.is_bed), None)
        icu = unit.icu if unit else None
        bed = next((each.name for each in here if each.is_bed), None) if icu else None
        if not steps or (icu, bed) != (steps[-1].location, steps[-1].bed):
            kind: MovementKind = "transfer" if steps else "admit"
            steps.append(blank._replace(time=time, kind=kind, icu=bool(icu), location=icu, bed=bed))
    if unit and unit.icu:
        if end is not None:
            went = resource.get("hospitalization", {}).get("dischargeDisposition", {})
            how = label(next((code for _, code in resources.pairs(went)), None))
            steps.append(steps[-1]._replace(time=end, kind="discharge", disposition=how))
        elif finished or unit.completed:
            raise Refusal("the Encounter's time in an ICU is over, but has no end")
    return steps or [blank._replace(cancelled=True)]


def _instant(reading: ResourceReader, entry: Entry, text: str | None) -> int | None:
    return reading.moment(text, entry, "an Encounter's period").instant if text else None


def _place(reading: ResourceReader, entry: Entry, given: resources.Whereabouts) -> _Place:
    reference: resources.Reference | None = given.get("location", {})
    kind = given.get("physicalType")
    names = list[str]()
    shown = None
    for _ in range(_DEEPEST_PLACE):
        if reference is None:
            break
        text = reference.get("reference", "")
        found = reading.document.resolve(reference, entry, "Location")
        place: resources.Location = found.resource if found else {}
        target = literal(text)
        named = reference.get("identifier") or searched(text) or {}
        own = [
            *(place.get("name"), reference.get("display"), named.get("value")),
            *(each.get("value") for each in place.get("identifier", [])[:5]),
            *(target and target[2], text),
        ]
        names += (name[:200] for name in own if name)
        shown = shown or next(filter(None, own), None)
        kind = kind or place.get("physicalType")
        reference = place.get("partOf")
    within = kind is not None and (resources.has_code(kind, "bd") or resources.has_code(kind, "ro"))
    icu = reading.directory.icu(names, reading.into)
    completed = given.get("status") == "completed"
    return _Place(given.get("period", {}), completed, icu, label(shown), within)
