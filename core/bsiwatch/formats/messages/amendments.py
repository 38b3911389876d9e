"""Which stored result a correction or a withdrawal means, when it is named by an order number.

Senders use order numbers again, so such a result's id includes its collection time. An amendment
that changes that time or gives none, or that cancels a whole order, is matched here with the
results that its patient already has.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

from bsiwatch.clinical.events import Event, Observation, Patient
from bsiwatch.formats.messages.translation import Refusal, Translation

# An id that ends in this stands for every test of its order.
EVERY_TEST = "/*"
_TIMED = re.compile(r"(.+)@(-?\d{12,})")


def timed_id(name: str, time: int) -> str:
    """The id of the result that has this order number and test, and this collection time."""
    return f"{name}@{time}"


def amended_patients(translation: Translation) -> set[Patient]:
    """The patients whose stored observations `match_amendments` needs."""
    return {event.patient for event in translation.events if _is_amendment(event)}


def match_amendments(
    translation: Translation, stored: Mapping[Patient, Sequence[Observation]]
) -> None:
    """Give each amendment the id of the result that it amends. `stored` has every version."""
    if not amended_patients(translation):
        return
    results: dict[tuple[Patient, str | None, str], list[Observation]] = {}

    def remember(patient: Patient, versions: Iterable[Observation]) -> None:
        for version in versions:
            name, _ = _split(version)
            results.setdefault((patient, version.sender, name), []).append(version)
            results.setdefault((patient, version.sender, _order_key(name)), []).append(version)

    for patient, versions in stored.items():
        remember(patient, versions)
    placed = list(zip(translation.events, translation.part_indexes, strict=True))
    translation.events = []
    translation.part_indexes = []
    for event, translation.part_index in placed:
        matched: Sequence[Event] = [event]
        if _is_amendment(event):
            name, _ = _split(event)
            if name.endswith(EVERY_TEST):
                candidates = results.get((event.patient, event.sender, _order_key(name)), [])
                if not (matched := _withdraw_order(event, candidates)):
                    translation.note("ignored", "a cancelled order that has no results")
            else:
                candidates = results.get((event.patient, event.sender, name), [])
                matched = _amend_result(event, candidates, translation)
        for amended in matched:
            translation.add(amended)
            if isinstance(amended, Observation):
                remember(amended.patient, [amended])


def _is_amendment(event: Event) -> TypeGuard[Observation]:
    """Whether an event amends a result that its id alone may not find."""
    if not isinstance(event, Observation) or event.status not in ("corrected", "retracted"):
        return False
    # A vital sign's id starts with its time, and has no order number.
    return _split(event)[1] or (event.status == "retracted" and (event.id or "@")[0] != "@")


def _order_key(name: str) -> str:
    return name.partition("/")[0] + EVERY_TEST


def _split(observation: Observation) -> tuple[str, bool]:
    """An id without its collection time, and whether it had one."""
    match = _TIMED.fullmatch(observation.id or "")
    return (match[1], True) if match else (observation.id or "", False)


def _withdraw_order(withdrawal: Observation, stored: list[Observation]) -> list[Observation]:
    name, timed = _split(withdrawal)
    prefix = name.removesuffix("*")
    withdrawn = {
        (version.variable, version.id): version.time
        for version in stored
        if (version.id or "").startswith(prefix) and (not timed or version.time == withdrawal.time)
    }
    return [
        withdrawal._replace(variable=variable, id=id_, time=time)
        for (variable, id_), time in withdrawn.items()
    ]


def _amend_result(
    amendment: Observation, stored: list[Observation], into: Translation
) -> list[Observation]:
    name, timed = _split(amendment)
    versions = [version for version in stored if version.variable == amendment.variable]
    ids = {version.id for version in versions}
    if not ids or amendment.id in ids:
        return [amendment]
    at_its_time = [version.id for version in versions if timed and version.time == amendment.time]
    if at_its_time or name in ids:  # Earlier releases stored an id without its time.
        return [amendment._replace(id=at_its_time[0] if at_its_time else name)]
    if timed and amendment.status == "retracted":
        return [amendment]  # It is about another specimen under the same number.
    if len(ids) == 1:
        return [amendment._replace(id=versions[0].id)]
    into.reject(Refusal("an amendment's order number has several results, and none at its time"))
    return [amendment] if timed else []
