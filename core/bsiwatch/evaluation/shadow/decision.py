"""Testing the criteria, and how much longer it may take to decide."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import stats

from bsiwatch.evaluation.metrics import logit, sigmoid
from bsiwatch.evaluation.performance import (
    MIN_PATIENTS,
    Figures,
    bootstrap_figures,
    number,
    rounded_interval,
    weighted_ratio,
)
from bsiwatch.evaluation.shadow.alerting import (
    ALERT_RATE,
    clopper_pearson_interval,
    median_interval,
    sorted_lead_hours,
)
from bsiwatch.evaluation.shadow.criteria import GoLiveCriteria
from bsiwatch.evaluation.shadow.labelling import LabelledHours

# The level is above 95%, since a report may be read month after month until it says yes.
CONFIDENCE_LEVEL = 0.99
MONTH_HOURS = 730.5
MAX_WAIT_MONTHS = 60
_SAMPLE_MULTIPLES = np.geomspace(1, 1000, 350)
CriterionStatus = Literal["met", "not_met", "undecided"]
GoLiveVerdict = Literal["met", "not_met", "insufficient_evidence", "exploratory"]
Interval = tuple[float, float]


class CriterionResult(BaseModel):
    """The result of testing one criterion.

    It is met if all of `range` is within `least` and `most`, and not met if none of it is.
    `leaning` is the result for `value` alone. `more_months` is the time until it would be decided,
    if the value stayed as it is.
    """

    name: str
    least: float | None
    most: float | None
    value: float | None
    range: list[float | None] | None
    result: CriterionStatus
    leaning: CriterionStatus
    more_months: int | None


class Decision(BaseModel):
    """The verdict on a shadow period, with the result of each criterion."""

    verdict: GoLiveVerdict
    sentence: str
    more_months: int | None
    months: float
    episodes: int
    level: float = CONFIDENCE_LEVEL
    findings: list[CriterionResult]


class _Estimate(NamedTuple):
    """A figure and its confidence interval.

    `interval_at(n)` is the interval that n times as much evidence of the same kind would give.
    """

    value: float
    interval_at: Callable[[float], Interval]


def decide(
    criteria: GoLiveCriteria, rows: LabelledHours, hourly: Figures, alerts: Figures | None
) -> Decision:
    """Test every criterion and give the verdict.

    `alerts` is None for a bundle that raises none, which can never meet the alert criteria.
    """
    months = len(np.unique(rows.truth.hours)) / MONTH_HOURS
    episodes = len(rows.episodes())
    estimates = _estimates(rows, hourly, alerts)
    bounds: dict[str, tuple[float | None, float | None]] = {
        "auroc": (criteria.min_auroc, None),
        "sensitivity": (criteria.min_sensitivity, None),
        "ppv": (criteria.min_ppv, None),
        "median_lead_hours": (criteria.min_median_lead_hours, None),
        ALERT_RATE: (None, criteria.max_alerts_per_100_patient_days),
        "observed_over_expected": (1 / criteria.max_risk_factor, criteria.max_risk_factor),
        "withheld": (None, criteria.max_withheld),
    }
    findings = [_test_episode_count(criteria.min_episodes, episodes, months)]
    for name, (minimum, maximum) in bounds.items():
        if minimum or maximum:
            findings.append(_test_criterion(name, minimum, maximum, estimates.get(name), months))
    failed = sum(finding.result == "not_met" for finding in findings)
    more_months = None
    verdict: GoLiveVerdict
    if failed:
        verdict = "not_met"
        sentence = f"Criteria not met: {failed} of {len(findings)} failed."
    elif all(finding.result == "met" for finding in findings):
        verdict = "met"
        sentence = f"All {len(findings)} criteria are met."
    else:
        verdict = "insufficient_evidence"
        more_months, sentence = _outlook(findings, months, episodes)
    return Decision(
        verdict=verdict,
        sentence=sentence,
        more_months=more_months,
        months=round(months, 3),
        episodes=episodes,
        findings=findings,
    )


def _estimates(
    rows: LabelledHours, hourly: Figures, alerts: Figures | None
) -> dict[str, _Estimate]:
    """Return the estimate for each criterion that has enough data for one."""
    truth = rows.truth
    scored = ~np.isnan(rows.risk)
    patients, positives = truth.count()
    if patients < MIN_PATIENTS:
        return {}
    estimates = {}
    if hourly["auroc"] is not None:
        estimates["auroc"] = _auroc_estimate(hourly, positives)
    withheld_share = weighted_ratio(~scored, np.ones(len(rows)))
    withheld = bootstrap_figures({"withheld": withheld_share}, truth.patients)
    estimates["withheld"] = _bootstrap_estimate(withheld, "withheld", patients, 1)
    if rows.risk[scored].any():
        estimates["observed_over_expected"] = _observed_over_expected(rows[scored])
    if alerts is None:
        zero = _Estimate(0, lambda _: (0, 0))
        return estimates | {"sensitivity": zero, "ppv": zero}
    estimates[ALERT_RATE] = _bootstrap_estimate(alerts, ALERT_RATE, patients, math.inf)
    if alerts["episodes"]:
        estimates["sensitivity"] = _proportion_estimate(
            alerts["episodes_found"], alerts["episodes"]
        )
    if alerts["median_lead_hours"] is not None:
        leads = sorted_lead_hours(rows)
        estimates["median_lead_hours"] = _Estimate(
            alerts["median_lead_hours"],
            lambda multiple: median_interval(leads, CONFIDENCE_LEVEL, multiple),
        )
    if alerts["alerts"]:
        estimates["ppv"] = _proportion_estimate(alerts["right_alerts"], alerts["alerts"])
    return estimates


def _observed_over_expected(scored: LabelledHours) -> _Estimate:
    """Estimate the ratio of positive hours to the sum of the risks.

    The interval rests on the count of episodes, since an episode's 24 hours are not independent.
    """
    observed = scored.truth.labels.sum()
    expected = scored.risk.sum()
    episodes = len(scored.episodes())
    ratio_per_episode = (observed / episodes if episodes else 24) / expected
    return _Estimate(
        observed / expected,
        lambda multiple: _poisson_interval(episodes * multiple, ratio_per_episode / multiple),
    )


def _proportion_estimate(successes: int, trials: int) -> _Estimate:
    return _Estimate(
        successes / trials,
        lambda multiple: clopper_pearson_interval(
            successes * multiple, trials * multiple, CONFIDENCE_LEVEL
        ),
    )


def _poisson_interval(count: float, scale: float) -> Interval:
    """Return the exact interval of a Poisson count, multiplied by `scale`."""
    low = stats.gamma.ppf((1 - CONFIDENCE_LEVEL) / 2, count) if count else 0
    return low * scale, stats.gamma.ppf((1 + CONFIDENCE_LEVEL) / 2, count + 1) * scale


def _interval_scale(patients: int, multiple: float) -> float:
    """Return the factor that turns a 95% interval's width into that at `CONFIDENCE_LEVEL`.

    It is for `multiple` times as many patients, and uses Student's t, which allows for few.
    """
    critical_value = float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, patients * multiple - 1))
    return critical_value / 1.96 / math.sqrt(multiple)


def _auroc_estimate(figures: Figures, positives: int) -> _Estimate:
    """Estimate on the logit scale, since a luckily good sample also has too narrow an interval."""
    estimate, low, high = logit(
        np.clip([figures["auroc"], *figures["auroc_interval"]], 1e-3, 0.999)
    )

    def interval_at(multiple: float) -> Interval:
        half_width = (high - low) / 2 * _interval_scale(positives, multiple)
        lower, upper = sigmoid(np.array([estimate - half_width, estimate + half_width]))
        return lower, upper

    return _Estimate(figures["auroc"], interval_at)


def _bootstrap_estimate(figures: Figures, name: str, patients: int, ceiling: float) -> _Estimate:
    value = figures[name]
    low, high = figures[f"{name}_interval"]

    def interval_at(multiple: float) -> Interval:
        scale = _interval_scale(patients, multiple)
        below = max(value - low, 0) * scale
        above = max(high - value, 0) * scale
        return max(value - below, 0), min(value + above, ceiling)

    return _Estimate(value, interval_at)


def _test_episode_count(minimum: int, episodes: int, months: float) -> CriterionResult:
    # With no episode so far, the rule of three gives the rate's 95% upper bound.
    months_left = math.ceil(months * (minimum - episodes) / (episodes or 3))
    return CriterionResult(
        name="episodes",
        least=minimum,
        most=None,
        value=episodes,
        range=None,
        result="met" if episodes >= minimum else "undecided",
        leaning="met",
        more_months=months_left if months_left > 0 else None,
    )


def _test_criterion(
    name: str,
    minimum: float | None,
    maximum: float | None,
    estimate: _Estimate | None,
    months: float,
) -> CriterionResult:
    floor = minimum or -math.inf
    ceiling = maximum or math.inf

    def status_of(low: float, high: float) -> CriterionStatus:
        if floor <= low and high <= ceiling:
            return "met"
        return "not_met" if high < floor or low > ceiling else "undecided"

    finding = CriterionResult(
        name=name,
        least=minimum,
        most=maximum,
        value=None,
        range=None,
        result="undecided",
        leaning="undecided",
        more_months=None,
    )
    if estimate is None:
        return finding
    low, high = estimate.interval_at(1)
    finding.value = number(estimate.value)
    finding.range = rounded_interval(low, high)
    finding.result = status_of(low, high)
    finding.leaning = status_of(estimate.value, estimate.value)
    if finding.result == "undecided":
        for multiple in _SAMPLE_MULTIPLES:
            if status_of(*estimate.interval_at(multiple)) != "undecided":
                finding.more_months = math.ceil(months * (multiple - 1))
                break
    return finding


def _outlook(
    findings: list[CriterionResult], months: float, episodes: int
) -> tuple[int | None, str]:
    """Return the months until a verdict is likely, if known, and a sentence that says so."""
    if not months:
        return None, "Insufficient evidence: no hour can be judged yet."
    episode_count, *others = findings
    if episode_count.more_months:
        # So few episodes say little of which way it will go, or of how long that will take.
        qualifier = "about" if episodes else "at least"
        sentence = (
            f"Insufficient evidence, {qualifier} {_more_months(episode_count.more_months)} to "
            f"reach the {episode_count.least:.0f} episodes that are asked for. "
            "A verdict may take longer."
        )
        return episode_count.more_months, sentence
    undecided = [
        finding for finding in others if finding.result == "undecided" and finding.value is not None
    ]
    if not undecided:
        return None, "Insufficient evidence: some figures have too few cases to be given at all."
    failing = [finding for finding in undecided if finding.leaning == "not_met"]
    waits = [finding.more_months or math.inf for finding in failing or undecided]
    # The first failure decides the verdict, but a pass needs every criterion.
    wait = min(waits) if failing else max(waits)
    if wait > MAX_WAIT_MONTHS:
        sentence = (
            f"Insufficient evidence, over {_more_months(MAX_WAIT_MONTHS)}: "
            "a figure is very near its criterion."
        )
    else:
        sentence = f"Insufficient evidence, about {_more_months(int(wait))}."
        if failing:
            sentence += " On the figures so far, it would then fail."
    return (None if wait == math.inf else int(wait)), sentence


def _more_months(count: int) -> str:
    return "1 more month" if count == 1 else f"{count} more months"
