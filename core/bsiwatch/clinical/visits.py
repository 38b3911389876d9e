"""Hospital visits: the movements that stand once all corrections have been applied."""

import math
from collections.abc import Iterable

from bsiwatch.clinical.events import Movement, known_at
from bsiwatch.clinical.times import DAY, HOUR

# Steps at one instant are taken in this order. Movements of other kinds are not steps.
_KIND_ORDER = {"admit": 0, "update": 1, "transfer": 2, "discharge": 3}


def group_visits(movements: Iterable[Movement]) -> dict[str, list[Movement]]:
    """Group one patient's movements by visit. A renumbered visit keeps its first number.

    A message that lacks the visit's number names it by its account's.
    """
    movements = list(movements)
    numbers = {movement.visit for movement in movements}
    prior: dict[str, str] = {}

    def first_number(visit: str) -> str:
        while visit in prior:
            visit = prior[visit]
        return visit

    def link(new: str, old: str) -> None:
        if first_number(new) != first_number(old):
            prior[first_number(new)] = first_number(old)

    for movement in movements:
        if movement.prior_visit is not None:
            link(movement.visit, movement.prior_visit)
        elif movement.account_number in numbers:
            link(movement.account_number, movement.visit)
    visits: dict[str, list[Movement]] = {}
    for movement in movements:
        visits.setdefault(first_number(movement.visit), []).append(movement)
    return visits


def effective_movements(visit: list[Movement]) -> list[Movement]:
    """Return a visit's steps that were neither cancelled nor replaced, in time order.

    Its movements must be in order of arrival, without repeats.
    """
    steps: list[Movement] = []
    undone: set[tuple[str, int]] = set()
    finished = {movement.account for movement in visit if movement.kind == "discharge"}
    account = None
    for movement in _in_order_of_entry(_without_closing_steps(visit)):
        if movement.account not in (None, account):
            account = movement.account
            steps = [step for step in steps if not _is_replaced(step, movement)]
        occasion = (movement.kind, movement.time)
        if movement.cancelled:
            is_repeat = occasion in undone and occasion not in map(_occasion, steps)
            if not is_repeat or movement.kind == "admit":
                before = steps
                steps = _cancel(steps, movement, is_first=not undone)
                undone |= {occasion, *(_occasion(step) for step in before if step not in steps)}
        elif movement.kind == "admit":
            steps = _admit(steps, movement, movement.account in finished)
        elif movement.kind == "update":
            steps.append(movement)
        elif movement.kind == "transfer":
            # A move that is entered late outdates the updates that did not yet know of it.
            steps = [*_without_updates_from(steps, movement.time), movement]
        elif movement.located_at is None or occasion not in undone:
            steps = _discharge(steps, movement)
    return sorted(steps, key=lambda step: (step.time, _KIND_ORDER[step.kind]))


def cancellation_of(visit: list[Movement], at: int) -> Movement:
    """Return the movement that undoes every step of a visit so far."""
    start = min(movement.visit_start or movement.time for movement in visit)
    entered = max(at, *(movement.recorded_at or at for movement in visit))
    last = visit[-1]
    return Movement(
        last.patient, start, last.visit, "admit", False, cancelled=True, recorded_at=entered
    )


def _occasion(step: Movement) -> tuple[str, int]:
    return step.kind, step.time


def _without_closing_steps(visit: list[Movement]) -> list[Movement]:
    """Drop the steps that only wound up an old number once its successor had begun."""
    renumberings = [movement for movement in visit if movement.kind == "renumber"]
    steps = [movement for movement in visit if movement.kind in _KIND_ORDER]
    for change in renumberings:
        if any(
            other.prior_visit == change.visit and other.time < change.time for other in renumberings
        ):
            continue  # The visit is getting an earlier number back.
        starts = (
            step.time
            for step in steps
            if step.visit == change.visit
            and step.kind in ("admit", "transfer")
            and not step.cancelled
        )
        began = min(starts, default=math.inf)
        steps = [
            step
            for step in steps
            if step.visit != change.prior_visit
            or step.time < began
            or known_at(step) > change.time + HOUR
        ]
    return steps


def _in_order_of_entry(visit: list[Movement]) -> list[Movement]:
    """Sort by when each was entered, if all say so. A cancellation follows what it cancels."""
    ordered = list(visit)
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


def _admit(steps: list[Movement], admit: Movement, finished: bool) -> list[Movement]:
    """Add an admit at its time or, if the patient was elsewhere since then, as a later move."""
    if admit.located_at is None:
        return [*_without_corrected(steps, admit), admit]
    located = admit._replace(time=max(admit.time, admit.located_at), located_at=None)
    update = located._replace(kind="update", visit_start=admit.time)
    corrected = [step for step in steps if step.kind == "admit" and step.location == admit.location]
    was_elsewhere = any(
        step.time >= admit.time and step.location != admit.location for step in steps
    )
    if was_elsewhere and admit.account:
        return [*steps, update]
    if was_elsewhere and not corrected:
        return [*steps, located._replace(kind="transfer")]
    # An Encounter that is first seen long after its start may have begun in another unit.
    is_late = bool(admit.account and not steps and not finished) and located.time - admit.time > DAY
    is_assumed = is_late or any(step.visit_start for step in corrected)
    start = admit._replace(located_at=None, visit_start=admit.time if is_assumed else None)
    # A repeated admit may only be a resend with new times, so it takes nobody out of an ICU.
    return [*_without_corrected(steps, admit), start, *([update] if admit.icu else [])]


def _discharge(steps: list[Movement], discharge: Movement) -> list[Movement]:
    """Add a discharge. It follows the moves that were entered before it, whatever its own time."""
    if any(step.kind == "discharge" and step.located_at is None for step in steps):
        discharge = discharge._replace(located_at=None)
    steps = _without_updates_from(_without_corrected(steps, discharge), discharge.time)
    admits = [step.time for step in steps if step.kind == "admit"]
    returns = [time for time in admits if time >= discharge.time and time > min(admits)]
    times = (
        step.time
        for step in steps
        if step.recorded_at and discharge.recorded_at and step.recorded_at < discharge.recorded_at
        if step.time < min(returns, default=math.inf)
    )
    return [*steps, discharge._replace(time=max([discharge.time, *times]))]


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


def _cancel(steps: list[Movement], cancel: Movement, is_first: bool) -> list[Movement]:
    """Undo the step of the cancellation's kind at its time, or else the latest of that kind."""
    undone = _target(cancel, [step for step in steps if step.kind == cancel.kind])
    if cancel.kind == "admit":
        if undone is None or all(cancel.time <= step.time for step in steps):
            return []
        return [step for step in steps if step.time < undone.time]
    # It should name the place that the patient is back in. If the latest transfer leads there, then
    # the cancelled one is gone already, unless their times show that they are the same.
    names_destination = undone and cancel.kind == "transfer" and undone.location == cancel.location
    is_exact = undone is not None and undone.time == cancel.time
    was_undone = names_destination and not is_exact and undone and (cancel.icu or not is_first)
    if undone and not was_undone:
        remaining = [step for step in steps if _occasion(step) != _occasion(undone)]
        steps = _without_updates_from(remaining, undone.time)
    if cancel.icu and cancel.location and not (names_destination and is_exact):
        place = cancel._replace(kind="update", cancelled=False, time=known_at(cancel))
        return [*steps, place]
    return steps
