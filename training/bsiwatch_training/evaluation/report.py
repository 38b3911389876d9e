"""A report's content: how a bundle does on a cohort's test patients."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bsiwatch.clinical.events import Patient
from bsiwatch.evaluation import curves
from bsiwatch.evaluation.behaviour.check import WINDOWS, check_behaviour
from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import METRICS, MIN_PATIENTS, Figures, figures, subgroups
from bsiwatch.evaluation.thresholds import REPORTED_SHARE, threshold_table
from bsiwatch.reporting.documents import REPORT_VERSION, Report
from bsiwatch.scoring.alerts import HourlyCourse
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers, Windows
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.inputs import PAPER_VARIABLES
from bsiwatch_training.cohorts.study import Study
from bsiwatch_training.evaluation.descriptions import (
    patients_table,
    subgroup_masks,
    summarise_attributions,
)
from bsiwatch_training.evaluation.echo import early_figures, flagged_figures
from bsiwatch_training.evaluation.risks import risks

THIS_BUNDLE = "This bundle"
TIMING_ALONE = "Measurement timing alone"
_BRIEF = ("auroc", "hour_matched_auroc", "auprc", "calibration_slope")


class Comparator(NamedTuple):
    """`usual` has its risks for a sample of the training windows."""

    risk: Callable[[Windows], Scores]
    usual: Scores


@dataclass
class Evaluation:
    """`split` says in a sentence who `tested` are."""

    study: Study
    cohort: Cohort
    tested: set[Patient]
    split: str
    comparators: Mapping[str, Comparator] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def report(self, scorer: Scorer) -> Report:
        cohort = self.cohort
        source = self.study.source
        selection = self.cohort.selection
        rows = cohort.rows_of(self.tested)
        scored, models = self._compare(scorer, cohort, rows)
        truth = cohort.truth[rows]
        risk = scored[THIS_BUNDLE]
        shown = models[THIS_BUNDLE]["auroc"] is not None
        leads = {}
        for lead, windows in self.study.select_at_each_lead(selection.criteria).items():
            anchored = Cohort(windows, cohort.builder)
            leads[str(lead)] = self._compare(scorer, anchored, anchored.rows_of(self.tested))[1]
        thresholds = scorer.bundle.manifest.thresholds
        course = HourlyCourse.of(cohort.timeline, rows) if cohort.hourly else None
        sample = np.random.default_rng(0).permutation(rows[~np.isnan(risk)])[:WINDOWS]
        behaviour = check_behaviour(
            scorer, cohort.timeline.windows(sample) if len(sample) else None
        )
        early = {name: scored[name] for name in (THIS_BUNDLE, TIMING_ALONE) if name in scored}
        return {
            "format_version": REPORT_VERSION,
            "model": scorer.metadata.model,
            "question": selection.criteria.question,
            "outcome": selection.outcome,
            "source": {
                "kind": source.kind,
                "credit": self.study.credit,
                "skipped": _common(source.skipped),
                "assumed": _common(source.assumed),
            },
            "split": self.split,
            "notes": list(self.notes),
            "flow": selection.flow(),
            "test": models.pop(THIS_BUNDLE),
            "comparators": models,
            "behaviour": behaviour.model_dump(),
            "echo": {
                "early": early_figures(truth, early) if cohort.hourly else {},
                "flagged": flagged_figures(scorer, cohort, rows, risk),
            },
            "leads": leads,
            "subsets": self._subsets(scorer, rows, risk),
            "subgroups": {
                name: subgroups(truth, risk, groups)
                for name, groups in subgroup_masks(cohort, rows).items()
            },
            "thresholds": threshold_table(truth, risk, thresholds, course) if shown else [],
            "curves": self._curves(rows, scored) if shown else None,
            "cohort_table": patients_table(cohort, scorer.catalogue),
            "attributions": summarise_attributions(scorer, cohort, rows[~np.isnan(risk)])
            if shown
            else [],
        }

    def _compare(
        self, scorer: Scorer, cohort: Cohort, rows: Integers
    ) -> tuple[dict[str, Scores], dict[str, Figures]]:
        scored = {THIS_BUNDLE: risks(scorer, cohort, rows)}
        levels = {each.flagged: each.risk for each in scorer.bundle.manifest.thresholds}
        thresholds = {THIS_BUNDLE: levels.get(REPORTED_SHARE)}
        parts: dict[str, list[Scores]] = {name: [np.empty(0)] for name in self.comparators}
        for _, windows in cohort.batches(rows) if self.comparators else ():
            for name, each in self.comparators.items():
                parts[name].append(each.risk(windows))
        for name, each in self.comparators.items():
            # Where the bundle withholds, so do they: all are judged on the same windows.
            scored[name] = np.concatenate(parts[name]) + scored[THIS_BUNDLE] * 0
            thresholds[name] = float(np.quantile(each.usual, 1 - REPORTED_SHARE))
        truth = cohort.truth[rows]
        return scored, {
            name: figures(truth, scored[name], thresholds[name], METRICS) for name in scored
        }

    def _subsets(self, scorer: Scorer, rows: Integers, risk: Scores) -> dict[str, Figures]:
        truth = self.cohort.truth[rows]
        found = {}
        late = truth.icu_hours > 48
        if self.cohort.hourly and not self.cohort.selection.criteria.after_hours:
            for title, some in (("Up to hour 48", ~late), ("After hour 48", late)):
                found[title] = figures(truth[some], risk[some], None, _BRIEF)
        # A feed that was built for the paper's variables lacks the others.
        left_out = {*PAPER_VARIABLES, *scorer.builder.unavailable}
        others = [name for name in scorer.builder.measured if name not in left_out]
        if others:
            lacking = risks(scorer, self.cohort, rows, others)
            found[f"All, without {', '.join(others)}"] = figures(truth, lacking, None, _BRIEF)
        return found

    def _curves(self, rows: Integers, scored: dict[str, Scores]) -> dict[str, object]:
        truth = self.cohort.truth[rows]
        each = {name: curves.discrimination_curves(truth, risk) for name, risk in scored.items()}
        return {
            **{kind: {name: own[kind] for name, own in each.items()} for kind in each[THIS_BUNDLE]},
            "calibration": curves.calibration_curve(truth, scored[THIS_BUNDLE]),
            "decision": curves.decision_curves(truth, scored[THIS_BUNDLE]),
        }


def _common(reasons: Counter[str]) -> dict[str, int]:
    """A rare reason may quote a stray cell of the source, so those are only added up."""
    common = {reason: count for reason, count in reasons.most_common() if count >= MIN_PATIENTS}
    rest = reasons.total() - sum(common.values())
    return common | ({"rarer reasons, which bsiwatch cohort lists": rest} if rest else {})
