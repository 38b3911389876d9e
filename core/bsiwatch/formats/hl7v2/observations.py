"""The OBX segments of one order, read as lab results and vital signs."""

import re
from functools import lru_cache

from bsiwatch.clinical.codes import LABORATORY_SATURATION, Meaning
from bsiwatch.clinical.events import Observation, Patient
from bsiwatch.clinical.schema import Status
from bsiwatch.formats.hl7v2.message import Segment
from bsiwatch.formats.hl7v2.orders import ABSENT, Order, Reading, Test
from bsiwatch.formats.messages.amendments import EVERY_TEST, timed_id
from bsiwatch.formats.messages.local_times import MessageTime, unambiguous_instant
from bsiwatch.formats.messages.measurements import CULTURE_TESTS, Measurements
from bsiwatch.formats.messages.translation import Refusal, identifier

# OBX-11 takes these from HL7's table 0085. Monitors send R, which is "not verified".
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("F", "U", "V", "B", ""), "final"),
    **dict.fromkeys("PRS", "preliminary"),
    **dict.fromkeys("CA", "corrected"),
    **dict.fromkeys("DWX", "retracted"),
}
_NO_RESULT = ("I", "O", "N")
_WITHDRAWN = ("D", "W", "X")
_INVALID_FLAGS = frozenset(("INV", "DEMO", "TEST"))
# OBR-24 names a laboratory by one of these, from HL7's table 0074.
_LABORATORIES = ("BG", "CH", "HM", "LAB")
_BLOOD_GAS = re.compile(r"\bgas|\b[avc]bg|oximetry panel|co-?ox|2433[6-9]-\d", re.IGNORECASE)
# The caret of 10^9/L or /mm^3 is often left unescaped, and so splits the unit.
_POWER = re.compile(r"(?<=10)\^(?=\d\d?(?!\d))|(?<=mm)\^(?=3)|\^(?=-1)", re.IGNORECASE)


