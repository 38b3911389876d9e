"""ADT messages: movements, demographics and merges."""

from bsiwatch.clinical.events import UNDATED, Demographics, Merge, Movement, Patient
from bsiwatch.clinical.schema import MovementKind, Sex
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.hl7v2.fields import Times, birth_date, identifiers
from bsiwatch.formats.hl7v2.message import Message, Segment, padded
from bsiwatch.formats.messages.directory import Directory, add_demographics, checked
from bsiwatch.formats.messages.translation import Refusal, Translation, identifier, label

_MOVES: dict[str, MovementKind] = {
    "A01": "admit",
    "A04": "admit",
    "A02": "transfer",
    "A06": "transfer",
    "A07": "transfer",
    "A17": "transfer",
    "A03": "discharge",
    "A08": "update",
}
_CANCELS: dict[str, MovementKind] = {"A11": "admit", "A12": "transfer", "A13": "discharge"}
_MERGES = ("A40", "A18", "A34", "A47")
TRIGGERS = frozenset((*_MOVES, *_CANCELS, *_MERGES, "A31"))
_SEXES: dict[str, Sex] = {"F": "female", "M": "male"}
_SEXES |= {"O": "unknown", "U": "unknown", "A": "unknown", "N": "unknown", "X": "unknown"}


class Adt:
    """Reads one message."""

    def __init__(
        self, message: Message, trigger: str, site: SiteMap, directory: Directory, into: Translation
    ) -> None:
        self._message = message
        self._trigger = trigger
        self._site = site
        self._directory = directory
        self._into = into
        self._times = Times(message, site)
        self._event = padded([])

    def read(self, segments: list[Segment]) -> None:
        # A merge or a swap of beds has several patients, each with the segments after their PID.
        groups: list[tuple[int, dict[str, Segment]]] = []
        for place, segment in enumerate(segments):
            if segment[0] == "EVN":
                self._event = padded(segment)
            elif segment[0] == "PID":
                groups.append((place, {"PID": padded(segment)}))
            elif groups and segment[0] in ("PV1", "MRG"):
                groups[-1][1].setdefault(segment[0], padded(segment))
            elif segment[0] == "OBX":
                self._into.place = place
                self._into.note("ignored", "an observation in an ADT message")
        if not groups:
            raise Refusal("the message has no PID segment")
        for self._into.place, group in groups:
            try:
                self._read_patient(group)
            except Refusal as refusal:
                self._into.reject(refusal)

    def _read_patient(self, group: dict[str, Segment]) -> None:
        message = self._message
        person = group["PID"]
        own = identifiers(message, person[3]) or identifiers(message, person[2])
        patient = self._directory.patient(own, message.sender)
        recorded = self._times.recorded(("EVN-2", self._event[2]), ("MSH-7", message.header[7]))
        time = UNDATED if recorded is None else recorded
        if self._trigger in _MERGES:
            if "MRG" not in group:
                raise Refusal("a merge has no MRG segment")
            retired = self._retired(group["MRG"], patient)
            self._into.add(Merge(retired, time, patient, message.sender))
        written = message.text(person[8])
        sex = self._site.sex.get(written) or _SEXES.get(written.upper())
        if written and sex is None:
            self._into.reject(Refusal("PID-8 is not a known sex: add it to [sex]", written[:20]))
        born = birth_date(message.text(person[7]))
        add_demographics(Demographics(patient, time, sex, born, message.sender), self._into)
        if self._trigger in _MOVES or self._trigger in _CANCELS:
            if "PV1" not in group:
                raise Refusal("the message has no PV1 segment")
            self._read_visit(patient, person, group["PV1"], recorded)

    def _retired(self, merged: Segment, survivor: Patient) -> Patient:
        old = identifiers(self._message, merged[1]) or identifiers(self._message, merged[4])
        usable = self._directory.patients(old, self._message.sender)
        if alike := [each for each in usable if each.authority == survivor.authority]:
            return checked(alike[0])
        retired = self._directory.patient(old, self._message.sender)
        if not retired.authority:
            raise Refusal("MRG-1 names no authority, but PID-3 does: list [authorities]")
        return retired

    def _read_visit(
        self, patient: Patient, person: Segment, visit: Segment, recorded: int | None
    ) -> None:
        text = self._message.text
        cancelled = self._trigger in _CANCELS
        kind = _CANCELS.get(self._trigger) or _MOVES[self._trigger]
        if kind == "update" and text(visit[45]):
            kind = "discharge"  # perhaps at a corrected time
        unit, room, bed, facility = map(text, self._message.components(visit[3], 4))
        icu = self._directory.icu([unit, f"{unit}@{facility}"], self._into)
        if kind == "update" and (icu is None or text(visit[2]) == "P" or text(visit[36])):
            return  # not in an ICU, not admitted yet, or gone
        if kind == "transfer" and not unit and not cancelled:
            raise Refusal("a transfer names no place in PV1-3")
        own = {"admit": ("PV1-44", visit[44]), "discharge": ("PV1-45", visit[45])}
        moment = self._times.first(
            own.get(kind, ("", "")),
            ("EVN-6", self._event[6]),
            ("EVN-2", self._event[2]),
            ("MSH-7", self._message.header[7]),
        )
        if moment is None:
            raise Refusal("the message has no time in EVN-6, EVN-2 or MSH-7")
        if moment.ambiguous:
            self._into.note("assumed", "a time in a change of the clocks, taken as the earlier")
        if icu is None and unit and kind != "discharge":
            self._into.note("ignored", f"the place {unit[:40]!r} is not an ICU")
        self._into.add(
            Movement(
                patient,
                moment.instant,
                identifier(text(visit[19]) or text(person[18]), "the visit number") or "visit",
                kind,
                icu is not None,
                icu or label(unit),
                label("-".join(filter(None, (room, bed)))),
                label(text(visit[36])) if kind == "discharge" else None,
                cancelled,
                None,
                recorded,
                self._message.sender,
            )
        )
