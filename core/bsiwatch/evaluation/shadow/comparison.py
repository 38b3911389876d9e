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
    """Both are resampled together, so that what they have in common cancels."""
    new, old = shared_rows(challenger.included, champion.included)
    names = (challenger.model, champion.model)
    wanted = ("auroc", "auprc", "calibration_slope")
    differences: Figures = dict.fromkeys(["auroc", "auprc"])
    sides: list[Figures] = [{}, {}]
    verdict: ComparisonVerdict = "too_few_episodes"
    sentence = (
        "{} and {} cannot be compared until ".format(*names)
        + f"{MIN_PATIENTS} patients have had an episode in the hours that both are judged on."
    )
    if enough := new.truth.enough():
        sides = [
            figures(rows.truth, rows.risk, None, wanted)
            | (alert_figures_with_intervals(rows) if rule else {})
            for rows, rule in ((new, challenger.rule), (old, champion.rule))
        ]
        ours, theirs = (Ranking(each.truth.labels, each.risk) for each in (new, old))
        metrics = {"auroc": _difference(ours.auroc, theirs.auroc)}
        metrics["auprc"] = _difference(ours.auprc, theirs.auprc)
        differences = bootstrap_figures(metrics, new.truth.patients)
        verdict = _verdict(differences)
        (low, high) = differences["auroc_interval"]
        sentence = (
            f"{_VERDICT_TEMPLATES[verdict].format(*names)}: over {len(new.episodes())} episodes, "
            f"the AUROC differs by {differences['auroc']:+.3f} "
            f"(95% interval {low:+.3f} to {high:+.3f})."
        )
        if verdict == "no_clear_difference" and low * high > 0:
            sentence += " The AUPRC says the opposite."
        since = champion.included.truth.hours >= new.truth.hours.min()
        if (unshared := 1 - len(old) / since.sum()) >= 0.05:
            sentence += (
                f" The first is not judged on {unshared:.0%} of the second's hours in that time, "
                "such as those before it starts to score a stay."
            )
    return Comparison(
        challenger=challenger.model,
        champion=champion.model,
        verdict=verdict,
        sentence=sentence,
        episodes=len(new.episodes()) if enough else None,
        challenger_figures=sides[0],
        champion_figures=sides[1],
        differences=differences,
    )


def _difference(
    first: Callable[[Scores], float], second: Callable[[Scores], float]
) -> Callable[[Scores], float]:
    return lambda weights: first(weights) - second(weights)


def _verdict(differences: Figures) -> ComparisonVerdict:
    """The AUROC decides, unless the AUPRC clearly says the opposite."""
    (low, high), (least, most) = (differences[f"{name}_interval"] for name in ("auroc", "auprc"))
    if low > 0 and most >= 0:
        return "better"
    return "worse" if high < 0 and least <= 0 else "no_clear_difference"