class ObservationReader:
    """Reads the measurements of one order. `tests` has each result's test."""

    def __init__(
        self,
        reading: Reading,
        measurements: Measurements,
        patient: Patient,
        order: Order,
        tests: list[Test],
    ) -> None:
        self._message, self._times, self._into = reading
        self._measurements = measurements
        self._patient = patient
        self._order = order
        self._tests = tests
        self._has_specimen = order.specimen is not ABSENT or order.specimen_type is not None
        reported = order.request[22]
        self._reported = self._times.recorded(("OBR-22", reported)) if reported else None
        self._times_by_text: dict[tuple[str, bool], MessageTime | None] = {}
        self._ids: dict[str, int] = {}
        self._series: set[str] | None = None

    def read(self, ordered: Test) -> None:
        into = self._into
        # This maps each time to its best heart rate's rank and the index of that rate's event.
        rates: dict[int, tuple[int, int]] = {}
        for (into.part_index, result), test in zip(self._order.results, self._tests, strict=True):
            meaning = test.meaning
            if meaning is LABORATORY_SATURATION and not self._is_from_laboratory(ordered):
                meaning = Meaning("accepted", "spo2")
            try:
                if meaning.verdict == "unmapped" and not result[5]:
                    into.skip("no value")  # The row may only name a device.
                elif meaning.verdict != "accepted":
                    self._measurements.note_unaccepted(meaning, into)
                elif meaning.name not in CULTURE_TESTS:
                    count = len(into.events)
                    self._read_result(result, test, meaning)
                    if meaning.name == "heart_rate" and len(into.events) > count:
                        self._keep_best_rate(meaning.rank, rates)
            except Refusal as refusal:
                into.reject(refusal)

    def withdraw_order(self) -> None:
        """Withdraw the results of a cancelled order that does not list them."""
        order = self._order
        name = order.number + EVERY_TEST
        if collected := self._times.first(*self._collection_fields()):
            name = timed_id(name, collected.instant)
        if time := collected or self._times.first(("MSH-7", self._message.header[7])):
            # `match_amendments` replaces this with a retraction of each of the order's variables.
            variable = min(self._measurements.labs)
            fields = self._reported, identifier(name, "an id"), self._message.sender
            self._into.add(
                Observation(self._patient, time.instant, variable, 0, "retracted", *fields)
            )

    def _is_from_laboratory(self, ordered: Test) -> bool:
        """Whether the order is a laboratory's. A flowsheet has no lab result but glucose."""
        return (
            self._has_specimen
            or self._message.text(self._order.request[24]) in _LABORATORIES
            or bool(_BLOOD_GAS.search(f"{ordered.code} {ordered.text}"))
            or any(test.is_lab and test.meaning.name != "glucose" for test in self._tests)
        )

    def _find_series(self) -> set[str]:
        """The codes of the lab tests that the order has at several times."""
        first_times: dict[str, str] = {}
        return {
            test.code
            for (_, result), test in zip(self._order.results, self._tests, strict=True)
            if test.is_lab
            and result[11] not in _WITHDRAWN
            and first_times.setdefault(test.code, result[14]) != result[14]
        }

    def _keep_best_rate(self, rank: int, rates: dict[int, tuple[int, int]]) -> None:
        """Of the heart rate just added and an earlier one at its time, keep the better source's."""
        into = self._into
        new = into.events[-1]
        if not isinstance(new, Observation) or new.status == "retracted":
            return
        best, index = rates.setdefault(new.time, (rank, len(into.events) - 1))
        if rank != best:
            into.skip("a heart rate from a second source")
            del into.events[-1], into.part_indexes[-1]
            if rank < best:
                into.events[index] = new
                into.part_indexes[index] = into.part_index
                rates[new.time] = rank, index

    def _read_result(self, result: Segment, test: Test, meaning: Meaning) -> None:
        message = self._message
        into = self._into
        plain = result[11] == "F" and self._order.status in ("F", "")
        if (status := "final" if plain else self._status(result, test)) is None:
            return into.skip("no value")
        in_doubt = len(result[8]) > 2 or self._has_specimen
        if in_doubt and status != "retracted" and not self._is_usable(result, test):
            if status != "corrected":
                return None
            status = "retracted"  # The value that it corrects was wrong all the same.
        measured = self._measured(result, test)
        number = self._order.number if test.is_lab else ""
        dated = measured or (
            self._times.first(("MSH-7", message.header[7]))
            if status == "retracted" and (number or result[21])
            else None
        )
        if dated is None:
            raise Refusal("the result has no time in OBX-14, OBR-7 or SPM-17")
        time = dated.instant if status == "retracted" else unambiguous_instant(dated)

        if not (id_ := result[21] and message.text(result[21])):
            test_id = f"{test.code}/{result[4]}" if result[4] else test.code
            # Devices use one order number again and again, so their values are told apart by time.
            id_ = (
                self._lab_id(f"{number}/{test_id}", time if measured else None)
                if number
                else f"@{time}/{test_id}"
            )
        recorded = self._reported
        if result[19] or (result[14] and test.is_lab):
            issued = self._times.issued(time, result[19], result[14])
            recorded = max(filter(None, (recorded, issued)), default=None)
        shared = self._patient, time, status, recorded, identifier(id_, "an id"), message.sender
        value = result[5] if result[5].isdigit() else self._value(result)
        units = _split_units(result[6][:201], message.delimiters)
        if message.delimiters[3] in result[6]:
            units = tuple(map(message.unescape, units))
        return self._measurements.add(shared, meaning, value, units, into)

    def _status(self, result: Segment, test: Test) -> Status | None:
        """A result's status under its order's, or None if the row holds no result."""
        code = result[11] if result[11] in _STATUSES else self._message.text(result[11])
        ordered = self._order.status
        if ordered in _WITHDRAWN:
            return "retracted"
        if code in _NO_RESULT or (code == "X" and not test.is_lab):
            return None
        if (status := _STATUSES.get(code)) is None:
            raise Refusal("OBX-11 is not a known status", code[:20])
        if status != "final" or ordered in ("F", ""):
            return status
        if ordered == "C":
            # An empty field means "as before". Only a null, which is two quotes, withdraws a value.
            return "corrected" if result[5] else status
        # Under A and M only some results are ready, and each says for itself whether it is final.
        unfinished = ordered in ("P", "R", "S", "I", "O") or (ordered in ("A", "M") and not code)
        return "preliminary" if unfinished else status

    def _is_usable(self, result: Segment, test: Test) -> bool:
        message = self._message
        if _INVALID_FLAGS.intersection(map(message.text, message.repetitions(result[8]))):
            self._into.skip("marked by its device as invalid or as a demonstration")
            return False
        specimen = self._order.specimen_type if test.is_lab else None
        return specimen is None or self._measurements.accepts_specimen(
            test.meaning.name, specimen, self._into
        )

    def _measured(self, result: Segment, test: Test) -> MessageTime | None:
        """When a vital sign was measured, or when a lab result's specimen was collected."""
        collected = test.is_lab or (self._has_specimen and not test.from_device)
        if collected and result[14]:
            self._series = self._find_series() if self._series is None else self._series
            collected = test.code not in self._series
        key = result[14], collected
        if (time := self._times_by_text.get(key)) is None:
            time = self._times_by_text[key] = self._find_time(*key)
        return time

    def _find_time(self, written: str, collected: bool) -> MessageTime | None:
        own = "OBX-14", written
        if not collected:
            return self._times.first(own, ("OBR-7", self._order.request[7]))
        drawn, requested = self._collection_fields()
        # Laboratories often put the time of the result in OBX-14. One before OBR-7 cannot be that.
        time = self._times.first_usable(drawn, requested, own)
        if time and written and not drawn[1]:
            observed = self._times.recorded(own)
            if observed is not None and observed < time.instant:
                return self._times.first(own)
        return time

    def _collection_fields(self) -> tuple[tuple[str, str], tuple[str, str]]:
        return ("SPM-17", self._order.specimen[17]), ("OBR-7", self._order.request[7])

    def _lab_id(self, name: str, time: int | None) -> str:
        if time is None:
            return name
        id_ = timed_id(name, time)
        count = self._ids[id_] = self._ids.get(id_, 0) + 1
        return id_ if count == 1 else timed_id(f"{name}#{count}", time)

    def _value(self, result: Segment) -> str:
        if result[2] == "SN":  # This type has a comparator, a number, a separator and a number.
            parts = result[5].split(self._message.delimiters[1], 4)
            if len(parts) > 1 and parts[1]:
                return "".join(parts).removeprefix("=")
        if result[2] in ("CE", "CWE"):
            code, text = self._message.components(result[5], 2)
            if not code:
                return self._message.unescape(text)
        return self._message.unescape(result[5])


@lru_cache(maxsize=1024)
def _split_units(written: str, delimiters: str) -> tuple[str, ...]:
    """A unit's code and its text, still escaped."""
    first = written.partition(delimiters[2])[0]
    if delimiters[1] == "^":
        first = _POWER.sub("\x00", first)
    parts = (part.replace("\x00", "^").strip() for part in first.split(delimiters[1])[:2])
    return tuple(part for part in parts if part != '""')
