"""Observation and DiagnosticReport resources: measurements and blood cultures."""

from collections.abc import Iterator
from typing import Any

from bsiwatch.clinical.codes import Meaning
from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.schema import CultureStatus, Status
from bsiwatch.clinical.site_map import SpecimenKind
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.document import Entry, literal
from bsiwatch.formats.fhir.reading import ResourceReader
from bsiwatch.formats.fhir.resources import pairs, words
from bsiwatch.formats.messages.growth import Finding, GrowthReader
from bsiwatch.formats.messages.local_times import MessageTime, exactly
from bsiwatch.formats.messages.measurements import CULTURE_TESTS, LIMIT, Measurements
from bsiwatch.formats.messages.translation import Refusal, identifier

_UNFINISHED = ("registered", "partial", "preliminary", "unknown")
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(_UNFINISHED, "preliminary"),
    **dict.fromkeys(("final", "appended"), "final"),
    **dict.fromkeys(("amended", "corrected"), "corrected"),
    **dict.fromkeys(("cancelled", "entered-in-error"), "retracted"),
}
_NOT_NUMBERS = {"valueCodeableConcept", "valueRange", "valueRatio", "valueSampledData"}
_DEEPEST = 4  # a result, in a panel, in a report


class Results:
    """A result takes what it lacks from the panel or report that lists it in the same document."""

    def __init__(
        self, reading: ResourceReader, measurements: Measurements, growth: GrowthReader
    ) -> None:
        self._reading = reading
        self._measurements = measurements
        self._growth = growth
        self._into = reading.into
        self._resolve = reading.document.resolve
        self._parents: dict[Entry, Entry] = {}
        for entry in reading.document.entries:
            if (own := entry.resource) and ("result" in own or "hasMember" in own):
                for parent in (entry, *reading.document.contained(entry).values()):
                    for member in self._members(parent):
                        if member is not None and member is not parent:
                            self._parents.setdefault(member, parent)

    def read(self, entry: Entry) -> None:
        line = self._line(entry) if self._parents or entry.container else [entry]
        meaning = self._meaning(entry)
        if len(line) > 1 and self._is_isolate(entry, line[1]):
            pass  # read with the culture that lists it
        elif meaning.name in CULTURE_TESTS and meaning.verdict == "accepted":
            self._read_culture(line)
        elif entry.kind == "Observation":
            self._read_observation(line, meaning)
        else:
            self._into.note("ignored", "a report that is not of a blood culture")

    def _line(self, entry: Entry) -> list[Entry]:
        """The entry, and then what lists it, and so on."""
        line = [entry]
        while len(line) < _DEEPEST and (up := self._parents.get(line[-1]) or line[-1].container):
            line.append(up)
        return line

    def _members(self, entry: Entry) -> list[Entry | None]:
        own = entry.resource or {}
        listed = own.get("result") or own.get("hasMember") or ()
        return [self._resolve(each, entry, "Observation") for each in listed]

    def _meaning(self, entry: Entry) -> Meaning:
        if (meaning := entry.meaning) is None:
            codes = pairs(entry.resource.get("code", {}))
            meaning = self._measurements.meaning(codes)
            if meaning.verdict == "refused":
                kinds = entry.resource.get("category", ())
                vital = any(resources.has_code(each, "vital-signs") for each in kinds)
                meaning = self._measurements.meaning(codes, vital)
            entry.meaning = meaning
        return meaning

    def _is_isolate(self, entry: Entry, parent: Entry) -> bool:
        """Whether it only says what a culture test found, and is no test of its own."""
        if (
            self._meaning(parent).name not in CULTURE_TESTS
            or self._parents.get(entry) is not parent
        ):
            return False
        meaning = self._meaning(entry)
        if meaning.name in CULTURE_TESTS:
            return entry.container is not None
        return meaning.verdict == "unmapped" and parent.kind == "Observation"

    def _read_observation(self, line: list[Entry], meaning: Meaning) -> None:
        own: resources.Observation = line[0].resource
        components = own.get("component")
        if meaning.verdict == "accepted" and not (components and meaning.name == "blood_pressure"):
            self._read_value(line, own, meaning, line[0].id)
        elif meaning.verdict in ("refused", "conflict") or not (components or "hasMember" in own):
            return self._measurements.pass_over(meaning, self._into)
        elif not components:
            self._into.note("ignored", "a panel, whose members are read by themselves")
        return self._read_components(line, components, {meaning.name}) if components else None

    def _read_components(
        self, line: list[Entry], components: list[resources.Component], seen: set[str]
    ) -> None:
        for each in components:
            try:
                codes = pairs(each.get("code", {}))
                meaning = self._measurements.meaning(codes, True)
                if meaning.verdict != "accepted":
                    self._measurements.pass_over(meaning, self._into)
                elif meaning.name not in CULTURE_TESTS:
                    id_ = f"{line[0].id}/{codes[0][1]}" if meaning.name in seen else line[0].id
                    seen.add(meaning.name)
                    self._read_value(line, each, meaning, identifier(id_, "an id"))
            except Refusal as refusal:
                self._into.reject(refusal)

    def _read_value(
        self, line: list[Entry], holder: resources.Component, meaning: Meaning, id_: str
    ) -> None:
        entry = line[0]
        into = self._into
        status = _status(line)
        of_lab = meaning.name in self._measurements.labs
        specimen = self._specimen(line) if of_lab else None
        if specimen and not self._measurements.suits(meaning.name, *specimen, into):
            return
        subject = entry.resource.get("subject") or _inherited(line, "subject")
        patient = self._reading.patient(subject, entry)
        recorded = self._recorded(line, status)
        if moment := self._effective(line) or self._collected(line):
            time = moment.instant if status == "retracted" else exactly(moment)
        elif recorded is None:
            raise Refusal("the result has no effective time")
        else:
            time = recorded
            into.note("assumed", "a result with no effective time, taken as measured when issued")
        value: float | str | None
        units: tuple[str, ...] = ()
        if (quantity := holder.get("valueQuantity")) is not None:
            value = quantity.get("value")
            units = quantity.get("code", ""), quantity.get("unit", "")
            if "comparator" in quantity:
                into.note("assumed", LIMIT)
        elif holder.keys() & _NOT_NUMBERS:
            value = "a code, range, ratio or series"
        else:
            value = holder.get("valueString", holder.get("valueInteger"))
            if meaning.name == "blood_pressure" and isinstance(value, str):
                value, spelt, _ = value.partition("mmHg")
                units = (spelt,)
        result = patient, time, status, recorded, id_, entry.sender
        self._measurements.add(result, meaning, value, units, into)

    def _read_culture(self, line: list[Entry]) -> None:
        entry = line[0]
        into = self._into
        members = self._members(entry)
        tests = [self._meaning(each).name for each in (*line, *filter(None, members))]
        of_blood = "blood_culture" in tests
        specimen = self._specimen(line)
        if specimen is None and not of_blood:
            raise Refusal("a culture's Specimen is not in the same Bundle, so it may not be blood")
        in_doubt = specimen is not None and (specimen[0] is not None or not of_blood)
        if specimen and in_doubt and not self._measurements.suits("culture", *specimen, into):
            return
        findings = list(self._findings(entry, members))
        status: CultureStatus = _status(line)
        recorded = self._recorded(line, _status(line))
        if status == "retracted" and _inherited(line, "status") == "cancelled":
            status = "cancelled"
        elif status != "retracted" and line[-1].resource.get("status") in _UNFINISHED:
            status = "preliminary"
        apart = [m for m in members if m is None or self._is_own_test(m)]
        if entry.kind == "DiagnosticReport" and apart and status not in ("retracted", "cancelled"):
            if not findings:
                return into.note("ignored", "a report whose results are read as Observations")
            if all(each.test == "unmapped" for each in findings):
                status = "pending"
        elif None in members and status in ("final", "corrected"):
            status = "preliminary"
            into.reject(Refusal("a blood culture's members are not in the same Bundle"))
        if (drawn := self._collected(line) or self._effective(line)) is None:
            raise Refusal("a blood culture has no time of drawing: effective[x] is missing")
        culture = Culture(
            self._reading.patient(_inherited(line, "subject"), entry),
            drawn.instant,
            identifier(self._specimen_name(line), "the specimen's id"),
            status,
            (),
            recorded,
            entry.sender,
            identifier(f"{entry.kind}/{entry.id}", "an id"),
        )
        return self._growth.add(culture, findings, into)

    def _is_own_test(self, member: Entry) -> bool:
        return self._meaning(member).name in CULTURE_TESTS and member.container is None

    def _findings(self, entry: Entry, members: list[Entry | None]) -> Iterator[Finding]:
        test = self._meaning(entry).name
        yield from _values(test, entry.resource)
        for each in entry.resource.get("component", ()):
            meaning = self._measurements.meaning(pairs(each.get("code", {})))
            if meaning.name in CULTURE_TESTS or meaning.verdict == "unmapped":
                yield from _values(
                    meaning.name if meaning.name in CULTURE_TESTS else "unmapped", each
                )
        for concept in entry.resource.get("conclusionCode", ()):
            yield Finding(test, pairs(concept), words(concept))
        if (
            not members
            and "conclusionCode" not in entry.resource
            and "conclusion" in entry.resource
        ):
            yield Finding(test, (), entry.resource["conclusion"])
        for member in members:
            if member is None or self._is_own_test(member):
                continue
            own = member.resource
            meaning = self._meaning(member)
            if _STATUSES.get(own.get("status")) == "retracted":
                continue
            if meaning.name in CULTURE_TESTS:
                yield from _values(meaning.name, own)
            elif meaning.verdict == "unmapped":
                yield from _values("unmapped", own)
                # An isolate may be an Observation whose code is the organism.
                code = Finding(test, pairs(own.get("code", {})), words(own.get("code", {})))
                valued = "valueCodeableConcept" in own or "valueQuantity" in own
                if entry.kind == "Observation" and not valued:
                    yield code

    def _specimens(self, line: list[Entry]) -> tuple[Entry, list[resources.Reference]]:
        for each in line:
            if given := each.resource.get("specimen"):
                return each, given if isinstance(given, list) else [given]
        return line[0], []

    def _specimen(self, line: list[Entry]) -> tuple[SpecimenKind | None, str] | None:
        """Its kind and its type as written, if that can be seen from here."""
        source, references = self._specimens(line)
        if len(references) != 1:
            return None
        kind_of = self._measurements.vocabulary.specimen
        found = self._resolve(references[0], source, "Specimen")
        if found and (codes := pairs(found.resource.get("type", {}))):
            return kind_of(codes, words(found.resource["type"])), codes[0][1]
        kind = kind_of((), references[0].get("display", ""))
        return (kind, "") if kind else None

    def _specimen_name(self, line: list[Entry]) -> str:
        """The same whether a result comes alone or in a Bundle, as far as that can be."""
        source, references = self._specimens(line)
        if len(references) == 1:
            found = self._resolve(references[0], source, "Specimen")
            if found and not found.container:
                return found.id
            if target := literal(references[0].get("reference", "")):
                return target[2]
            named = found.resource.get("identifier", ()) if found else ()
            for each in (references[0].get("identifier", {}), *named):
                if value := each.get("value"):
                    return str(value)
        return line[-1].id

    def _collected(self, line: list[Entry]) -> MessageTime | None:
        source, references = self._specimens(line)
        if len(references) == 1 and (found := self._resolve(references[0], source, "Specimen")):
            own: resources.Collection = found.resource.get("collection", {})
            if text := own.get("collectedDateTime") or own.get("collectedPeriod", {}).get("start"):
                return self._reading.moment(text, source, "Specimen.collection")
        return None

    def _effective(self, line: list[Entry]) -> MessageTime | None:
        for each in line:
            own = each.resource
            text = own.get("effectiveDateTime") or own.get("effectiveInstant")
            if text := text or own.get("effectivePeriod", {}).get("start"):
                return self._reading.moment(text, each, "effective[x]")
        return None

    def _recorded(self, line: list[Entry], status: Status) -> int | None:
        text = _inherited(line, "issued")
        issued = self._reading.recorded(text, line[0]) if text else None
        if status not in ("corrected", "retracted"):
            return issued
        # Some senders leave `issued` as it was when they change a result.
        meta = line[0].resource.get("meta", {})
        updated = self._reading.recorded(meta.get("lastUpdated"), line[0])
        return max(filter(None, (issued, updated)), default=None)


def _inherited(line: list[Entry], name: str) -> Any:
    for each in line:
        if name in each.resource:
            return each.resource[name]
    return None


def _status(line: list[Entry]) -> Status:
    if (status := _STATUSES.get(line[0].resource.get("status"))) is None:
        raise Refusal(f"{line[0].kind}.status is missing or not known")
    if len(line) > 1 and any(each.resource.get("status") == "entered-in-error" for each in line):
        return "retracted"
    return status


def _values(test: str, holder: resources.Component) -> Iterator[Finding]:
    if concept := holder.get("valueCodeableConcept"):
        yield Finding(test, pairs(concept), words(concept))
    elif text := holder.get("valueString"):
        yield Finding(test, (), text)
