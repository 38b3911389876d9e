"""Surveying HL7 v2 messages."""

from bsiwatch.clinical.codes import Coding
from bsiwatch.formats.drafting.names import mentions_culture
from bsiwatch.formats.drafting.survey import LOCAL_TIME, Context, Place, Survey
from bsiwatch.formats.hl7v2.fields import codings, identifiers
from bsiwatch.formats.hl7v2.message import Message, Segment, padded
from bsiwatch.formats.hl7v2.orders import Order, group_orders
from bsiwatch.formats.messages.measurements import CULTURE_TESTS
from bsiwatch.formats.messages.translation import Refusal

_TIME_FIELDS = {"EVN": (2, 6), "PV1": (44, 45), "OBR": (7, 22), "OBX": (14,), "SPM": (17,)}
_NUMBER_FIELDS = {"PID": (2, 3, 4, 18, 19), "PV1": (19,), "MRG": (1,)}
# These hold a name or an address in their first three components.
_NAME_FIELDS = {"PID": (5, 6, 9, 11), "MRG": (7,), "NK1": (2,)}
_MAX_CODE_LENGTH = 1000
_MAX_CONTEXT_LENGTH = 300


def survey_message(data: bytes, survey: Survey) -> None:
    """Add one message to a survey. One that cannot be read is counted as a fault."""
    survey.records["HL7 v2 message"] += 1
    try:
        message = Message(data, survey.site)
        segments = [padded(segment) for segment in message.segments()]
        _survey_times(message, segments, survey)
        for segment in segments:
            _survey_person(message, segment, survey)
        kind, trigger = map(message.unescape, message.components(message.header[9], 2))
        if kind != "ADT":  # Its observations are never read.
            for order in group_orders(segments, f"{kind}^{trigger}"):
                _survey_order(message, order, survey)
    except Refusal as refusal:
        survey.faults[refusal.code] += 1


def _survey_times(message: Message, segments: list[Segment], survey: Survey) -> None:
    sent = message.text(message.header[7])
    times = [
        message.text(segment[number])
        for segment in segments
        for number in _TIME_FIELDS.get(segment[0], ())
    ]
    has_offset = not LOCAL_TIME.fullmatch(sent[:50]) and ("+" in sent or "-" in sent)
    survey.add_times(message.sender, [sent, *times], has_offset)


def _survey_person(message: Message, segment: Segment, survey: Survey) -> None:
    for number in _NUMBER_FIELDS.get(segment[0], ()):
        for repetition in segment[number].split(message.delimiters[2]):
            survey.patient_words.add_number(message.text(repetition))
    for number in _NAME_FIELDS.get(segment[0], ()):
        for repetition in segment[number].split(message.delimiters[2]):
            parts = message.components(repetition, 3)
            survey.patient_words.add_words(" ".join(map(message.unescape, parts)))
    if segment[0] == "PID":
        numbers = identifiers(message, segment[3]) or identifiers(message, segment[2])
        survey.add_identifiers(numbers, message.sender)
    elif segment[0] == "PV1":
        unit, _, _, facility = map(message.text, message.components(segment[3], 4))
        if unit:
            survey.places[Place((unit, f"{unit}@{facility}") if facility else (unit,))] += 1


def _concept(message: Message, field: str) -> tuple[tuple[Coding, ...], str]:
    """A test's codes and its name. A name with no code serves as the code."""
    pairs, name = codings(message, field[:_MAX_CODE_LENGTH])
    return pairs or ((("", name),) if name else ()), name


def _specimen(message: Message, order: Order) -> tuple[tuple[Coding, ...], str]:
    if written := order.specimen[4]:
        return codings(message, written[:_MAX_CODE_LENGTH])
    source, second = message.components(order.request[15][:_MAX_CODE_LENGTH], 2)
    code, text, system = message.subcomponents(source, 3)
    return ((system, code),) if code else (), text or message.text(second)


def _survey_order(message: Message, order: Order, survey: Survey) -> None:
    meaning_of = survey.measurements.meaning
    ordered, order_name = _concept(message, order.request[4])
    specimen = survey.add_specimen(*_specimen(message, order))
    panel = order.request[4][:_MAX_CONTEXT_LENGTH]
    results = [(segment, *_concept(message, segment[3])) for _, segment in order.results]
    tests = {meaning_of(pairs).name for pairs in (ordered, *(pairs for _, pairs, _ in results))}
    in_culture = bool(tests & CULTURE_TESTS) or mentions_culture(panel)
    if all(pairs != ordered for _, pairs, _ in results):
        survey.add_order(ordered, order_name, Context("", specimen, in_culture))
    for segment, pairs, name in results:
        value = message.unescape(segment[5])
        if segment[2] == "SN":  # This type has a comparator, a number, a separator and a number.
            value = "".join(message.components(segment[5], 4)).removeprefix("=")
        if not value and not in_culture:
            continue  # The row may only name a device.
        # The whole of OBX-3 is context, since its second name may say more than its first.
        words = [field[:_MAX_CONTEXT_LENGTH] for field in (segment[3], segment[20])]
        context = Context(" ".join([panel, *words]), specimen, in_culture)
        survey.add_result(pairs, meaning_of(pairs), name, value, _unit(message, segment), context)


def _unit(message: Message, result: Segment) -> tuple[str, ...]:
    code, text = map(message.unescape, message.components(result[6], 2))
    # The caret of 10^9/L is often left unescaped, and so splits the unit.
    return (f"{code}^{text}",) if code.endswith("10") and text[:1].isdigit() else (code, text)
