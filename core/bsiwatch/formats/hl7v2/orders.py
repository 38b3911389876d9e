"""A message's segments grouped into orders, each with its patient, specimen, results and notes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from bsiwatch.clinical.codes import Meaning, SpecimenType
from bsiwatch.clinical.schema import CultureStatus
from bsiwatch.formats.hl7v2.fields import TimeReader
from bsiwatch.formats.hl7v2.message import Message, Segment, padded
from bsiwatch.formats.messages.translation import Translation

ABSENT = padded([])
# OBR-25 takes these from HL7's table 0123. Some senders use OBX-11's D and W there too.
ORDER_STATUSES: dict[str, CultureStatus] = {
    **dict.fromkeys("OIS", "pending"),
    **dict.fromkeys("PARM", "preliminary"),
    "F": "final",
    "C": "corrected",
    "X": "cancelled",
    **dict.fromkeys("DW", "retracted"),
}
# ORC-1 takes these from HL7's table 0119.
CANCELLATIONS = frozenset(("CA", "OC", "CR"))
_SPECIMEN_FIRST = {"OUL^R22", "OUL^R23", "OML^O33", "OML^O35", "ORL^O34", "ORL^O36"}
_CONTROL_LAST = {"OUL^R22", "OUL^R23", "OUL^R24"}
# Each of these stands in an OBR's place, in an order that is not for a test.
_OTHER_DETAILS = {"RXO", "RXE", "RQD", "RQ1", "ODS", "ODT"}


class Test(NamedTuple):
    """What a code in OBX-3 or OBR-4 means, with the code and the name that it was given."""

    meaning: Meaning
    code: str
    text: str
    is_lab: bool
    from_device: bool


class Reading(NamedTuple):
    """A message that is being read, with the reader of its times and its translation so far."""

    message: Message
    times: TimeReader
    into: Translation


@dataclass(slots=True)
class Order:
    """An OBR and the segments that belong to it. A segment that is not there is `ABSENT`.

    It and each result have their segment's index. Each note has the OBX that it follows.
    """

    index: int
    pid: Segment
    visit: Segment
    control: Segment
    request: Segment
    specimen: Segment
    timing: Segment = field(default_factory=lambda: ABSENT)
    results: list[tuple[int, Segment]] = field(default_factory=list)
    notes: list[tuple[Segment, Segment]] = field(default_factory=list)
    # Its results share these, so they are worked out once.
    number: str = ""
    status: str = ""
    specimen_type: SpecimenType | None = None


def group_orders(segments: list[Segment], structure: str) -> list[Order]:
    """The orders in a message whose type and trigger are `structure`, such as "ORU^R01".

    An OBX with no OBR, and an ORC with none, each start an order too.
    """
    specimen_first = structure in _SPECIMEN_FIRST
    orders: list[Order] = []
    pid = visit = specimen = ABSENT
    order = None

    def start(index: int, control: Segment, request: Segment) -> Order:
        orders.append(Order(index, pid, visit, control, request, specimen))
        return orders[-1]

    for index, segment in enumerate(segments):
        if (name := segment[0]) == "OBX":
            order = order or start(index, ABSENT, ABSENT)
            order.results.append((index, padded(segment)))
        elif name == "OBR":
            if order and order.request is ABSENT and not order.results:
                order.index = index
                order.request = padded(segment)
            else:
                order = start(index, ABSENT, padded(segment))
        elif name == "PID":
            pid = padded(segment)
            visit = specimen = ABSENT
            order = None
        elif name == "PV1":
            visit = padded(segment)
        elif name == "ORC" and order and structure in _CONTROL_LAST:
            order.control = padded(segment)
        elif name == "ORC":
            order = start(index, padded(segment), ABSENT)
        elif name == "SPM" and specimen_first:
            specimen = padded(segment)
            order = None
        elif order is None:
            continue
        elif name == "SPM" and order.specimen is ABSENT:
            order.specimen = padded(segment)
        elif name == "TQ1" and order.timing is ABSENT:
            order.timing = padded(segment)
        elif name == "NTE":
            order.notes.append((order.results[-1][1] if order.results else ABSENT, padded(segment)))
        elif name in _OTHER_DETAILS and order.request is ABSENT:
            orders.pop()
            order = None
    return orders
