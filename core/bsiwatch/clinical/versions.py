"""Which version of an observation is in force, and since when.

The service's commit script applies the same rule inside Redis. A property test holds them equal.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from bsiwatch.clinical.events import Observation, known_at
from bsiwatch.clinical.schema import Status

STATUSES: tuple[Status, ...] = ("preliminary", "final", "corrected", "retracted")
_RANK = {"preliminary": 0, "final": 1, "corrected": 2, "retracted": 2}


def identity(observation: Observation) -> str:
    """The key that all versions of one observation share, within one patient."""
    if observation.id is None:
        return f"{observation.variable}\x1e{observation.time}\x1e{observation.millionths}"
    return f"{observation.variable}\x1f{observation.sender or ''}\x1f{observation.id}"


def parse_identity(text: str) -> tuple[str, str | None, str | None]:
    """The variable, sender and id in an `identity`. One with no id has no sender either."""
    if "\x1e" in text:
        return text.partition("\x1e")[0], None, None
    variable, sender, identifier = text.split("\x1f")
    return variable, sender or None, identifier


def group_versions(observations: Iterable[Observation]) -> list[list[Observation]]:
    """One patient's observations by identity, in order of arrival and without resends."""
    groups: dict[str, dict[object, Observation]] = {}
    for observation in observations:
        key = (
            observation.status,
            observation.time,
            observation.millionths,
            observation.recorded_at,
        )
        groups.setdefault(identity(observation), {}).setdefault(key, observation)
    return [list(group.values()) for group in groups.values()]


def in_force(versions: Sequence[Observation], at: int) -> Observation | None:
    """The winner among the versions known by `at`, unless that is a retraction."""
    winner = final = None
    for version in versions:
        if known_at(version) <= at:
            if winner is None or _supersedes(version, winner):
                winner = version
            if version.status == "final" and (final is None or _supersedes(version, final)):
                final = version
    if winner is None or winner.status == "retracted":
        return None
    # A final result that was issued after a correction replaces it.
    if final and (final.recorded_at or 0) > (winner.recorded_at or math.inf):
        return final
    return winner


def transitions(versions: Sequence[Observation]) -> Iterator[tuple[int, int, Observation]]:
    """Yield (instant, +1 or -1, version) whenever a version comes into force or leaves it."""
    if len(versions) == 1:  # Nearly every observation has only one version.
        if versions[0].status != "retracted":
            yield known_at(versions[0]), 1, versions[0]
        return
    before = None
    for instant in sorted({known_at(version) for version in versions}):
        after = in_force(versions, instant)
        if after is not before:
            if before is not None:
                yield instant, -1, before
            if after is not None:
                yield instant, 1, after
        before = after


def _supersedes(later: Observation, earlier: Observation) -> bool:
    if _RANK[later.status] != _RANK[earlier.status]:
        return _RANK[later.status] > _RANK[earlier.status]
    if later.recorded_at is None or earlier.recorded_at is None:
        return True
    return _precedence(later) > _precedence(earlier)


def _precedence(version: Observation) -> tuple[int | None, int, int, int]:
    # Everything after `recorded_at` only breaks ties, so that delivery order never decides.
    return version.recorded_at, STATUSES.index(version.status), version.time, version.millionths
