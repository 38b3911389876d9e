"""The behaviour check, which any bundle must pass before it can be approved for live mode.

It judges the calibrated logit, one altered variable at a time, and knows nothing of the recipe.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from bsiwatch.evaluation.behaviour.patients import ILL_PATIENTS, synthetic_window
from bsiwatch.evaluation.behaviour.variants import Variants, with_columns
from bsiwatch.evaluation.metrics import Scores, sigmoid
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Windows

WINDOWS = 1000
# A worsening may lower the logit by this much, and only this share of worsenings by more.
FALL_TOLERANCE = 0.02
MAX_FALLING_SHARE = 0.005
# A normal result may move the logit by this much, and only this share of results by more.
ORDERING_TOLERANCE = 0.25
MAX_ORDERING_SHARE = 0.01
MAX_PACE_CHANGE = 0.03
MAX_NORMAL_RESULTS_RATIO = 2.0
# A value at the end of its survivable range must add this much to a named patient's logit.
MIN_RISE = 0.4
_SYNTHETIC_WINDOWS = 200


class BehaviourFinding(BaseModel):
    """The result of one part of the behaviour check.

    `value` is what it measured, and `summary` says so in words.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    value: float
    summary: str
    limit: str
    passed: bool


class Behaviour(BaseModel):
    """The result of the whole behaviour check.

    `windows` counts the source's windows, and is 0 if synthetic ones were used.
    """

    model_config = ConfigDict(frozen=True)

    passed: bool
    windows: int
    findings: list[BehaviourFinding]


def check_behaviour(model: Scorer, windows: Windows | None = None) -> Behaviour:
    """Run the check on a sample of a source's windows or, with none, on synthetic ones.

    It is seeded, so the result is repeatable.
    """
    random = np.random.default_rng(0)
    variants = Variants(model.builder, model.catalogue)
    sample = _synthetic_sample(model, variants, random) if windows is None else windows
    findings = [
        *_check_direction(model, variants, sample, random),
        *_check_ordering(model, variants, sample, random),
        *_check_charting_pace(model, variants, sample),
        *check_named_patients(model),
    ]
    return Behaviour(
        passed=all(finding.passed for finding in findings),
        windows=0 if windows is None else len(windows.values),
        findings=findings,
    )


def check_named_patients(model: Scorer) -> list[BehaviourFinding]:
    """Run the part of the check that uses fixed synthetic patients and needs no source."""
    variants = Variants(model.builder, model.catalogue)
    return [
        *_check_normal_results(model, variants, expired=False),
        *_check_normal_results(model, variants, expired=True),
        *(finding for name in ILL_PATIENTS for finding in _check_ill_patient(model, name)),
    ]


def _check_direction(
    model: Scorer, variants: Variants, windows: Windows, random: np.random.Generator
) -> Iterator[BehaviourFinding]:
    if not len(variants.directed):
        return
    milder, worse, _ = variants.worsened(windows, random)
    falls = _logit_differences(model, windows, milder, worse, variants.directed) > FALL_TOLERANCE
    share = float(falls.mean())
    yield BehaviourFinding(
        name="Direction",
        value=round(share, 5),
        summary=f"{share:.2%} of worsenings lower the logit by over {FALL_TOLERANCE}"
        + _worst_variable_note(model, variants.directed, falls),
        limit=f"at most {MAX_FALLING_SHARE:.1%}",
        passed=share <= MAX_FALLING_SHARE,
    )


def _check_ordering(
    model: Scorer, variants: Variants, windows: Windows, random: np.random.Generator
) -> Iterator[BehaviourFinding]:
    if not len(variants.ordered):
        return
    normal = variants.normal(windows, random)
    changes = _logit_differences(
        model, windows, normal, variants.not_ordered(windows), variants.ordered
    )
    moves = np.abs(changes) > ORDERING_TOLERANCE
    share = float(moves.mean())
    yield BehaviourFinding(
        name="Ordering",
        value=round(share, 5),
        summary=f"{share:.2%} of normal results move the logit by over {ORDERING_TOLERANCE}"
        + _worst_variable_note(model, variants.ordered, moves),
        limit=f"at most {MAX_ORDERING_SHARE:.0%}",
        passed=share <= MAX_ORDERING_SHARE,
    )


def _check_charting_pace(
    model: Scorer, variants: Variants, windows: Windows
) -> Iterator[BehaviourFinding]:
    if not len(variants.vitals):
        return
    hourly = sigmoid(model.logits(variants.charted_hourly(windows))).mean()
    ratio = float(hourly / sigmoid(model.logits(windows)).mean())
    yield BehaviourFinding(
        name="Charting pace",
        value=round(ratio, 4),
        summary=f"hourly vital signs give {ratio:.2f} times the mean risk",
        limit=f"within {MAX_PACE_CHANGE:.0%}",
        passed=abs(ratio - 1) <= MAX_PACE_CHANGE,
    )


