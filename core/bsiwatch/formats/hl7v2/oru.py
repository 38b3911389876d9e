"""ORU messages: lab results, monitors' vital signs and blood cultures."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from bsiwatch.clinical.codes import Meaning, is_device_code
from bsiwatch.clinical.events import Culture, Observation, Patient
from bsiwatch.clinical.schema import CultureStatus, Status
from bsiwatch.clinical.site_map import SiteMap, SpecimenKind
from bsiwatch.formats.hl7v2.fields import TimeReader, codings, identifiers
from bsiwatch.formats.hl7v2.message import Message, Segment, padded
from bsiwatch.formats.messages.directory import Directory
from bsiwatch.formats.messages.growth import Finding, GrowthReader
from bsiwatch.formats.messages.local_times import MessageTime, unambiguous_instant
from bsiwatch.formats.messages.measurements import CULTURE_TESTS, Measurements
from bsiwatch.formats.messages.translation import Refusal, Translation, identifier

TRIGGERS = frozenset(("R01", "R30", "R31", "R32", ""))
# OBX-11 takes these from HL7's table 0085. Monitors send R, which is "not verified".
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("F", "U", "V", "B", ""), "final"),
    **dict.fromkeys("PRS", "preliminary"),
    **dict.fromkeys("CA", "corrected"),
    **dict.fromkeys("DWX", "retracted"),
}
_NO_RESULT = ("I", "O", "N")
_WITHOUT_VALUE = ("D", "W", "X", *_NO_RESULT)
_INVALID_FLAGS = frozenset(("INV", "DEMO", "TEST"))
# OBR-25 takes these from HL7's table 0123.
_ORDER_STATUSES: dict[str, CultureStatus] = {
    **dict.fromkeys("OIS", "pending"),
    **dict.fromkeys("PARM", "preliminary"),
    "F": "final",
    "C": "corrected",
    "X": "cancelled",
}


class _Test(NamedTuple):
    meaning: Meaning
    code: str
    is_lab: bool


@dataclass(slots=True)
class _Order:
    """An OBR and the segments that follow it. It and each result have their segment's index."""

    index: int
    pid: Segment | None
    request: Segment
    specimen: Segment | None = None
    results: list[tuple[int, Segment]] = field(default_factory=list)
    # Its results share these, so they are worked out once.
    number: str = ""
    status: str = ""
    recorded: int | None = None
    kind: tuple[SpecimenKind | None, str] | None = None
    times_by_text: dict[str, MessageTime | None] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)


