"""What `bsiwatch cohort` prints. It names specimens, so it never goes into a bundle."""

from collections import Counter
from typing import Any

from bsiwatch.clinical.cultures import LABELS
from bsiwatch_training.cohorts.selection import Selection
from bsiwatch_training.cohorts.study import Study


def summarise(study: Study, selection: Selection) -> dict[str, Any]:
    labeller = study.labeller
    timed = [each for chart in study.charts for each in labeller.specimens(chart.cultures)]
    untimed = [each for chart in study.charts for each in labeller.specimens(chart.undated)]
    counts = Counter(label for _, label in timed)
    specimens = {
        wanted: [culture.specimen for culture, label in timed if label == wanted]
        for wanted in ("pathogen", "contaminant_only", "unknown_organism")
    }
    unknown = Counter(
        name
        for culture, _ in timed + untimed
        for name in culture.organisms
        if labeller.organisms.classify(name).kind == "unknown"
    )
    included, positive = selection.stay_counts()
    return {
        "question": selection.criteria.question,
        "outcome": selection.outcome,
        "steps": selection.flow(),
        "cultures": {label: counts[label] for label in LABELS} | {"no_time": len(untimed)},
        "specimens": specimens | {"no_time": {each.specimen: label for each, label in untimed}},
        "unknown_organisms": dict(unknown.most_common()),
        **study.source.counts(),
        "included": included,
        "positive": positive,
    }
