"""Why a risk is what it is, and why it has changed, from its attributions."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from bsiwatch.clinical.times import HOUR
from bsiwatch.scoring.drivers import largest_attributions
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.patients.scoring import scoring_batch_of
from bsiwatch_service.store.codec import StoredScore

_MAX_STEPS = 8
_MAX_MOVES = 6
_MIN_MOVE = 0.02  # in log-odds


class Step(NamedTuple):
    """One bar of a waterfall.

    `variable` is None for all the smaller ones together, and `risk` is where the bar ends.
    """

    variable: str | None
    odds: float
    risk: float
    start: float
    end: float


class Waterfall(NamedTuple):
    """A chart of the steps from the base risk to a patient's.

    Positions are percentages of a log-odds axis.
    """

    base_risk: float
    steps: list[Step]
    others: int
    threshold: float | None


class Move(NamedTuple):
    """One variable's part in a change of risk.

    `before` is NaN if there was no value then, and None if it is no longer at hand.
    """

    variable: str | None
    before: float | None
    odds: float
    width: float


def waterfall(
    base_logit: float, attributions: Mapping[str, float], threshold: float | None
) -> Waterfall:
    parts = _largest(attributions, _MAX_STEPS)
    levels = list(accumulate((push for _, push in parts), initial=base_logit))
    threshold_logits = (
        [math.log(threshold / (1 - threshold))] if threshold and threshold < 1 else []
    )
    low = min(levels + threshold_logits) - 0.1
    high = max(levels + threshold_logits) + 0.1

    def x(logit: float) -> float:
        return round(100 * (logit - low) / (high - low), 1)

    steps = [
        Step(name, math.exp(push), _risk(after), x(before), x(after))
        for (name, push), (before, after) in zip(parts, pairwise(levels), strict=True)
    ]
    others = len(attributions) - sum(step.variable is not None for step in steps)
    return Waterfall(
        _risk(base_logit), steps, others, x(threshold_logits[0]) if threshold_logits else None
    )


def moves(snapshot: PatientSnapshot, score: Mapping[str, Any], earlier: StoredScore) -> list[Move]:
    """Return what changed the risk since `earlier`.

    Both scores must be one bundle's and explained. The odds multiply to the whole change.
    """
    scorer = snapshot.scorer
    batch = scoring_batch_of([snapshot])
    then = scorer.metadata.to_dict(snapshot.patient_keys.patient, earlier.result)
    changes = {
        name: now - then["attributions"][name] for name, now in score["attributions"].items()
    }
    hours = np.array([snapshot.at // HOUR])
    means = scorer.builder.hourly_means(batch.cells, batch.cell_counts, hours)[0]
    back = snapshot.at // HOUR - earlier.result.at // HOUR

    def before(name: str | None) -> float | None:
        if name not in scorer.builder.measured:
            return None
        if name in then["missing"]:
            return math.nan
        # The value is found by its age then, since a later result may be filed under an earlier
        # hour.
        hourly = means[scorer.builder.measured.index(name)]
        age = back + then["data_age_hours"][name]
        return (
            float(hourly[-1 - age])
            if age < len(hourly) and not np.isnan(hourly[-1 - age])
            else None
        )

    parts = _largest(changes, _MAX_MOVES, _MIN_MOVE)
    widest = max(0.5, *(abs(push) for _, push in parts))
    return [
        Move(name, before(name), math.exp(push), round(50 * abs(push) / widest, 1))
        for name, push in parts
    ]


def _largest(
    pushes: Mapping[str, float], count: int, minimum: float = 0
) -> list[tuple[str | None, float]]:
    """Return the largest attributions, and then the sum of the rest under the name None."""
    named = dict(largest_attributions(pushes, count, minimum))
    rest = [push for name, push in pushes.items() if name not in named]
    return [*named.items(), *([(None, math.fsum(rest))] if rest else [])]


def _risk(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))
