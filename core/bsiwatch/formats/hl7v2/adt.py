"""ADT messages: movements, demographics and merges."""

from bsiwatch.clinical.events import UNDATED, Demographics, Merge, Movement, Patient, Reassignment
from bsiwatch.clinical.schema import MovementKind, Sex
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.hl7v2.fields import TimeReader, birth_date, identifiers
from bsiwatch.formats.hl7v2.message import Message, Segment, padded
from bsiwatch.formats.messages.directory import Directory, add_demographics, check_patient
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
_CANCELS: dict[str, MovementKind] = {
    "A11": "admit",
    "A23": "admit",
    "A12": "transfer",
    "A13": "discharge",
}
_MERGES = ("A40", "A18", "A30", "A34", "A36", "A39")
# These move one visit's data to another patient, and A47 all of it.
_VISIT_MOVES = ("A42", "A44", "A45")
# These give a visit or its account a new number, where MRG names an old one.
_RENUMBERINGS = ("A06", "A07", "A35", "A36", "A41", "A42", "A44", "A45", "A49", "A50")
_NEED_MRG = {*_MERGES, *_RENUMBERINGS, "A47"} - {"A06", "A07"}
TRIGGERS = frozenset((*_MOVES, *_CANCELS, *_NEED_MRG, "A31"))
# These values of PV1-36 are not a discharge. All but the first are from HL7's table 0112.
_STILL_A_PATIENT = {"", *map(str, range(30, 40))}
_NO_PLACE = ("", "UNK", "UNKNOWN", "NONE")
_SEXES: dict[str, Sex] = {"F": "female", "M": "male"}
_SEXES |= {"O": "unknown", "U": "unknown", "A": "unknown", "N": "unknown", "X": "unknown"}


