"""Orders for blood cultures, which stand in for their specimens until a result comes.

An order and its result mostly come from different systems, under different numbers. So an order
is settled by any result that has its number, or that was drawn at about its time.
"""

from collections.abc import Iterable, Sequence

from bsiwatch.clinical.events import Culture, Patient, known_at
from bsiwatch.clinical.times import DAY, HOUR

# A culture with this `part` is an order, and its `specimen` is the order's number.
ORDER = "(order)"
_ENTERED_LATE = 6 * HOUR  # An order may be entered this long after the draw.
_DRAWN_LATE = DAY  # A specimen may be drawn this long after its order.


def culture_order(
    patient: Patient,
    time: int,
    number: str,
    cancelled: bool,
    recorded_at: int | None,
    sender: str | None,
) -> Culture:
    """The event for an order or a collection, or for its cancellation."""
    placed = Culture(patient, time, number, "pending", (), recorded_at, sender, ORDER)
    return placed._replace(status="cancelled") if cancelled else placed


def unsettled_orders(versions: Iterable[Culture], results: Sequence[Culture]) -> list[Culture]:
    """The orders among one patient's `versions` that none of their specimens' `results` settles.

    A cancellation counts only beside its order, since it need not say what it cancels.
    """
    placed: dict[str, Culture] = {}
    cancelled = set()
    for version in versions:
        if version.part == ORDER and version.status != "pending":
            cancelled.add(version.specimen)
        elif version.part == ORDER:
            placed[version.specimen] = max(
                version, placed.get(version.specimen, version), key=_recency
            )
    return [
        order._replace(status="cancelled") if number in cancelled else order
        for number, order in placed.items()
        if not any(_settles(result, order) for result in results)
    ]


def _recency(order: Culture) -> tuple[int, int]:
    return known_at(order), order.time


def _settles(result: Culture, order: Culture) -> bool:
    if result.specimen == order.specimen:
        return True
    # A specimen that was cancelled before an order is why that order was placed.
    earliest = 0 if result.status in ("cancelled", "retracted") else -_ENTERED_LATE
    return earliest <= result.time - order.time <= _DRAWN_LATE
