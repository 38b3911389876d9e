"""Observation and DiagnosticReport resources: measurements and blood cultures."""

from collections.abc import Iterator
from typing import Any

from bsiwatch.clinical.codes import Meaning
from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.schema import CultureStatus, Status
from bsiwatch.formats.fhir import resources, specimens
from bsiwatch.formats.fhir.document import Entry
from bsiwatch.formats.fhir.reading import ResourceReader
from bsiwatch.formats.fhir.resources import display_text, pairs
from bsiwatch.formats.messages.amendments import timed_id
from bsiwatch.formats.messages.growth import Finding, GrowthReader
from bsiwatch.formats.messages.local_times import MessageTime, unambiguous_instant
from bsiwatch.formats.messages.measurements import CULTURE_TESTS, LIMIT, PRESSURES, Measurements
from bsiwatch.formats.messages.translation import Refusal, Translation, identifier

_UNFINISHED = ("registered", "partial", "preliminary", "unknown")
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(_UNFINISHED, "preliminary"),
    **dict.fromkeys(("final", "appended"), "final"),
    **dict.fromkeys(("amended", "corrected"), "corrected"),
    **dict.fromkeys(("cancelled", "entered-in-error"), "retracted"),
}
_NOT_NUMBERS = {"valueCodeableConcept", "valueRange", "valueRatio", "valueSampledData"}
_MAX_NESTING = 4  # A result can be in a panel, in a report.


