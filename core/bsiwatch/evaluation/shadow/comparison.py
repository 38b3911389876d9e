"""A challenger against the champion, on the same patients and hours."""

from collections.abc import Callable

import numpy as np

from bsiwatch.evaluation.metrics import Ranking, Scores
from bsiwatch.evaluation.performance import MIN_PATIENTS, Figures, bootstrap_figures, figures
from bsiwatch.evaluation.shadow.alerting import alert_figures_with_intervals
from bsiwatch.evaluation.shadow.labelling import LabelledHours, LabelledScores
from bsiwatch.evaluation.shadow.schemas import Comparison, ComparisonVerdict

_VERDICT_TEMPLATES: dict[ComparisonVerdict, str] = {
    "better": "{} ranks patients' hours better than {}",
    "worse": "{} ranks patients' hours worse than {}",
    "no_clear_difference": "There is no clear difference between {} and {}",
}


def shared_rows(first: LabelledHours, second: LabelledHours) -> tuple[LabelledHours, LabelledHours]:
    keys = [rows.truth.patients * 2**32 + rows.truth.hours for rows in (first, second)]
    _, first_index, second_index = np.intersect1d(
        keys[0], keys[1], assume_unique=True, return_indices=True
    )
    return first[first_index], second[second_index]


def compare_bundles(challenger: LabelledScores, champion: LabelledScores) -> Comparison:
    """Compare two bundles by a paired bootstrap, so that the noise they share cancels."""
    challenger_rows, champion_rows = shared_rows(challenger.included, champion.included)
    truth = challenger_rows.truth
    if not truth.enough():
        return Comparison(
            challenger=challenger.model,
            champion=champion.model,
            verdict="too_few_episodes",
            sentence=f"{challenger.model} and {champion.model} cannot be compared until "
            f"{MIN_PATIENTS} patients have had an episode in the hours that both are judged on.",
            episodes=None,
            challenger_figures={},
            champion_figures={},
            differences=dict.fromkeys(["auroc", "auprc"]),
        )
    challenger_ranking = Ranking(truth.labels, challenger_rows.risk)
    champion_ranking = Ranking(champion_rows.truth.labels, champion_rows.risk)
    metrics = {
        "auroc": _difference(challenger_ranking.auroc, champion_ranking.auroc),
        "auprc": _difference(challenger_ranking.auprc, champion_ranking.auprc),
    }
    differences = bootstrap_figures(metrics, truth.patients)
    verdict = _verdict(differences)
    episodes = len(challenger_rows.episodes())
    low, high = differences["auroc_interval"]
    sentence = (
        f"{_VERDICT_TEMPLATES[verdict].format(challenger.model, champion.model)}: "
        f"over {episodes} episodes, the AUROC differs by {differences['auroc']:+.3f} "
        f"(95% interval {low:+.3f} to {high:+.3f})."
    )
    if verdict == "no_clear_difference" and low * high > 0:
        sentence += " The AUPRC says the opposite."
    champion_hours = (champion.included.truth.hours >= truth.hours.min()).sum()
    unshared = 1 - len(champion_rows) / champion_hours
    if unshared >= 0.05:
        sentence += (
            f" The first is not judged on {unshared:.0%} of the second's hours in that time, "
            "such as those before it starts to score a stay."
        )
    return Comparison(
        challenger=challenger.model,
        champion=champion.model,
        verdict=verdict,
        sentence=sentence,
        episodes=episodes,
        challenger_figures=_bundle_figures(challenger, challenger_rows),
        champion_figures=_bundle_figures(champion, champion_rows),
        differences=differences,
    )


def _bundle_figures(scores: LabelledScores, rows: LabelledHours) -> Figures:
    result = figures(rows.truth, rows.risk, None, ("auroc", "auprc", "calibration_slope"))
    return result | alert_figures_with_intervals(rows) if scores.rule else result


def _difference(
    first: Callable[[Scores], float], second: Callable[[Scores], float]
) -> Callable[[Scores], float]:
    return lambda weights: first(weights) - second(weights)


def _verdict(differences: Figures) -> ComparisonVerdict:
    """Decide by the AUROC, unless the AUPRC clearly says the opposite."""
    auroc_low, auroc_high = differences["auroc_interval"]
    auprc_low, auprc_high = differences["auprc_interval"]
    if auroc_low > 0 and auprc_high >= 0:
        return "better"
    if auroc_high < 0 and auprc_low <= 0:
        return "worse"
    return "no_clear_difference"
