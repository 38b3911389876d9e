"""ORU messages: lab results, monitors' vital signs and blood cultures."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from bsiwatch.clinical.codes import Meaning, is_device_code
from bsiwatch.clinical.events import Culture, Observation, Patient
from bsiwatch.clinical.schema import CultureStatus, Status
from bsiwatch.clinical.site_map import SiteMap, SpecimenKind
from bsiwatch.formats.hl7v2.fields import Times, codings, identifiers
from bsiwatch.formats.hl7v2.message import Message, Segment, padded
from bsiwatch.formats.messages.directory import Directory
from bsiwatch.formats.messages.growth import Finding, GrowthReader
from bsiwatch.formats.messages.local_times import MessageTime, exactly
from bsiwatch.formats.messages.measurements import CULTURE_TESTS, Measurements
from bsiwatch.formats.messages.translation import Refusal, Translation, identifier

TRIGGERS = frozenset(("R01", "R30", "R31", "R32", ""))
# HL7's table 0085, for OBX-11. Monitors send R, which is "not verified".
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("F", "U", "V", "B", ""), "final"),
    **dict.fromkeys("PRS", "preliminary"),
    **dict.fromkeys("CA", "corrected"),
    **dict.fromkeys("DWX", "retracted"),
}
_NO_RESULT = ("I", "O", "N")
_GONE = ("D", "W", "X", *_NO_RESULT)
_NOT_REAL = frozenset(("INV", "DEMO", "TEST"))
# HL7's table 0123, for OBR-25.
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
    of_lab: bool


@dataclass(slots=True)
class _Order:
    """An OBR with what follows it. Each segment has its place in the message."""

    place: int
    person: Segment | None
    request: Segment
    specimen: Segment | None = None
    results: list[tuple[int, Segment]] = field(default_factory=list)
    # What its results share, worked out once.
    number: str = ""
    status: str = ""
    recorded: int | None = None
    kind: tuple[SpecimenKind | None, str] | None = None
    moments: dict[str, MessageTime | None] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)


class Oru:
    """Reads any number of messages, one at a time."""

    def __init__(self, site: SiteMap, measurements: Measurements, directory: Directory) -> None:
        self._site = site
        self._measurements = measurements
        self._directory = directory
        self._growth = GrowthReader(site)
        # A feed repeats the same few fields, so each is taken apart once.
        self._tests = lru_cache(maxsize=4096)(self._find_test)
        self._units = lru_cache(maxsize=1024)(self._find_units)

    def read(self, message: Message, segments: list[Segment], into: Translation) -> None:
        self._message = message
        self._into = into
        self._times = Times(message, self._site)
        self._syntax = message.delimiters + message.codec
        orders: list[_Order] = []
        person = None
        order = None
        for place, segment in enumerate(segments):
            if (name := segment[0]) == "OBX":
                if order is None:
                    orders.append(order := _Order(place, person, padded([])))
                order.results.append((place, padded(segment)))
            elif name == "OBR":
                orders.append(order := _Order(place, person, padded(segment)))
            elif name == "PID":
                person = padded(segment)
                order = None
            elif name == "SPM" and order is not None and order.specimen is None:
                order.specimen = padded(segment)
        if not orders:
            raise Refusal("the message has no OBR or OBX segment")
        known: tuple[Segment, Patient] | None = None
        for order in orders:
            into.place = order.place
            try:
                if order.person is None:
                    raise Refusal("the results have no PID segment")
                if known is None or known[0] is not order.person:
                    own = identifiers(message, order.person[3] or order.person[2])
                    known = order.person, self._directory.patient(own, message.sender)
                self._read_order(known[1], order)
            except Refusal as refusal:
                into.reject(refusal)

    def _read_order(self, patient: Patient, order: _Order) -> None:
        into = self._into
        request = order.request
        text = self._message.text
        # Not the placer's number, which a standing order keeps for all its specimens.
        order.number = text(request[3])
        order.status = text(request[25])
        order.recorded = self._times.recorded(("OBR-22", request[22])) if request[22] else None
        order.kind = self._specimen(order)
        tests = [self._tests(result[3][:1000], self._syntax) for _, result in order.results]
        asked = self._tests(request[4][:1000], self._syntax).meaning
        if named := CULTURE_TESTS.intersection([asked.name, *(t.meaning.name for t in tests)]):
            self._read_culture(patient, order, tests, "blood_culture" in named)
        rates: dict[int, tuple[int, int]] = {}  # by time: the best rank, and its event's index
        for (into.place, result), test in zip(order.results, tests, strict=True):
            try:
                if test.meaning.verdict == "unmapped" and not result[5]:
                    into.note("ignored", "no value")  # such as a row that only names a device
                elif test.meaning.verdict != "accepted":
                    self._measurements.pass_over(test.meaning, into)
                elif test.meaning.name not in CULTURE_TESTS:
                    count = len(into.events)
                    self._read_result(patient, order, result, test)
                    if test.meaning.name == "heart_rate" and len(into.events) > count:
                        self._keep_best_rate(test.meaning.rank, rates)
            except Refusal as refusal:
                into.reject(refusal)

    def _keep_best_rate(self, rank: int, rates: dict[int, tuple[int, int]]) -> None:
        into = self._into
        new = into.events[-1]
        if not isinstance(new, Observation) or new.status in ("corrected", "retracted"):
            return
        best, index = rates.setdefault(new.time, (rank, len(into.events) - 1))
        if rank != best:
            into.note("ignored", "a heart rate from a second source")
            del into.events[-1], into.places[-1]
            if rank < best:
                into.events[index] = new
                into.places[index] = into.place
                rates[new.time] = rank, index

    def _read_result(self, patient: Patient, order: _Order, result: Segment, test: _Test) -> None:
        message = self._message
        into = self._into
        letter = result[11]
        if letter not in _STATUSES:
            letter = message.text(letter)
        if order.status == "X" and test.of_lab:
            letter = "X"
        elif not letter and _ORDER_STATUSES.get(order.status) == "preliminary":
            letter = "P"
        if letter in _NO_RESULT or (letter == "X" and not test.of_lab):
            return into.note("ignored", "no value")
        if (status := _STATUSES.get(letter)) is None:
            raise Refusal("OBX-11 is not a known status", letter[:20])
        flagged = len(result[8]) > 2 and status != "retracted"
        if flagged and _NOT_REAL.intersection(map(message.text, message.repetitions(result[8]))):
            return into.note("ignored", "marked by its device as invalid or as a demonstration")
        number = drawn = ""
        if test.of_lab:
            specimen = order.kind
            if specimen and not self._measurements.suits(test.meaning.name, *specimen, into):
                return None
            number = order.number
            drawn = order.specimen[17] if order.specimen else ""

        # Laboratories often put the time of the result in OBX-14, so the specimen's comes first.
        if (moment := order.moments.get(written := drawn or result[14])) is None:
            times = ("SPM-17", drawn), ("OBX-14", result[14]), ("OBR-7", order.request[7])
            moment = order.moments[written] = self._times.first(*times)
        if moment is None and status == "retracted" and (number or result[21]):
            moment = self._times.first(("MSH-7", message.header[7]))
        if moment is None:
            raise Refusal("the result has no time in OBX-14, OBR-7 or SPM-17")
        time = moment.instant if status == "retracted" else exactly(moment)

        if not (result[21] and (id_ := message.text(result[21]))):
            own = f"{test.code}/{result[4]}" if result[4] else test.code
            # Devices use one order number again and again, so their values are told apart by time.
            id_ = (
                f"{number}/{own}" if number and own not in order.seen else f"{number}@{time}/{own}"
            )
            order.seen.add(own)
        shared = patient, time, status, order.recorded, identifier(id_, "an id"), message.sender
        value = result[5] if result[5].isdigit() else self._value(result)
        units = self._units(result[6][:201], self._syntax)
        return self._measurements.add(shared, test.meaning, value, units, into)

    def _value(self, result: Segment) -> str:
        if result[2] == "SN":  # a comparator, a number, a separator and a second number
            parts = result[5].split(self._message.delimiters[1], 4)
            if len(parts) > 1 and parts[1]:
                return "".join(parts).removeprefix("=")
        return self._message.unescape(result[5])

    def _read_culture(
        self, patient: Patient, order: _Order, tests: list[_Test], of_blood: bool
    ) -> None:
        message = self._message
        into = self._into
        text = self._message.text
        if (specimen := order.kind) is None and not of_blood:
            raise Refusal("a culture names no specimen in SPM-4 or OBR-15, so it may not be blood")
        # A blood culture's source is often only where the needle went in.
        in_doubt = specimen is not None and (specimen[0] is not None or not of_blood)
        if specimen and in_doubt and not self._measurements.suits("culture", *specimen, into):
            return
        findings = []
        letters = []
        for (_, result), (meaning, _, _) in zip(order.results, tests, strict=True):
            kind = "unmapped" if meaning.verdict == "unmapped" else meaning.name
            if kind in CULTURE_TESTS:
                letters.append(text(result[11]))
            if (kind in CULTURE_TESTS or kind == "unmapped") and text(result[11]) not in _GONE:
                for each in message.repetitions(result[5]):
                    coded = result[2] in ("CE", "CWE", "CNE") or message.delimiters[1] in each
                    said = codings(message, each) if coded else ((), message.unescape(each))
                    findings.append(Finding(kind, *said))
        own = message.components(order.specimen[2], 2) if order.specimen else ("", "")
        drawn = self._drawn(order, tests).instant
        number = order.number or f"{text(order.request[2])}@{drawn}"
        culture = Culture(
            patient,
            drawn,
            identifier(text(own[1]) or text(own[0]) or number, "the specimen's number"),
            _culture_status(order.status, letters),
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
        if moment := self._times.first(drawn, ("OBR-7", order.request[7]), *observed):
            return moment
        raise Refusal("a blood culture has no time of drawing in SPM-17, OBR-7 or OBX-14")

    def _specimen(self, order: _Order) -> tuple[SpecimenKind | None, str] | None:
        """Its kind and its type as written, if it has a type."""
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
        of_lab = meaning.name in self._measurements.labs and not any(map(is_device_code, pairs))
        return _Test(meaning, pairs[0][1] if pairs else "", of_lab)

    def _find_units(self, written: str, _syntax: str) -> tuple[str, ...]:
        code, words = map(self._message.unescape, self._message.components(written, 2))
        # The caret of 10^9/L is often left unescaped, and so splits the unit.
        return (f"{code}^{words}",) if code in ("10", "x10") else (code, words)


def _culture_status(of_order: str, of_results: list[str]) -> CultureStatus:
    """Final only if nothing in the report says otherwise."""
    ordered = _ORDER_STATUSES.get(of_order)
    left = {letter for letter in of_results if letter not in ("D", "W", "X")}
    if ordered == "cancelled" or (of_results and not left):
        return "retracted" if {"D", "W"} & {*of_results} else "cancelled"
    changed = ordered == "corrected" or bool({"C", "A", "D", "W"} & {*of_results})
    if ordered in ("pending", "preliminary") or left - {"F", "C", "A", "U", "V", "B", ""}:
        return "preliminary"
    if ordered is None and left <= {""}:
        return "preliminary"
    return "corrected" if changed else "final"
