"""How much of a model's accuracy only echoes what clinicians already suspect."""

from collections.abc import Mapping

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import Figures, Outcomes, figures
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort

_EARLY_HOURS = (12, 24)


def early_figures(truth: Outcomes, risks: Mapping[str, Scores]) -> dict[str, Figures]:
    """Each model's ranking of the hours 12 to 24 before an outcome, against those far from one.

    Orders and charting give away the last hours before an outcome far more than these.
    """
    lead = truth.event_hour - truth.hours - 1
    early = (lead >= _EARLY_HOURS[0]) & (lead <= _EARLY_HOURS[1])
    kept = early | ((lead > _EARLY_HOURS[1]) & ~truth.labels)
    relabelled = Outcomes(early, truth.patients, truth.hours, truth.icu_hours, truth.event_hour)[
        kept
    ]
    return {
        name: figures(relabelled, risk[kept], None, ("auroc", "hour_matched_auroc"))
        for name, risk in risks.items()
    }


def flagged_figures(
    scorer: Scorer, cohort: Cohort, rows: Integers, risk: Scores
) -> dict[str, Figures]:
    """Calibration in the windows whose latest hourly mean of a model's input is critical."""
    latest = np.concatenate([windows.values[:, :, -1] for _, windows in cohort.batches(rows)])
    groups = {}
    for variable in scorer.flag_rule.watched.values():
        if variable.name in cohort.builder.measured:
            values = latest[:, cohort.builder.measured.index(variable.name)]
            under, start = np.array(variable.critical, np.float32)
            groups[f"{variable.label} under {under:g}"] = values < under
            groups[f"{variable.label} from {start:g}"] = values >= start
    flagged = np.any([np.zeros(len(rows), np.bool_), *groups.values()], axis=0)
    truth = cohort.truth[rows]
    return {
        title: figures(truth[chosen], risk[chosen], None, ("auroc", "auprc", "calibration_slope"))
        for title, chosen in {"Any critical value": flagged, **groups, "Nothing": ~flagged}.items()
        if chosen.any()
    }