class OruReader:
    """Reads ORU messages as measurements and cultures, one message at a time."""

    def __init__(self, site: SiteMap, measurements: Measurements, directory: Directory) -> None:
        self._site = site
        self._measurements = measurements
        self._directory = directory
        self._growth = GrowthReader(site)
        # A feed repeats the same few fields, so each is parsed once.
        self._tests = lru_cache(maxsize=4096)(self._find_test)
        self._units = lru_cache(maxsize=1024)(self._find_units)

    def read(self, message: Message, segments: list[Segment], into: Translation) -> None:
        self._message = message
        self._into = into
        self._times = TimeReader(message, self._site)
        self._syntax = message.delimiters + message.codec
        orders: list[_Order] = []
        pid = None
        order = None
        for index, segment in enumerate(segments):
            if (name := segment[0]) == "OBX":
                if order is None:
                    order = _Order(index, pid, padded([]))
                    orders.append(order)
                order.results.append((index, padded(segment)))
            elif name == "OBR":
                order = _Order(index, pid, padded(segment))
                orders.append(order)
            elif name == "PID":
                pid = padded(segment)
                order = None
            elif name == "SPM" and order is not None and order.specimen is None:
                order.specimen = padded(segment)
        if not orders:
            raise Refusal("the message has no OBR or OBX segment")
        resolved: tuple[Segment, Patient] | None = None
        for order in orders:
            into.part_index = order.index
            try:
                if order.pid is None:
                    raise Refusal("the results have no PID segment")
                if resolved is None or resolved[0] is not order.pid:
                    patient_ids = identifiers(message, order.pid[3] or order.pid[2])
                    resolved = order.pid, self._directory.patient(patient_ids, message.sender)
                self._read_order(resolved[1], order)
            except Refusal as refusal:
                into.reject(refusal)

    def _read_order(self, patient: Patient, order: _Order) -> None:
        into = self._into
        request = order.request
        text = self._message.text
        # This is the filler's number. A standing order keeps one placer's number for all specimens.
        order.number = text(request[3])
        order.status = text(request[25])
        order.recorded = self._times.recorded(("OBR-22", request[22])) if request[22] else None
        order.kind = self._specimen(order)
        tests = [self._tests(result[3][:1000], self._syntax) for _, result in order.results]
        ordered = self._tests(request[4][:1000], self._syntax).meaning
        names = [ordered.name, *(test.meaning.name for test in tests)]
        if culture_tests := CULTURE_TESTS.intersection(names):
            self._read_culture(patient, order, tests, "blood_culture" in culture_tests)
        # This maps each time to its best heart rate's rank and the index of that rate's event.
        rates: dict[int, tuple[int, int]] = {}
        for (into.part_index, result), test in zip(order.results, tests, strict=True):
            try:
                if test.meaning.verdict == "unmapped" and not result[5]:
                    into.note("ignored", "no value")  # The row may only name a device.
                elif test.meaning.verdict != "accepted":
                    self._measurements.note_unaccepted(test.meaning, into)
                elif test.meaning.name not in CULTURE_TESTS:
                    count = len(into.events)
                    self._read_result(patient, order, result, test)
                    if test.meaning.name == "heart_rate" and len(into.events) > count:
                        self._keep_best_rate(test.meaning.rank, rates)
            except Refusal as refusal:
                into.reject(refusal)

    def _keep_best_rate(self, rank: int, rates: dict[int, tuple[int, int]]) -> None:
        """Of the heart rate just added and an earlier one at its time, keep the better source's."""
        into = self._into
        new = into.events[-1]
        if not isinstance(new, Observation) or new.status in ("corrected", "retracted"):
            return
        best, index = rates.setdefault(new.time, (rank, len(into.events) - 1))
        if rank != best:
            into.note("ignored", "a heart rate from a second source")
            del into.events[-1], into.part_indexes[-1]
            if rank < best:
                into.events[index] = new
                into.part_indexes[index] = into.part_index
                rates[new.time] = rank, index

    def _read_result(self, patient: Patient, order: _Order, result: Segment, test: _Test) -> None:
        message = self._message
        into = self._into
        status_code = result[11]
        if status_code not in _STATUSES:
            status_code = message.text(status_code)
        if order.status == "X" and test.is_lab:
            status_code = "X"
        elif not status_code and _ORDER_STATUSES.get(order.status) == "preliminary":
            status_code = "P"
        if status_code in _NO_RESULT or (status_code == "X" and not test.is_lab):
            return into.note("ignored", "no value")
        if (status := _STATUSES.get(status_code)) is None:
            raise Refusal("OBX-11 is not a known status", status_code[:20])
        flagged = len(result[8]) > 2 and status != "retracted"
        if flagged and _INVALID_FLAGS.intersection(
            map(message.text, message.repetitions(result[8]))
        ):
            return into.note("ignored", "marked by its device as invalid or as a demonstration")
        number = drawn = ""
        if test.is_lab:
            specimen = order.kind
            if specimen and not self._measurements.accepts_specimen(
                test.meaning.name, *specimen, into
            ):
                return None
            number = order.number
            drawn = order.specimen[17] if order.specimen else ""

        # Laboratories often put the time of the result in OBX-14, so the specimen's comes first.
        written = drawn or result[14]
        if (measured := order.times_by_text.get(written)) is None:
            times = ("SPM-17", drawn), ("OBX-14", result[14]), ("OBR-7", order.request[7])
            measured = order.times_by_text[written] = self._times.first(*times)
        if measured is None and status == "retracted" and (number or result[21]):
            measured = self._times.first(("MSH-7", message.header[7]))
        if measured is None:
            raise Refusal("the result has no time in OBX-14, OBR-7 or SPM-17")
        time = measured.instant if status == "retracted" else unambiguous_instant(measured)

        id_ = result[21] and message.text(result[21])
        if not id_:
            test_id = f"{test.code}/{result[4]}" if result[4] else test.code
            # Devices use one order number again and again, so their values are told apart by time.
            id_ = (
                f"{number}/{test_id}"
                if number and test_id not in order.seen
                else f"{number}@{time}/{test_id}"
            )
            order.seen.add(test_id)
        shared = patient, time, status, order.recorded, identifier(id_, "an id"), message.sender
        value = result[5] if result[5].isdigit() else self._value(result)
        units = self._units(result[6][:201], self._syntax)
        return self._measurements.add(shared, test.meaning, value, units, into)

    def _value(self, result: Segment) -> str:
        if result[2] == "SN":  # This type has a comparator, a number, a separator and a number.
            parts = result[5].split(self._message.delimiters[1], 4)
            if len(parts) > 1 and parts[1]:
                return "".join(parts).removeprefix("=")
        return self._message.unescape(result[5])

    def _read_culture(
        self, patient: Patient, order: _Order, tests: list[_Test], is_blood: bool
    ) -> None:
        message = self._message
        into = self._into
        text = self._message.text
        if (specimen := order.kind) is None and not is_blood:
            raise Refusal("a culture names no specimen in SPM-4 or OBR-15, so it may not be blood")
        # A blood culture's source is often only where the needle went in.
        check_specimen = specimen is not None and (specimen[0] is not None or not is_blood)
        if (
            specimen
            and check_specimen
            and not self._measurements.accepts_specimen("culture", *specimen, into)
        ):
            return
        findings = []
        status_codes = []
        for (_, result), (meaning, _, _) in zip(order.results, tests, strict=True):
            kind = "unmapped" if meaning.verdict == "unmapped" else meaning.name
            if kind in CULTURE_TESTS:
                status_codes.append(text(result[11]))
            if (kind in CULTURE_TESTS or kind == "unmapped") and text(
                result[11]
            ) not in _WITHOUT_VALUE:
                for value in message.repetitions(result[5]):
                    coded = result[2] in ("CE", "CWE", "CNE") or message.delimiters[1] in value
                    content = codings(message, value) if coded else ((), message.unescape(value))
                    findings.append(Finding(kind, *content))
        specimen_ids = message.components(order.specimen[2], 2) if order.specimen else ("", "")
        drawn = self._drawn(order, tests).instant
        number = order.number or f"{text(order.request[2])}@{drawn}"
        culture = Culture(
            patient,
            drawn,
            identifier(
                text(specimen_ids[1]) or text(specimen_ids[0]) or number, "the specimen's number"
            ),
            _culture_status(order.status, status_codes),
            (),
            order.recorded,
            message.sender,
            identifier(f"{number}/{text(order.request[4])}", "the order's number"),
        )
        self._growth.add(culture, findings, into)

    def _drawn(self, order: _Order, tests: list[_Test]) -> MessageTime:
        observed = (
            ("OBX-14", result[14])
            for (_, result), test in zip(order.results, tests, strict=True)
            if test.meaning.name in CULTURE_TESTS
        )
        drawn = ("SPM-17", order.specimen[17] if order.specimen else "")
        if time := self._times.first(drawn, ("OBR-7", order.request[7]), *observed):
            return time
        raise Refusal("a blood culture has no time of drawing in SPM-17, OBR-7 or OBX-14")

    def _specimen(self, order: _Order) -> tuple[SpecimenKind | None, str] | None:
        """The specimen's kind and its type as written, if the order names a type."""
        message = self._message
        if order.specimen and order.specimen[4]:
            pairs, words = codings(message, order.specimen[4][:500])
        elif order.request[15]:
            source, second = message.components(order.request[15][:500], 2)
            code, words, system = message.subcomponents(source, 3)
            pairs = ((system, code),) if code else ()
            words = words or message.text(second)
        else:
            return None
        if not pairs and not words:
            return None
        return self._measurements.vocabulary.specimen(pairs, words), pairs[0][1] if pairs else words

    def _find_test(self, written: str, _syntax: str) -> _Test:
        pairs, words = codings(self._message, written)
        pairs = pairs or ((("", words),) if words else ())
        meaning = self._measurements.meaning(pairs)
        is_lab = meaning.name in self._measurements.labs and not any(map(is_device_code, pairs))
        return _Test(meaning, pairs[0][1] if pairs else "", is_lab)

    def _find_units(self, written: str, _syntax: str) -> tuple[str, ...]:
        code, words = map(self._message.unescape, self._message.components(written, 2))
        # The caret of 10^9/L is often left unescaped, and so splits the unit.
        return (f"{code}^{words}",) if code in ("10", "x10") else (code, words)


def _culture_status(order_code: str, result_codes: list[str]) -> CultureStatus:
    """A culture's status, which is final only if nothing in the report says otherwise."""
    ordered = _ORDER_STATUSES.get(order_code)
    remaining = {code for code in result_codes if code not in ("D", "W", "X")}
    if ordered == "cancelled" or (result_codes and not remaining):
        return "retracted" if {"D", "W"} & {*result_codes} else "cancelled"
    changed = ordered == "corrected" or bool({"C", "A", "D", "W"} & {*result_codes})
    if ordered in ("pending", "preliminary") or remaining - {"F", "C", "A", "U", "V", "B", ""}:
        return "preliminary"
    if ordered is None and remaining <= {""}:
        return "preliminary"
    return "corrected" if changed else "final"