class ResultReader:
    """Reads one document's Observations and DiagnosticReports as measurements and cultures.

    A result takes what it lacks from the panel or report that lists it in the same document.
    """

    def __init__(
        self, reader: ResourceReader, measurements: Measurements, growth: GrowthReader
    ) -> None:
        self._reader = reader
        self._measurements = measurements
        self._growth = growth
        self._into = reader.into
        self._resolve = reader.document.resolve
        self._parents: dict[Entry, Entry] = {}
        for entry in reader.document.entries:
            if (resource := entry.resource) and ("result" in resource or "hasMember" in resource):
                for parent in (entry, *reader.document.contained(entry).values()):
                    for member in self._members(parent):
                        if member is not None and member is not parent:
                            self._parents.setdefault(member, parent)

    def read(self, entry: Entry) -> None:
        lineage = self._lineage(entry) if self._parents or entry.container else [entry]
        meaning = self._meaning(entry)
        if len(lineage) > 1 and self._is_isolate(entry, lineage[1]):
            pass  # It is read with the culture that lists it.
        elif meaning.name in CULTURE_TESTS and meaning.verdict == "accepted":
            self._read_culture(lineage)
        elif entry.kind == "Observation":
            self._read_observation(lineage, meaning)
        else:
            self._into.note("ignored", "a report that is not of a blood culture")

    def _lineage(self, entry: Entry) -> list[Entry]:
        """The entry, followed by the panel or report that lists it, and so on upwards."""
        lineage = [entry]
        while len(lineage) < _MAX_NESTING:
            parent = self._parents.get(lineage[-1]) or lineage[-1].container
            if parent is None:
                break
            lineage.append(parent)
        return lineage

    def _members(self, entry: Entry) -> list[Entry | None]:
        resource = entry.resource or {}
        references = resource.get("result") or resource.get("hasMember") or ()
        return [self._resolve(reference, entry, "Observation") for reference in references]

    def _meaning(self, entry: Entry) -> Meaning:
        if (meaning := entry.meaning) is None:
            codes = pairs(entry.resource.get("code", {}))
            meaning = self._measurements.meaning(codes)
            if meaning.verdict == "refused":
                categories = entry.resource.get("category", ())
                vital = any(resources.has_code(category, "vital-signs") for category in categories)
                meaning = self._measurements.meaning(codes, vital)
            entry.meaning = meaning
        return meaning

    def _is_isolate(self, entry: Entry, parent: Entry) -> bool:
        """Whether an entry only says what its parent culture grew, and is not a test itself."""
        if (
            self._meaning(parent).name not in CULTURE_TESTS
            or self._parents.get(entry) is not parent
        ):
            return False
        meaning = self._meaning(entry)
        if meaning.name in CULTURE_TESTS:
            return entry.container is not None
        return meaning.verdict == "unmapped" and parent.kind == "Observation"

    def _read_observation(self, lineage: list[Entry], meaning: Meaning) -> None:
        resource: resources.Observation = lineage[0].resource
        components = resource.get("component")
        if meaning.verdict == "accepted" and not (components and meaning.name == "blood_pressure"):
            self._read_value(lineage, resource, meaning, lineage[0].id)
        elif meaning.verdict in ("refused", "conflict") or not (
            components or "hasMember" in resource
        ):
            return self._measurements.note_unaccepted(meaning, self._into)
        elif not components:
            self._into.skip("a panel, whose members are read by themselves")
        seen = {meaning.name}
        if components:
            self._read_components(lineage, components, seen)
        if components and meaning.name == "blood_pressure" and _status(lineage) == "corrected":
            # A correction withdraws the pressures that it no longer has.
            for name in sorted(set(PRESSURES) - seen):
                self._read_value(lineage, {}, Meaning("accepted", name), lineage[0].id)
        return None

    def _read_components(
        self, lineage: list[Entry], components: list[resources.Component], seen: set[str]
    ) -> None:
        for component in components:
            try:
                codes = pairs(component.get("code", {}))
                meaning = self._measurements.meaning(codes, True)
                if meaning.verdict != "accepted":
                    self._measurements.note_unaccepted(meaning, self._into)
                elif meaning.name not in CULTURE_TESTS:
                    id_ = (
                        f"{lineage[0].id}/{codes[0][1]}" if meaning.name in seen else lineage[0].id
                    )
                    seen.add(meaning.name)
                    self._read_value(lineage, component, meaning, identifier(id_, "an id"))
            except Refusal as refusal:
                self._into.reject(refusal)

    def _read_value(
        self, lineage: list[Entry], holder: resources.Component, meaning: Meaning, id_: str
    ) -> None:
        entry = lineage[0]
        into = self._into
        status = _status(lineage)
        collected = None
        if meaning.name in self._measurements.labs:
            specimen = specimens.specimen_type(self._reader, self._measurements, lineage)
            if specimen and not self._measurements.accepts_specimen(meaning.name, specimen, into):
                if status not in ("corrected", "retracted"):
                    return
                status = "retracted"  # The value that it corrects was wrong all the same.
            collected = specimens.collected(self._reader, lineage, required=False)
        subject = entry.resource.get("subject") or _inherited(lineage, "subject")
        patient = self._reader.patient(subject, entry)
        recorded = self._recorded(lineage, status)
        measured = collected or self._effective(lineage)
        if measured := measured or specimens.collected(self._reader, lineage, required=True):
            time = measured.instant if status == "retracted" else unambiguous_instant(measured)
            if entry.assigned and not entry.put and "identifier" in entry.resource:
                id_ = timed_id(id_, time)  # The identifier may be an order number that is reused.
        elif recorded is None:
            raise Refusal("the result has no effective time")
        else:
            time = recorded
            into.note("assumed", "a result with no effective time, taken as measured when issued")
        value, units = _value_of(holder, into)
        shared = patient, time, status, recorded, id_, entry.sender
        self._measurements.add(shared, meaning, value, units, into)

    def _read_culture(self, lineage: list[Entry]) -> None:
        entry = lineage[0]
        into = self._into
        members = self._members(entry)
        tests = [self._meaning(test).name for test in (*lineage, *filter(None, members))]
        is_blood = "blood_culture" in tests
        if not specimens.is_blood_culture(self._reader, self._measurements, lineage, is_blood):
            return None
        findings = list(self._findings(entry, members))
        if len(lineage) > 1 and self._members(lineage[1]) == [entry]:
            conclusion = lineage[1].resource.get("conclusion")
            findings += [Finding("comment", (), conclusion)] if conclusion else []
        status: CultureStatus = _status(lineage)
        recorded = self._recorded(lineage, _status(lineage))
        if status == "retracted" and "entered-in-error" not in _statuses(lineage):
            status = "cancelled"
        elif status != "retracted" and lineage[-1].resource.get("status") in _UNFINISHED:
            status = "preliminary"
        separate = [
            member for member in members if member is None or self._is_separate_test(member)
        ]
        if (
            entry.kind == "DiagnosticReport"
            and separate
            and status not in ("retracted", "cancelled")
        ):
            if all(finding.test == "comment" for finding in findings):
                return into.skip("a report whose results are read as Observations")
            if all(finding.test in ("unmapped", "comment") for finding in findings):
                status = "pending"
        elif None in members and status in ("final", "corrected"):
            status = "preliminary"
            into.reject(Refusal("a blood culture's members are not in the same Bundle"))
        collected = specimens.collected(self._reader, lineage, required=True)
        if (drawn := collected or self._effective(lineage)) is None:
            raise Refusal("a blood culture has no time of drawing: effective[x] is missing")
        culture = Culture(
            self._reader.patient(_inherited(lineage, "subject"), entry),
            drawn.instant,
            identifier(specimens.specimen_name(self._reader, lineage), "the specimen's id"),
            status,
            (),
            recorded,
            entry.sender,
            identifier(f"{entry.kind}/{entry.id}", "an id"),
        )
        return self._growth.add(culture, findings, into)

    def _is_separate_test(self, member: Entry) -> bool:
        return self._meaning(member).name in CULTURE_TESTS and member.container is None

    def _findings(self, entry: Entry, members: list[Entry | None]) -> Iterator[Finding]:
        test = self._meaning(entry).name
        yield from _values(test, entry.resource)
        for component in entry.resource.get("component", ()):
            meaning = self._measurements.meaning(pairs(component.get("code", {})))
            if meaning.name in CULTURE_TESTS or meaning.verdict == "unmapped":
                yield from _values(
                    meaning.name if meaning.name in CULTURE_TESTS else "unmapped", component
                )
        for concept in entry.resource.get("conclusionCode", ()):
            yield Finding(test, pairs(concept), display_text(concept))
        if conclusion := entry.resource.get("conclusion"):
            is_result = not members and "conclusionCode" not in entry.resource
            yield Finding(test if is_result else "comment", (), conclusion)
        for member in members:
            if member is None or self._is_separate_test(member):
                continue
            resource = member.resource
            meaning = self._meaning(member)
            if _STATUSES.get(resource.get("status")) == "retracted":
                continue
            if meaning.name in CULTURE_TESTS:
                yield from _values(meaning.name, resource)
            elif meaning.verdict == "unmapped":
                yield from _values("unmapped", resource)
                # An isolate may be an Observation whose code is the organism.
                code = Finding(
                    test, pairs(resource.get("code", {})), display_text(resource.get("code", {}))
                )
                has_value = "valueCodeableConcept" in resource or "valueQuantity" in resource
                if entry.kind == "Observation" and not has_value:
                    yield code

    def _effective(self, lineage: list[Entry]) -> MessageTime | None:
        for entry in lineage:
            resource = entry.resource
            text = resource.get("effectiveDateTime") or resource.get("effectiveInstant")
            if text := text or resource.get("effectivePeriod", {}).get("start"):
                return self._reader.time(text, entry, "effective[x]")
        return None

    def _recorded(self, lineage: list[Entry], status: Status) -> int | None:
        text = _inherited(lineage, "issued")
        issued = self._reader.recorded(text, lineage[0]) if text else None
        if status not in ("corrected", "retracted"):
            return issued
        # Some senders leave `issued` as it was when they change a result.
        meta = lineage[0].resource.get("meta", {})
        updated = self._reader.recorded(meta.get("lastUpdated"), lineage[0])
        return max(filter(None, (issued, updated)), default=None)


