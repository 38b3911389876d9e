"""Moving data that was filed under the wrong patient: it is copied, and then withdrawn."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from bsiwatch.clinical.cultures import parts_by_draw
from bsiwatch.clinical.events import (
    Admission,
    Culture,
    Demographics,
    Discharge,
    Movement,
    Observation,
    PatientEvent,
    Reassignment,
    StayEvent,
    known_at,
)
from bsiwatch.clinical.inheritance import inherit
from bsiwatch.clinical.stays import open_stay, resolve_stays
from bsiwatch.clinical.versions import group_versions, identity, in_force
from bsiwatch.clinical.visits import cancellation_of, effective_movements, group_visits

_END_OF_TIME = 2**62


class Transfer(NamedTuple):
    """The events that carry out a `Reassignment`, for its two patients."""

    copies: list[PatientEvent]
    withdrawals: list[PatientEvent]


def reassign(
    change: Reassignment, source: Sequence[PatientEvent], target: Sequence[PatientEvent]
) -> Transfer:
    """Work out a reassignment from both patients' events so far, in order of arrival."""
    transfer = Transfer([], [])
    periods = [*_move_stays(change, source, transfer), *_move_visits(change, source, transfer)]
    if change.visit is None:
        periods = [(-math.inf, change.time)]
        transfer.copies.extend(event for event in source if isinstance(event, Demographics))
    transfer.copies[:] = inherit(change.into, target, transfer.copies)
    left = (*source, *transfer.withdrawals)
    remaining = resolve_stays(event for event in left if isinstance(event, StayEvent))
    results = [
        event
        for event in source
        if isinstance(event, Observation | Culture)
        and any(start <= event.time <= end for start, end in periods)
        and open_stay(remaining, event.time) is None  # That stay's results are not the visit's.
    ]
    _move_observations(change, results, target, transfer)
    _move_cultures(change, results, target, transfer)
    copies = [event._replace(patient=change.into) for event in transfer.copies]
    return Transfer(copies, transfer.withdrawals)


def _move_stays(
    change: Reassignment, source: Sequence[PatientEvent], transfer: Transfer
) -> Iterator[tuple[float, int]]:
    """Move the stays that admissions opened, and yield the period of each."""
    ends = {event.stay: event for event in source if isinstance(event, Discharge)}
    admissions = {event.stay: event for event in source if isinstance(event, Admission)}
    for name, admission in admissions.items():
        end = ends.get(name)
        is_empty = end is not None and end.time <= admission.time
        if change.visit in (None, name) and admission.time <= change.time and not is_empty:
            transfer.copies.extend([admission, end] if end else [admission])
            transfer.withdrawals.append(Discharge(admission.patient, admission.time, name))
            yield admission.time, end.time if end else change.time


def _move_visits(
    change: Reassignment, source: Sequence[PatientEvent], transfer: Transfer
) -> Iterator[tuple[float, int]]:
    """Move the visits that movements tell of, and yield the period of each."""
    movements = dict.fromkeys(event for event in source if isinstance(event, Movement))
    for name, visit in group_visits(movements).items():
        numbers = {number for step in visit for number in (step.visit, step.account_number)}
        steps = effective_movements(visit)
        if not steps or change.visit not in {None, name, *numbers} or steps[0].time > change.time:
            continue
        undoing = cancellation_of(visit, change.time)
        transfer.withdrawals.append(undoing)
        transfer.copies.extend(step for step in visit if step.kind == "renumber")
        # Entered anew, they also stand where an earlier reassignment had withdrawn them.
        transfer.copies.extend(
            step._replace(account=None, recorded_at=undoing.recorded_at) for step in steps
        )
        moves = [step for step in steps if step.kind != "update"]
        yield (
            undoing.time,
            moves[-1].time if moves and moves[-1].kind == "discharge" else change.time,
        )


def _move_observations(
    change: Reassignment,
    results: Sequence[PatientEvent],
    target: Sequence[PatientEvent],
    transfer: Transfer,
) -> None:
    withdrawn = {
        identity(event)
        for event in target
        if isinstance(event, Observation) and event.status == "retracted"
    }
    for versions in group_versions(event for event in results if isinstance(event, Observation)):
        if (current := in_force(versions, _END_OF_TIME)) is not None:
            entered = max(change.time, *map(known_at, versions))
            transfer.copies.extend(versions)
            if identity(current) in withdrawn:
                transfer.copies.append(current._replace(status="corrected", recorded_at=entered))
            transfer.withdrawals.append(
                current._replace(status="retracted", recorded_at=entered + 1)
            )


def _move_cultures(
    change: Reassignment,
    results: Sequence[PatientEvent],
    target: Sequence[PatientEvent],
    transfer: Transfer,
) -> None:
    def part_of(culture: Culture) -> object:
        return culture.sender, culture.specimen, culture.part

    withdrawn = {
        part_of(event)
        for event in target
        if isinstance(event, Culture) and event.status == "retracted"
    }
    by_number: dict[object, list[Culture]] = {}
    for event in results:
        if isinstance(event, Culture):
            by_number.setdefault((event.sender, event.specimen), []).append(event)
    draws = (draw for versions in by_number.values() for draw in parts_by_draw(versions))
    for versions in chain.from_iterable(draws):
        newest = max(reversed(versions), key=known_at)
        if newest.status != "retracted":
            entered = max(change.time, known_at(newest))
            transfer.copies.extend(versions)
            if part_of(newest) in withdrawn:
                transfer.copies.append(newest._replace(status="corrected", recorded_at=entered))
            transfer.withdrawals.append(
                newest._replace(status="retracted", recorded_at=entered + 1)
            )
