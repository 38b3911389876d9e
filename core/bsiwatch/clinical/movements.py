"""ICU admissions and discharges, from a patient's movements through a hospital."""

import math
from collections.abc import Iterable, Iterator

from bsiwatch.clinical.events import UNDATED, Admission, Demographics, Discharge, Movement
from bsiwatch.clinical.schema import Sex

# Movements at one instant are taken in this order.
_TURN = {"admit": 0, "transfer": 1, "update": 2, "discharge": 3}


def icu_spells(
    movements: Iterable[Movement], demographics: Iterable[Demographics]
) -> Iterator[Admission | Discharge]:
    """From one patient's events in order of arrival, without repeats.

    A visit's first stay has the visit's name, and its later ones add /2, /3 and so on.
    """
    visits: dict[str, list[Movement]] = {}
    for each in movements:
        visits.setdefault(each.visit, []).append(each)
    sex, birth_date = _person(demographics)
    for own in visits.values():
        yield from _spells(_standing(own), sex, birth_date)


def _person(demographics: Iterable[Demographics]) -> tuple[Sex, str | None]:
    sex: Sex = "unknown"
    birth_date = None
    newest = UNDATED
    for each in demographics:
        if each.time == UNDATED or each.time >= newest:
            sex = each.sex or sex
            birth_date = each.birth_date or birth_date
            newest = max(newest, each.time)
        else:
            sex = (each.sex or sex) if sex == "unknown" else sex
            birth_date = birth_date or each.birth_date
    return sex, birth_date


def _standing(visit: list[Movement]) -> list[Movement]:
    """The movements that were neither cancelled nor replaced, in time order."""
    if all(each.recorded_at is not None for each in visit):
        visit = sorted(visit, key=lambda each: each.recorded_at or 0)
    standing: list[Movement] = []
    account = None
    for each in visit:
        if each.account not in (None, account):
            account = each.account
            whole = each.kind == "admit"
            standing = [e for e in standing if not e.account or (not whole and e.time < each.time)]
        if each.cancelled:
            standing = _without(standing, each)
            continue
        if each.kind in ("admit", "discharge"):
            standing = _uncorrected(standing, each)
        standing.append(each)
    return sorted(standing, key=lambda each: (each.time, _TURN[each.kind]))


def _uncorrected(standing: list[Movement], new: Movement) -> list[Movement]:
    """Two admits with no discharge between them are one, and so are two such discharges."""
    other = "discharge" if new.kind == "admit" else "admit"
    # An admit at the instant of a discharge is a return, so it lies after it.
    place = _place(new)
    bounds = [_place(each) for each in standing if each.kind == other]
    low = max((each for each in bounds if each < place), default=(-math.inf, False))
    high = min((each for each in bounds if each > place), default=(math.inf, False))
    return [each for each in standing if each.kind != new.kind or not low < _place(each) < high]


def _place(movement: Movement) -> tuple[float, bool]:
    return movement.time, movement.kind == "admit"


def _without(standing: list[Movement], cancel: Movement) -> list[Movement]:
    """A cancellation undoes the movement of its kind at its time, or else the latest one."""
    alike = [each for each in standing if each.kind == cancel.kind]
    if not alike:
        return [] if cancel.kind == "admit" else standing
    undone = max(reversed(alike), key=lambda each: (each.time == cancel.time, each.time))
    if cancel.kind == "admit":
        return [each for each in standing if each.time < undone.time]
    # A cancelled transfer names the bed that the patient is back in. If the latest transfer leads
    # there, the cancelled one is gone already.
    back = cancel.kind == "transfer" and (undone.location, undone.bed) == (
        cancel.location,
        cancel.bed,
    )
    if back and undone.time != cancel.time:
        return standing
    return [
        each
        for each in standing
        if (each.kind, each.time) != (undone.kind, undone.time)
        and not (each.kind == "update" and each.time >= undone.time)
    ]


def _spells(
    movements: Iterable[Movement], sex: Sex, birth_date: str | None
) -> Iterator[Admission | Discharge]:
    """Yields a stay's admission again whenever its bed changes."""
    inside: Admission | None = None
    stays = 0
    placed = False
    for each in movements:
        in_icu = each.icu and each.kind != "discharge"
        if inside and in_icu and each.location == inside.location:
            yield (inside := inside._replace(bed=each.bed))
        # An update moves nobody, since one may follow a discharge and still name the last bed. It
        # only places a patient who was in the unit before the feed began.
        elif each.kind != "update" or not placed:
            if inside:
                yield Discharge(each.patient, each.time, inside.stay, each.disposition, each.sender)
                inside = None
            if in_icu:
                stays += 1
                name = each.visit if stays == 1 else f"{each.visit}/{stays}"
                place = each.location, each.bed, each.sender
                inside = Admission(each.patient, each.time, name, sex, birth_date, None, *place)
                yield inside
        placed = True
