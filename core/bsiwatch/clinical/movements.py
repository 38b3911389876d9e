"""ICU admissions and discharges, from a patient's movements through a hospital."""

import math
from collections.abc import Iterable, Iterator

from bsiwatch.clinical.events import UNDATED, Admission, Demographics, Discharge, Movement
from bsiwatch.clinical.schema import Sex

# Movements at one instant are taken in this order.
_KIND_ORDER = {"admit": 0, "transfer": 1, "update": 2, "discharge": 3}


def icu_stay_events(
    movements: Iterable[Movement], demographics: Iterable[Demographics]
) -> Iterator[Admission | Discharge]:
    """The ICU admissions and discharges that one patient's movements imply.

    The events must be in order of arrival, without repeats. A visit's first stay has the visit's
    name, and its later ones add /2, /3 and so on.
    """
    visits: dict[str, list[Movement]] = {}
    for movement in movements:
        visits.setdefault(movement.visit, []).append(movement)
    sex, birth_date = _sex_and_birth_date(demographics)
    for visit in visits.values():
        yield from _visit_stays(_effective_movements(visit), sex, birth_date)


def _sex_and_birth_date(demographics: Iterable[Demographics]) -> tuple[Sex, str | None]:
    sex: Sex = "unknown"
    birth_date = None
    newest = UNDATED
    for update in demographics:
        if update.time == UNDATED or update.time >= newest:
            sex = update.sex or sex
            birth_date = update.birth_date or birth_date
            newest = max(newest, update.time)
        else:
            sex = (update.sex or sex) if sex == "unknown" else sex
            birth_date = birth_date or update.birth_date
    return sex, birth_date


def _effective_movements(visit: list[Movement]) -> list[Movement]:
    """The movements that were neither cancelled nor replaced, in time order."""
    if all(movement.recorded_at is not None for movement in visit):
        visit = sorted(visit, key=lambda movement: movement.recorded_at or 0)
    effective: list[Movement] = []
    account = None
    for movement in visit:
        if movement.account not in (None, account):
            account = movement.account
            replaces_all = movement.kind == "admit"
            effective = [
                earlier
                for earlier in effective
                if not earlier.account or (not replaces_all and earlier.time < movement.time)
            ]
        if movement.cancelled:
            effective = _apply_cancellation(effective, movement)
            continue
        if movement.kind in ("admit", "discharge"):
            effective = _drop_corrected(effective, movement)
        effective.append(movement)
    return sorted(effective, key=lambda movement: (movement.time, _KIND_ORDER[movement.kind]))


def _drop_corrected(steps: list[Movement], new: Movement) -> list[Movement]:
    """Drop the admit or discharge that `new` corrects.

    Two admits with no discharge between them are one, and so are two such discharges.
    """
    opposite = "discharge" if new.kind == "admit" else "admit"
    # An admit at the instant of a discharge is a return, so it lies after it.
    key = _sort_key(new)
    bounds = [_sort_key(step) for step in steps if step.kind == opposite]
    low = max((bound for bound in bounds if bound < key), default=(-math.inf, False))
    high = min((bound for bound in bounds if bound > key), default=(math.inf, False))
    return [step for step in steps if step.kind != new.kind or not low < _sort_key(step) < high]


def _sort_key(movement: Movement) -> tuple[float, bool]:
    return movement.time, movement.kind == "admit"


def _apply_cancellation(steps: list[Movement], cancel: Movement) -> list[Movement]:
    """Undo the movement of the cancellation's kind at its time, or else the latest of that kind."""
    same_kind = [step for step in steps if step.kind == cancel.kind]
    if not same_kind:
        return [] if cancel.kind == "admit" else steps
    undone = max(reversed(same_kind), key=lambda step: (step.time == cancel.time, step.time))
    if cancel.kind == "admit":
        return [step for step in steps if step.time < undone.time]
    # A cancelled transfer names the bed that the patient is back in. If the latest transfer leads
    # there, the cancelled one is gone already.
    same_bed = (undone.location, undone.bed) == (cancel.location, cancel.bed)
    if cancel.kind == "transfer" and same_bed and undone.time != cancel.time:
        return steps
    return [
        step
        for step in steps
        if (step.kind, step.time) != (undone.kind, undone.time)
        and not (step.kind == "update" and step.time >= undone.time)
    ]


def _visit_stays(
    movements: Iterable[Movement], sex: Sex, birth_date: str | None
) -> Iterator[Admission | Discharge]:
    """Yield one visit's admissions and discharges. A change of bed repeats the admission."""
    admission: Admission | None = None
    stay_count = 0
    located = False
    for step in movements:
        in_icu = step.icu and step.kind != "discharge"
        if admission and in_icu and step.location == admission.location:
            admission = admission._replace(bed=step.bed)
            yield admission
        # An update moves nobody, since one may follow a discharge and still name the last bed. It
        # only locates a patient who was in the unit before the feed began.
        elif step.kind != "update" or not located:
            if admission:
                yield Discharge(
                    step.patient, step.time, admission.stay, step.disposition, step.sender
                )
                admission = None
            if in_icu:
                stay_count += 1
                name = step.visit if stay_count == 1 else f"{step.visit}/{stay_count}"
                details = step.location, step.bed, step.sender
                admission = Admission(
                    step.patient, step.time, name, sex, birth_date, None, *details
                )
                yield admission
        located = True
