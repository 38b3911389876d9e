"""Blood cultures in HL7 v2: their results, and the orders and collections that come before."""

from collections.abc import Iterator

from bsiwatch.clinical.cultures import BOTTLE
from bsiwatch.clinical.events import Culture, Patient
from bsiwatch.clinical.orders import culture_order
from bsiwatch.clinical.schema import CultureStatus
from bsiwatch.formats.hl7v2.fields import codings
from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.hl7v2.orders import CANCELLATIONS, ORDER_STATUSES, Order, Reading, Test
from bsiwatch.formats.messages.growth import Finding, GrowthReader
from bsiwatch.formats.messages.measurements import CULTURE_TESTS
from bsiwatch.formats.messages.translation import Refusal, identifier

# These are LOINC's codes for the aerobic and the anaerobic bottle.
_BOTTLE_CODES = {"17928-3", "17934-1"}
_WITHDRAWN = ("D", "W", "X")
_WITHOUT_VALUE = (*_WITHDRAWN, "I", "O", "N")
# In OBX-2, these are a document and a link to one.
_ATTACHMENTS = ("ED", "RP")
# In ORC-1, these also end an order: it is discontinued, refused or replaced.
_ENDED = CANCELLATIONS | {"DC", "OD", "DR", "UA", "RP", "RU", "RQ"}
# These place an order or report its progress. The rest, such as a hold, say that nothing is drawn.
_PLACED = {"NW", "OK", "SN", "NA", "SC", "SR", "XO", "XX", "XR", "RE", "RO", "CH", "RL", "OE", ""}


def read_culture(
    reading: Reading, patient: Patient, order: Order, tests: list[Test], growth: GrowthReader
) -> None:
    """Add the culture that an order's results describe. `tests` has each result's test."""
    message, times, into = reading
    text = message.text
    results = [
        result
        for (_, result), test in zip(order.results, tests, strict=True)
        if test.meaning.name in CULTURE_TESTS
    ]
    observed = [("OBX-14", result[14]) for result in results]
    time = times.first(("SPM-17", order.specimen[17]), ("OBR-7", order.request[7]), *observed)
    if time is None:
        raise Refusal("a blood culture has no time of drawing in SPM-17, OBR-7 or OBX-14")
    drawn = time.instant
    issues = (times.issued(drawn, result[19], result[14]) for result in results)
    reported = times.recorded(("OBR-22", order.request[22]))
    placers, fillers = map(text, message.components(order.specimen[2], 2))
    number = order.number or f"{text(order.request[2])}@{drawn}"
    part = f"{number}/{text(order.request[4])}"
    bottles = {test.code for test in tests} & _BOTTLE_CODES
    if len(bottles) == 1 and order.status != "X":  # The other bottle may be reported apart.
        part += BOTTLE + bottles.pop()
    culture = Culture(
        patient,
        drawn,
        identifier(fillers or placers or number, "the specimen's number"),
        _culture_status(order.status, [text(result[11]) for result in results]),
        (),
        max(filter(None, (reported, *issues)), default=None),
        message.sender,
        identifier(part, "the order's number"),
    )
    growth.add(culture, list(_findings(reading, order, tests)), into)


def is_ended(message: Message, order: Order) -> bool:
    """Whether an order message says that its order will not be carried out."""
    return (
        message.text(order.control[1]) in _ENDED
        or message.text(order.control[5]) in ("CA", "DC", "RP")
        or order.status == "X"
    )


def read_culture_order(reading: Reading, patient: Patient, order: Order) -> None:
    """Add an order for a blood culture, its collection or its cancellation."""
    message, times, into = reading
    control = order.control
    request = order.request
    ended = is_ended(message, order)
    if not ended and (message.text(control[1]) not in _PLACED or message.text(control[5]) == "HD"):
        into.skip("an order that is not being carried out")
        return
    collected = ("SPM-17", order.specimen[17]), ("OBR-7", request[7])
    wanted = (
        ("TQ1-7", order.timing[7]),
        ("ORC-7", message.components(control[7], 4)[3]),
        ("OBR-27", message.components(request[27], 4)[3]),
        ("OBR-6", request[6]),
    )
    entered = ("ORC-9", control[9]), ("ORC-15", control[15]), ("MSH-7", message.header[7])
    # A cancellation must not wait for the time at which the specimen was wanted.
    time = times.first_usable(*(entered if ended else ()), *collected, *wanted, *entered)
    if time is None:
        raise Refusal("an order has no time in SPM-17, OBR-7, TQ1-7, ORC-9 or MSH-7")
    # Only the placer's number is in every message about an order.
    numbers = map(message.text, (control[2], request[2], control[3], request[3]))
    if not (number := next(filter(None, numbers), "")) and ended:
        raise Refusal("a cancellation names no order in ORC-2 or ORC-3")
    name = identifier(number or f"order@{time.instant}", "the order's number")
    recorded = times.recorded(("ORC-9", control[9]))
    into.add(culture_order(patient, time.instant, name, ended, recorded, message.sender))


def _findings(reading: Reading, order: Order, tests: list[Test]) -> Iterator[Finding]:
    message, _, into = reading
    for (_, result), test in zip(order.results, tests, strict=True):
        kind = "unmapped" if test.meaning.verdict == "unmapped" else test.meaning.name
        if kind not in (*CULTURE_TESTS, "unmapped") or message.text(result[11]) in _WITHOUT_VALUE:
            continue
        if result[2] in _ATTACHMENTS:
            into.note("ignored", "a document attached to a blood culture")
            continue
        flags = frozenset(map(message.text, message.repetitions(result[8])))
        for value in message.repetitions(result[5]):
            coded = result[2] in ("CE", "CWE", "CNE") or message.delimiters[1] in value
            content = codings(message, value) if coded else ((), message.unescape(value))
            yield Finding(kind, *content, flags, "" if coded else test.code)
    for result, note in order.notes:
        if message.text(result[11]) not in _WITHDRAWN:
            for line in filter(None, map(message.unescape, message.repetitions(note[3]))):
                yield Finding("comment", (), line)


def _culture_status(order_code: str, result_codes: list[str]) -> CultureStatus:
    """A culture's status, which is final only if nothing in the report says otherwise."""
    ordered = ORDER_STATUSES.get(order_code)
    remaining = {code for code in result_codes if code not in _WITHDRAWN}
    if ordered in ("cancelled", "retracted") or (result_codes and not remaining):
        return "retracted" if {"D", "W"} & {order_code, *result_codes} else "cancelled"
    changed = ordered == "corrected" or bool({"C", "A", "D", "W"} & {*result_codes})
    if ordered in ("pending", "preliminary") or remaining - {"F", "C", "A", "U", "V", "B", ""}:
        return "preliminary"
    if ordered is None and remaining <= {""}:
        return "preliminary"
    return "corrected" if changed else "final"
