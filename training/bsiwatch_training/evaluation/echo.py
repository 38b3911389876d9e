"""How much of a model's accuracy only echoes what clinicians already suspect."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import Figures, Outcomes, figures
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort

_MIN_LEAD_HOURS = 12
_MAX_LEAD_HOURS = 24


def early_figures(truth: Outcomes, risks: Mapping[str, Scores]) -> dict[str, Figures]:
    """Return how well each model ranks the hours 12 to 24 before an outcome above distant ones.

    Orders and charting give away the last hours before an outcome far more than these.
    """
    lead = truth.event_hour - truth.hours - 1
    early = (lead >= _MIN_LEAD_HOURS) & (lead <= _MAX_LEAD_HOURS)
    included = early | ((lead > _MAX_LEAD_HOURS) & ~truth.labels)
    relabelled = replace(truth, labels=early)[included]
    return {
        name: figures(relabelled, risk[included], None, ("auroc", "hour_matched_auroc"))
        for name, risk in risks.items()
    }


def flagged_figures(
    scorer: Scorer, cohort: Cohort, rows: Integers, risk: Scores
) -> dict[str, Figures]:
    """Return figures for the windows whose latest hourly mean of an input is a critical value."""
    latest = np.concatenate([windows.values[:, :, -1] for _, windows in cohort.batches(rows)])
    groups = {}
    flagged = np.zeros(len(rows), np.bool_)
    for variable in scorer.flag_rule.watched.values():
        if variable.name in cohort.builder.measured:
            values = latest[:, cohort.builder.measured.index(variable.name)]
            low, high = np.array(variable.critical, np.float32)
            groups[f"{variable.label} under {low:g}"] = values < low
            groups[f"{variable.label} from {high:g}"] = values >= high
            flagged |= (values < low) | (values >= high)
    truth = cohort.truth[rows]
    return {
        title: figures(truth[mask], risk[mask], None, ("auroc", "auprc", "calibration_slope"))
        for title, mask in {"Any critical value": flagged, **groups, "Nothing": ~flagged}.items()
        if mask.any()
    }