def _inherited(lineage: list[Entry], name: str) -> Any:
    for entry in lineage:
        if name in entry.resource:
            return entry.resource[name]
    return None


def _statuses(lineage: list[Entry]) -> list[str | None]:
    return [entry.resource.get("status") for entry in lineage]


def _status(lineage: list[Entry]) -> Status:
    """A result's status, under that of the panel or report that lists it."""
    if (status := _STATUSES.get(lineage[0].resource.get("status"))) is None:
        raise Refusal(f"{lineage[0].kind}.status is missing or not known")
    if len(lineage) == 1:
        return status
    above = set(_statuses(lineage[1:]))
    if above & {"entered-in-error", "cancelled"}:
        return "retracted"
    if status == "final" and above & {"amended", "corrected"}:
        return "corrected"
    return "preliminary" if status == "final" and "preliminary" in above else status


def _value_of(
    holder: resources.Component, into: Translation
) -> tuple[float | str | None, tuple[str, ...]]:
    """A measurement's value as it was written, and the spellings of its unit."""
    if (quantity := holder.get("valueQuantity")) is not None:
        if "comparator" in quantity:
            into.note("assumed", LIMIT)
        return quantity.get("value"), (quantity.get("code", ""), quantity.get("unit", ""))
    if text := display_text(holder.get("valueCodeableConcept", {})):
        return text, ()
    if holder.keys() & _NOT_NUMBERS:
        return "a code, range, ratio or series", ()
    return holder.get("valueString", holder.get("valueInteger")), ()


def _values(test: str, holder: Any) -> Iterator[Finding]:
    """What an Observation or one of its components says, in its value and in its notes."""
    flags = frozenset(code for flag in holder.get("interpretation", ()) for _, code in pairs(flag))
    if concept := holder.get("valueCodeableConcept"):
        yield Finding(test, pairs(concept), display_text(concept), flags)
    elif text := holder.get("valueString"):
        yield Finding(test, (), text, flags)
    for note in holder.get("note", ()):
        yield Finding("comment", (), note.get("text", ""))