class AdtReader:
    """Reads one ADT message as movements, demographics and merges."""

    def __init__(
        self, message: Message, trigger: str, site: SiteMap, directory: Directory, into: Translation
    ) -> None:
        self._message = message
        self._trigger = trigger
        self._site = site
        self._directory = directory
        self._into = into
        self._times = TimeReader(message, site)
        self._evn = padded([])

    def read(self, segments: list[Segment]) -> None:
        # A merge or a swap of beds has several patients, each with the segments after their PID.
        groups: list[tuple[int, dict[str, Segment]]] = []
        for index, segment in enumerate(segments):
            if segment[0] == "EVN":
                self._evn = padded(segment)
            elif segment[0] == "PID":
                groups.append((index, {"PID": padded(segment)}))
            elif groups and segment[0] in ("PV1", "MRG"):
                if segment[0] == "MRG" and "MRG" in groups[-1][1]:  # Each MRG is a change.
                    groups.append((index, {"PID": groups[-1][1]["PID"]}))
                groups[-1][1].setdefault(segment[0], padded(segment))
            elif segment[0] == "OBX":
                self._into.part_index = index
                self._into.note("ignored", "an observation in an ADT message")
        if not groups:
            raise Refusal("the message has no PID segment")
        for self._into.part_index, group in groups:
            try:
                self._read_patient(group)
            except Refusal as refusal:
                self._into.reject(refusal)

    def _read_patient(self, group: dict[str, Segment]) -> None:
        message = self._message
        pid = group["PID"]
        patient_ids = identifiers(message, pid[3]) or identifiers(message, pid[2])
        patient = self._directory.patient(patient_ids, message.sender)
        recorded = self._times.recorded(("EVN-2", self._evn[2]), ("MSH-7", message.header[7]))
        time = UNDATED if recorded is None else recorded
        if "MRG" in group:
            self._read_correction(patient, group, time)
        elif self._trigger in _NEED_MRG:
            raise Refusal("a merge has no MRG segment")
        sex_code = message.text(pid[8])
        sex = self._site.sex.get(sex_code) or _SEXES.get(sex_code.upper())
        if sex_code and sex is None:
            self._into.reject(Refusal("PID-8 is not a known sex: add it to [sex]", sex_code[:20]))
        born = birth_date(message.text(pid[7]))
        add_demographics(Demographics(patient, time, sex, born, message.sender), self._into)
        if self._trigger in _MOVES or self._trigger in _CANCELS:
            if "PV1" not in group:
                raise Refusal("the message has no PV1 segment")
            self._read_visit(patient, pid, group["PV1"], recorded)

    def _read_correction(self, patient: Patient, group: dict[str, Segment], time: int) -> None:
        """Read an MRG segment, which has the earlier numbers of the patient and the visit."""
        text = self._message.text
        sender = self._message.sender
        mrg = group["MRG"]
        visit = text(group["PV1"][19]) if "PV1" in group else ""
        account = text(group["PID"][18])
        if self._trigger in _MERGES:
            self._into.add(Merge(self._retired(mrg, patient), time, patient, sender))
        elif self._trigger == "A47" or (self._trigger in _VISIT_MOVES and text(mrg[1])):
            moved = None
            if self._trigger != "A47":
                moved = _visit_number(text(mrg[5]) or visit or text(mrg[3]) or account)
            if (source := self._retired(mrg, patient)) != patient:
                if time == UNDATED:
                    raise Refusal("the message has no time in EVN-2 or MSH-7")
                happened = self._times.recorded(("EVN-6", self._evn[6])) or time
                self._into.add(Reassignment(source, happened, patient, moved, sender))
        if self._trigger in _RENUMBERINGS:
            # A visit goes by its number or, where the feed gives none, by its account's.
            for new, old in ((visit, text(mrg[5])), (account, text(mrg[3]))):
                if new and old and new != old:
                    step = Movement(patient, time, _visit_number(new), "renumber", False)
                    self._into.add(step._replace(prior_visit=_visit_number(old), sender=sender))

    def _retired(self, mrg: Segment, survivor: Patient) -> Patient:
        prior_ids = identifiers(self._message, mrg[1]) or identifiers(self._message, mrg[4])
        usable = self._directory.patients(prior_ids, self._message.sender)
        same_authority = [patient for patient in usable if patient.authority == survivor.authority]
        if same_authority:
            return check_patient(same_authority[0])
        retired = self._directory.patient(prior_ids, self._message.sender)
        if not retired.authority:
            raise Refusal("MRG-1 names no authority, but PID-3 does: list [authorities]")
        return retired

    def _read_visit(
        self, patient: Patient, pid: Segment, pv1: Segment, recorded: int | None
    ) -> None:
        text = self._message.text
        cancelled = self._trigger in _CANCELS
        kind = _CANCELS.get(self._trigger) or _MOVES[self._trigger]
        if kind == "update" and text(pv1[45]):
            kind = "discharge"  # The update may correct the time of the discharge.
        unit, room, bed, facility = map(text, self._message.components(pv1[3], 4))
        icu = self._directory.icu([unit, f"{unit}@{facility}"], self._into)
        if kind == "update" and (unit.upper() in _NO_PLACE or text(pv1[2]) == "P"):
            return  # It names no place, or the patient is not admitted yet.
        if kind == "update" and text(pv1[36]) not in _STILL_A_PATIENT:
            self._into.note("ignored", "an update with a discharge disposition but no time")
            return
        if kind == "transfer" and not unit and not cancelled:
            raise Refusal("a transfer names no place in PV1-3")
        time, visit_start = self._step_times(kind, pv1)
        if icu and kind in ("admit", "update") and time == visit_start and not cancelled:
            time = max(time, recorded or time)  # Some senders only repeat PV1-44 in EVN-6.
        if icu is None and unit and kind != "discharge":
            self._into.note("ignored", f"the place {unit[:40]!r} is not an ICU")
        located_at = None
        if kind == "admit" and visit_start is not None:
            # PV1-44 may be the arrival in the emergency department, hours before the admission.
            located_at = time
            time = visit_start
            visit_start = None
        elif kind == "discharge" and self._trigger == "A08":
            located_at = time
        elif kind == "transfer":
            visit_start = (visit_start or time) if self._may_have_been_in_icu(pv1) else None
        self._into.add(
            Movement(
                patient,
                time,
                _visit_number(text(pv1[19]) or text(pid[18])),
                kind,
                icu is not None,
                icu or label(unit),
                label("-".join(filter(None, (room, bed)))),
                label(text(pv1[36])) if kind == "discharge" else None,
                cancelled,
                None,
                recorded,
                self._message.sender,
                visit_start,
                None,
                label(text(pid[18])) if text(pv1[19]) else None,
                located_at,
            )
        )

    def _step_times(self, kind: MovementKind, pv1: Segment) -> tuple[int, int | None]:
        """Return when a step happened and, if that was earlier, when the visit began."""
        event_fields = (
            ("EVN-6", self._evn[6]),
            ("EVN-2", self._evn[2]),
            ("MSH-7", self._message.header[7]),
        )
        own_field = {"admit": ("PV1-44", pv1[44]), "discharge": ("PV1-45", pv1[45])}
        own = own_field.get(kind, ("", ""))
        if kind == "discharge" and own[1] and self._times.recorded(own) is None:
            self._into.note("assumed", "a discharge at the message's time, as PV1-45 is no instant")
            own = ("", "")
        time = self._times.first(own, *event_fields)
        if time is None:
            raise Refusal("the message has no time in EVN-6, EVN-2 or MSH-7")
        if time.ambiguous:
            self._into.note("assumed", "a time in a change of the clocks, taken as the earlier")
        visit_start = self._times.recorded(("PV1-44", pv1[44]))
        if kind == "discharge" or visit_start is None:
            return time.instant, None
        happened = max(time.instant, self._times.recorded(*event_fields) or time.instant)
        return happened, min(visit_start, happened)

    def _may_have_been_in_icu(self, pv1: Segment) -> bool:
        """Whether a transfer leaves open that the patient was in an ICU before it."""
        unit, _, _, facility = map(self._message.text, self._message.components(pv1[6], 4))
        if not unit:
            return self._trigger != "A02"
        return self._directory.icu([unit, f"{unit}@{facility}"], Translation()) is not None


def _visit_number(text: str) -> str:
    return identifier(text, "the visit number") or "visit"
