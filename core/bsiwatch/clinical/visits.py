"""Hospital visits: the movements that stand once all corrections have been applied."""

import math
from collections.abc import Iterable

from bsiwatch.clinical.events import Movement

# Movements at one instant are taken in this order.
_KIND_ORDER = {"admit": 0, "update": 1, "transfer": 2, "discharge": 3}


def group_visits(movements: Iterable[Movement]) -> dict[str, list[Movement]]:
    """Group one patient's movements by visit. A renumbered visit keeps its first number."""
    movements = list(movements)
    prior: dict[str, str] = {}

    def first_number(visit: str) -> str:
        while visit in prior:
            visit = prior[visit]
        return visit

    for movement in movements:
        if movement.prior_visit is not None:
            new = first_number(movement.visit)
            old = first_number(movement.prior_visit)
            if new != old:
                prior[new] = old
    visits: dict[str, list[Movement]] = {}
    for movement in movements:
        visits.setdefault(first_number(movement.visit), []).append(movement)
    return visits


def effective_movements(visit: list[Movement]) -> list[Movement]:
    """Return a visit's steps that were neither cancelled nor replaced, in time order.

    Its movements must be in order of arrival, without repeats.
    """
    steps: list[Movement] = []
    account = None
    for movement in _in_order_of_entry(visit):
        if movement.account not in (None, account):
            account = movement.account
            steps = [step for step in steps if not _is_replaced(step, movement)]
        if movement.cancelled:
            steps = _cancel(steps, movement)
        elif movement.kind == "admit":
            steps = _admit(steps, movement)
        elif movement.kind == "update":
            steps.append(movement)
        else:
            if movement.kind == "discharge":
                steps = _without_corrected(steps, movement)
            # A move that is entered late outdates the updates that did not yet know of it.
            steps = [*_without_updates_from(steps, movement.time), movement]
    return sorted(steps, key=lambda step: (step.time, _KIND_ORDER[step.kind]))


def cancellation_of(visit: list[Movement], at: int) -> Movement:
    """Return the movement that undoes every step of a visit so far."""
    start = min(movement.visit_start or movement.time for movement in visit)
    entered = max(at, *(movement.recorded_at or at for movement in visit))
    last = visit[-1]
    return Movement(
        last.patient, start, last.visit, "admit", False, cancelled=True, recorded_at=entered
    )


def _in_order_of_entry(visit: list[Movement]) -> list[Movement]:
    """Sort by when each was entered, if all say so. A cancellation follows what it cancels."""
    ordered = [movement for movement in visit if movement.kind != "renumber"]
    if all(movement.recorded_at is not None for movement in ordered):
        ordered.sort(key=lambda movement: movement.recorded_at or 0)
    for cancel in [movement for movement in ordered if movement.cancelled]:
        position = ordered.index(cancel)
        earlier = [step for step in ordered[:position] if _may_cancel(cancel, step)]
        later = [step for step in ordered[position:] if _may_cancel(cancel, step)]
        if target := _target(cancel, [*reversed(later), *earlier]):
            ordered.insert(max(position, ordered.index(target)), ordered.pop(position))
    return ordered


def _may_cancel(cancel: Movement, step: Movement) -> bool:
    if step.cancelled or step.kind != cancel.kind or cancel.account:
        return False
    if cancel.recorded_at is None or step.recorded_at is None:
        return step.time <= cancel.time
    return step.recorded_at <= cancel.recorded_at


def _target(cancel: Movement, steps: list[Movement]) -> Movement | None:
    """Return the last of these steps at the cancellation's time, or else the latest."""
    return max(
        reversed(steps),
        key=lambda step: (step.time == cancel.time, step.time),
        default=None,
    )


def _is_replaced(step: Movement, first: Movement) -> bool:
    """Whether an earlier account's step gives way to the account that starts with `first`."""
    if not step.account:
        return False
    if first.kind != "admit":
        return step.time >= first.time
    # An account that gives only the present location says nothing of the earlier ones.
    return first.located_at is None or step.kind == "discharge"


def _admit(steps: list[Movement], admit: Movement) -> list[Movement]:
    """Add an admit at the visit's start or, if the patient was elsewhere since, as a move."""
    was_elsewhere = admit.located_at is not None and any(
        step.time >= admit.time and step.location != admit.location for step in steps
    )
    is_correction = admit.account is None and any(
        step.kind == "admit" and step.location == admit.location for step in steps
    )
    located = admit._replace(time=max(admit.time, admit.located_at or admit.time), located_at=None)
    if is_correction or not was_elsewhere:
        steps = [*_without_corrected(steps, admit), admit._replace(located_at=None)]
    elif admit.account is None:
        return [*steps, located._replace(kind="transfer")]
    if admit.account and admit.located_at is not None:
        return [*steps, located._replace(kind="update", visit_start=admit.time)]
    return steps


def _without_corrected(steps: list[Movement], new: Movement) -> list[Movement]:
    """Drop the admit or discharge that `new` corrects.

    Two admits with no discharge between them are one, and so are two such discharges.
    """
    opposite = "discharge" if new.kind == "admit" else "admit"
    key = _sort_key(new)
    bounds = [_sort_key(step) for step in steps if step.kind == opposite]
    low = max((bound for bound in bounds if bound < key), default=(-math.inf, False))
    high = min((bound for bound in bounds if bound > key), default=(math.inf, False))
    return [step for step in steps if step.kind != new.kind or not low < _sort_key(step) < high]


def _sort_key(movement: Movement) -> tuple[float, bool]:
    """An admit at the instant of a discharge is a return, so it lies after it."""
    return movement.time, movement.kind == "admit"


def _without_updates_from(steps: list[Movement], time: int) -> list[Movement]:
    return [step for step in steps if step.kind != "update" or step.time < time]


def _cancel(steps: list[Movement], cancel: Movement) -> list[Movement]:
    """Undo the step of the cancellation's kind at its time, or else the latest of that kind."""
    undone = _target(cancel, [step for step in steps if step.kind == cancel.kind])
    if cancel.kind == "admit":
        if undone is None or all(cancel.time <= step.time for step in steps):
            return []
        return [step for step in steps if step.time < undone.time]
    if undone is None:
        return steps
    # A cancelled transfer names the bed that the patient is back in. If the latest transfer leads
    # there, the cancelled one is gone already.
    same_bed = (undone.location, undone.bed) == (cancel.location, cancel.bed)
    if cancel.kind == "transfer" and same_bed and undone.time != cancel.time:
        return steps
    remaining = [step for step in steps if (step.kind, step.time) != (undone.kind, undone.time)]
    return _without_updates_from(remaining, undone.time)
