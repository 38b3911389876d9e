"""Messages of results (ORU, OUL) and of orders (ORM, OML): whose each order is, and what for."""

from functools import lru_cache

from bsiwatch.clinical.codes import SpecimenType, is_device_code
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.hl7v2 import cultures
from bsiwatch.formats.hl7v2.fields import TimeReader, codings, identifiers
from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.hl7v2.observations import ObservationReader
from bsiwatch.formats.hl7v2.orders import ABSENT, CANCELLATIONS, Order, Reading, Test, group_orders
from bsiwatch.formats.messages.beds import BED_AUTHORITY, bed_key
from bsiwatch.formats.messages.directory import Directory, check_patient
from bsiwatch.formats.messages.growth import GrowthReader
from bsiwatch.formats.messages.measurements import CULTURE_TESTS, Measurements
from bsiwatch.formats.messages.translation import Refusal, Translation, label

RESULT_MESSAGES = frozenset(
    [f"ORU^{trigger}" for trigger in ("R01", "R30", "R31", "R32", "")]
    + [f"OUL^{trigger}" for trigger in ("R21", "R22", "R23", "R24")]
)
# ORR and ORL are a laboratory's replies, which may confirm a cancellation.
ORDER_MESSAGES = frozenset(
    ["ORM^O01", "ORM^", "OMG^O19", "OML^O21", "OML^O33", "OML^O35"]
    + [f"ORL^{trigger}" for trigger in ("O22", "O34", "O36")]
    + ["ORR^O02"]
)


class ResultReader:
    """Reads messages of results and of orders, one at a time."""

    def __init__(self, site: SiteMap, measurements: Measurements, directory: Directory) -> None:
        self._site = site
        self._measurements = measurements
        self._directory = directory
        self._growth = GrowthReader(site)
        # A feed repeats the same few fields, so each is parsed once.
        self._tests = lru_cache(maxsize=4096)(self._find_test)

    def read(self, message: Message, structure: str, into: Translation) -> None:
        """Read a message whose type and trigger are `structure`, such as "ORU^R01"."""
        self._reading = Reading(message, TimeReader(message, self._site), into)
        self._syntax = message.delimiters + message.codec
        self._resolved: tuple[Order, Patient | None] | None = None
        orders = group_orders(message.segments(), structure)
        read_order = self._read_request
        if structure in RESULT_MESSAGES:
            read_order = self._read_results
            orders = [order for order in orders if order.results or order.request is not ABSENT]
            if not orders:
                raise Refusal("the message has no OBR or OBX segment")
        elif not orders:
            into.note("ignored", "an order that is not for a blood culture")
        for order in orders:
            into.part_index = order.index
            try:
                self._read_shared_fields(order)
                read_order(order)
            except Refusal as refusal:
                into.reject(refusal)

    def _read_shared_fields(self, order: Order) -> None:
        text = self._reading.message.text
        # This is the filler's number. A standing order keeps one placer's number for all specimens.
        order.number = text(order.request[3])
        order.status = text(order.request[25])
        if not order.status and order.control[1] in CANCELLATIONS:
            order.status = "X"
        order.specimen_type = self._specimen_type(order)

    def _read_results(self, order: Order) -> None:
        if (patient := self._patient(order)) is None:
            return
        into = self._reading.into
        tests = [self._tests(result[3][:1000], self._syntax) for _, result in order.results]
        ordered = self._tests(order.request[4][:1000], self._syntax)
        names = CULTURE_TESTS.intersection([test.meaning.name for test in (ordered, *tests)])
        observations = ObservationReader(self._reading, self._measurements, patient, order, tests)
        if names:
            self._read_culture(patient, order, tests, "blood_culture" in names)
        elif order.status in ("X", "D", "W") and order.number:
            if not any(test.meaning.verdict == "accepted" for test in tests):
                observations.withdraw_order()
        elif not tests:
            into.skip("an order with no results")
        observations.read(ordered)

    def _read_culture(
        self, patient: Patient, order: Order, tests: list[Test], coded_as_blood: bool
    ) -> None:
        if not self._is_blood_culture(order, coded_as_blood):
            return
        # Until the laboratory numbers a specimen, its result cannot be stored under the same name.
        if tests or order.number or order.specimen[2] or order.status not in ("O", "I", "S"):
            cultures.read_culture(self._reading, patient, order, tests, self._growth)
        else:
            cultures.read_culture_order(self._reading, patient, order)

    def _read_request(self, order: Order) -> None:
        message, _, into = self._reading
        ordered = self._tests(order.request[4][:1000], self._syntax)
        if not ordered.code and cultures.is_ended(message, order):
            wanted = True  # A cancellation may give only the order's number.
        else:
            wanted = self._measurements.orders_culture(
                ordered.meaning, ordered.text, into
            ) and self._is_blood_culture(order, ordered.meaning.name == "blood_culture")
        if wanted and (patient := self._patient(order)):
            cultures.read_culture_order(self._reading, patient, order)

    def _is_blood_culture(self, order: Order, coded_as_blood: bool) -> bool:
        if order.specimen_type is None and not coded_as_blood:
            raise Refusal("a culture names no specimen in SPM-4 or OBR-15, so it may not be blood")
        return order.specimen_type is None or self._measurements.accepts_culture(
            order.specimen_type, coded_as_blood, self._reading.into
        )

    def _patient(self, order: Order) -> Patient | None:
        """An order's patient, or None if it names only a bed outside the ICUs."""
        last = self._resolved
        if last is None or last[0].pid is not order.pid or last[0].visit is not order.visit:
            last = self._resolved = order, self._find_patient(order)
        return last[1]

    def _find_patient(self, order: Order) -> Patient | None:
        message, _, into = self._reading
        patient_ids = identifiers(message, order.pid[3]) or identifiers(message, order.pid[2])
        if patient_ids:
            return self._directory.patient(patient_ids, message.sender)
        if not self._site.sender(message.sender).patient_by_bed:
            raise Refusal(
                "the patient has no record number in a PID segment: if this sender names only "
                "beds, set its patient_by_bed in the site map"
            )
        unit, room, number, facility = map(message.text, message.components(order.visit[3], 4))
        bed = label("-".join(filter(None, (room, number))))
        if not unit or not bed:
            raise Refusal("the patient has no record number, and PV1-3 names no unit and bed")
        if (icu := self._directory.icu([unit, f"{unit}@{facility}"], into)) is None:
            into.note("ignored", f"the place {unit[:40]!r} is not an ICU")
            return None
        return check_patient(Patient(BED_AUTHORITY, bed_key(icu, bed)))

    def _specimen_type(self, order: Order) -> SpecimenType | None:
        message = self._reading.message
        if order.specimen[4]:
            pairs, words = codings(message, order.specimen[4][:500])
        elif order.request[15]:
            source, second = message.components(order.request[15][:500], 2)
            code, words, system = message.subcomponents(source, 3)
            pairs = ((system, code),) if code else ()
            words = words or message.text(second)
        else:
            return None
        return self._measurements.vocabulary.specimen(pairs, words) if pairs or words else None

    def _find_test(self, written: str, _syntax: str) -> Test:
        pairs, words = codings(self._reading.message, written)
        pairs = pairs or ((("", words),) if words else ())
        meaning = self._measurements.meaning(pairs)
        from_device = any(map(is_device_code, pairs))
        is_lab = meaning.name in self._measurements.labs and not from_device
        return Test(meaning, pairs[0][1] if pairs else "", words, is_lab, from_device)
