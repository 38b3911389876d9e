"""Spells in an ICU, from a patient's movements through a hospital."""

from collections.abc import Iterable
from typing import NamedTuple

from bsiwatch.clinical.events import UNDATED, Admission, Demographics, Movement, known_at
from bsiwatch.clinical.schema import Sex
from bsiwatch.clinical.visits import effective_movements


class Spell(NamedTuple):
    """A time in one ICU, as one admission or visit tells it. Another's may overlap it.

    `assumed_since` is set where it is not known when the patient came to the unit, and is when
    they came to the hospital. `follows_patient` says that a move between places began or ended it,
    so that it cannot be a mere slip in registration. `confirmed_at` is when its visit last placed
    the patient there, and `is_duplicate` says that it gives way to another stay.
    """

    admission: Admission
    end: int | None = None
    assumed_since: int | None = None
    follows_patient: bool = False
    confirmed_at: int = 0
    is_duplicate: bool = False


def sex_and_birth_date(demographics: Iterable[Demographics]) -> tuple[Sex, str | None]:
    """The newest of each, from events in order of arrival."""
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


def visit_spells(
    name: str, visit: list[Movement], sex: Sex = "unknown", birth_date: str | None = None
) -> list[Spell]:
    """One visit's spells. The first has the visit's name, and later ones add /2, /3 and so on."""
    spells: list[Spell] = []
    discharged = False
    for index, step in enumerate(effective_movements(visit)):
        if discharged and step.kind == "update":
            continue  # An update may follow a discharge, and still name the last bed.
        is_discharge = step.kind == "discharge"
        # A discharge that only an update told of stands until another update says otherwise.
        discharged = is_discharge and step.located_at is None
        in_icu = step.icu and not is_discharge
        if spells and (spell := spells[-1]).end is None:
            if in_icu and step.location == spell.admission.location:
                bed = step.bed or (spell.admission.bed if step.kind == "update" else None)
                admission = spell.admission._replace(bed=bed)
                spells[-1] = spell._replace(admission=admission, confirmed_at=known_at(step))
                continue
            moved = spell.follows_patient or (not is_discharge and step.location is not None)
            spells[-1] = spell._replace(end=step.time, follows_patient=moved)
        if in_icu:
            stay = f"{name}/{len(spells) + 1}" if spells else name
            details = (sex, birth_date, None, step.location, step.bed, step.sender)
            admission = Admission(step.patient, step.time, stay, *details)
            spells.append(
                Spell(
                    admission,
                    None,
                    _assumed_since(step, index),
                    step.kind != "admit",
                    known_at(step),
                )
            )
    return spells


def departure_of(visit: list[Movement]) -> int | None:
    """When a visit begins with a move to a place outside the ICUs, as one with a new number may."""
    steps = effective_movements(visit)
    return steps[0].time if steps and steps[0].kind == "transfer" and not steps[0].icu else None


def _assumed_since(step: Movement, index: int) -> int | None:
    """When the hospital visit began, if this step finds the patient in the unit already."""
    if step.kind == "update":
        return step.visit_start or step.time
    return step.visit_start if step.kind == "admit" or index == 0 else None