def _check_normal_results(
    model: Scorer, variants: Variants, expired: bool
) -> Iterator[BehaviourFinding]:
    """Add normal results to a well patient greedily, always the one that raises the risk most."""
    candidates = []
    for column in variants.ordered:
        name = model.builder.measured[column]
        normal = model.catalogue[name].normal
        if normal and name not in model.builder.unavailable:
            low, high = normal
            candidates += [{name: low + share * (high - low)} for share in (0, 0.5, 1)]
    if not candidates:
        return
    well = _patient_logit(model, {})
    highest = well
    chosen: dict[str, float] = {}
    while candidates:
        windows = [
            synthetic_window(model.builder, chosen | candidate, expired) for candidate in candidates
        ]
        logits = model.logits(_concatenate(windows))
        if logits.max() <= highest:
            break
        highest = float(logits.max())
        chosen |= candidates[int(logits.argmax())]
        candidates = [candidate for candidate in candidates if not candidate.keys() & chosen]
    before, after = sigmoid(np.array([well, highest])).tolist()
    yield BehaviourFinding(
        name=f"A well patient, with the worst set of {'expired ' if expired else ''}normal results",
        value=round(after / before, 3),
        summary=f"a risk of {after:.2%}, against {before:.2%} without them",
        limit=f"at most {MAX_NORMAL_RESULTS_RATIO:g} times the risk",
        passed=after / before <= MAX_NORMAL_RESULTS_RATIO,
    )


def _check_ill_patient(model: Scorer, patient: str) -> Iterator[BehaviourFinding]:
    """Check that each abnormal input raises the logit, in proportion to its severity."""
    inputs = set(model.builder.measured) - set(model.builder.unavailable)
    values = {name: value for name, value in ILL_PATIENTS[patient].items() if name in inputs}
    if not values:
        return
    min_ratio = math.exp(
        MIN_RISE * sum(model.catalogue[name].severity(values[name]) for name in values)
    )
    ill = _patient_logit(model, values)
    well = _patient_logit(model, {})
    risk = float(sigmoid(np.array(ill)))
    ratio = float(np.exp(ill - well))
    yield BehaviourFinding(
        name=patient,
        value=round(ratio, 3),
        summary=f"a risk of {risk:.2%}, at {ratio:,.1f} times a well patient's odds",
        limit=f"at least {min_ratio:.1f} times",
        passed=ratio >= min_ratio,
    )


def _logit_differences(
    model: Scorer, windows: Windows, first: Windows, second: Windows, columns: NDArray[np.intp]
) -> Scores:
    """Return the logit with one variable from `first` minus that with it from `second`.

    The result is (column, window).
    """

    def logits(source: Windows, column: NDArray[np.intp]) -> Scores:
        replacement = Windows(source.values[:, column], source.ages[:, column])
        return model.logits(with_columns(windows, column, replacement))

    return np.array([logits(first, column) - logits(second, column) for column in columns[:, None]])


def _worst_variable_note(
    model: Scorer, columns: NDArray[np.intp], violations: NDArray[np.bool_]
) -> str:
    worst = model.builder.measured[columns[violations.sum(axis=1).argmax()]]
    return f", most often for {worst}" if violations.mean() >= 0.0001 else ""


def _patient_logit(model: Scorer, values: Mapping[str, float]) -> float:
    return float(model.logits(synthetic_window(model.builder, values))[0])


def _synthetic_sample(model: Scorer, variants: Variants, random: np.random.Generator) -> Windows:
    """Return well patients with some normal results, a few bad ones, and sparser vital signs."""
    well = _concatenate([synthetic_window(model.builder, {})] * _SYNTHETIC_WINDOWS)
    sample = well
    for changed, share in (
        (variants.normal(well, random), 0.5),
        (variants.worsened(well, random).milder, 0.15),
    ):
        replaced = random.random((*well.values.shape[:2], 1)) < share
        sample = Windows(
            np.where(replaced, changed.values, sample.values),
            np.where(replaced, changed.ages, sample.ages),
        )
    hours = np.arange(well.ages.shape[2])
    interval_hours = random.integers(1, 5, (_SYNTHETIC_WINDOWS, len(variants.vitals), 1))
    sample.ages[:, variants.vitals] += hours % interval_hours
    return sample


def _concatenate(windows: list[Windows]) -> Windows:
    return Windows(*(np.concatenate(arrays) for arrays in zip(*windows, strict=True)))
