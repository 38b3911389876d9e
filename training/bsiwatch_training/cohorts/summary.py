"""What `bsiwatch cohort` prints. It names specimens, so it never goes into a bundle."""

from collections import Counter
from typing import Any

from bsiwatch.clinical.cultures import LABELS
from bsiwatch_training.cohorts.selection import Selection
from bsiwatch_training.cohorts.study import Study


def summarise(study: Study, selection: Selection) -> dict[str, Any]:
    """Count a selection's steps and the source's cultures, and list specimens to review."""
    labeller = study.labeller
    timed = [specimen for chart in study.charts for specimen in labeller.specimens(chart.cultures)]
    untimed = [specimen for chart in study.charts for specimen in labeller.specimens(chart.undated)]
    counts = Counter(label for _, label in timed)
    specimens = {
        listed_label: [culture.specimen for culture, label in timed if label == listed_label]
        for listed_label in ("pathogen", "contaminant_only", "unknown_organism")
    }
    untimed_labels = {culture.specimen: label for culture, label in untimed}
    unknown_organisms = Counter(
        name for culture, _ in timed + untimed for name in labeller.unclear(culture)
    )
    included, positive = selection.stay_counts()
    return {
        "question": selection.criteria.question,
        "outcome": selection.outcome,
        "steps": selection.flow(),
        "cultures": {label: counts[label] for label in LABELS} | {"no_time": len(untimed)},
        "specimens": specimens | {"no_time": untimed_labels},
        "unknown_organisms": dict(unknown_organisms.most_common()),
        **study.source.counts(),
        "included": included,
        "positive": positive,
    }
