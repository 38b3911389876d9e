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
_SUBSET_METRICS = ("auroc", "hour_matched_auroc", "auprc", "calibration_slope")


class Comparator(NamedTuple):
    """A fitted baseline model that a report shows beside the bundle.

    Its threshold comes from `training_risks`, its risks for a sample of the training windows.
    """

    predict: Callable[[Windows], Scores]
    training_risks: Scores


@dataclass
class Evaluation:
    """A cohort's test patients and comparators, on which to report a bundle's performance."""

    study: Study
    cohort: Cohort
    test_patients: set[Patient]
    split_description: str
    comparators: Mapping[str, Comparator] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def report(self, scorer: Scorer) -> Report:
        """Return the content of report.json. Sections with too few patients are left empty."""
        cohort = self.cohort
        source = self.study.source
        selection = cohort.selection
        rows = cohort.rows_of(self.test_patients)
        model_risks, model_figures = self._compare(scorer, cohort, rows)
        truth = cohort.truth[rows]
        risk = model_risks[THIS_BUNDLE]
        scored_rows = rows[~np.isnan(risk)]
        enough = model_figures[THIS_BUNDLE]["auroc"] is not None
        leads = {}
        for lead, lead_selection in self.study.select_at_each_lead(selection.criteria).items():
            lead_cohort = Cohort(lead_selection, cohort.builder)
            lead_rows = lead_cohort.rows_of(self.test_patients)
            _, leads[str(lead)] = self._compare(scorer, lead_cohort, lead_rows)
        thresholds = scorer.bundle.manifest.thresholds
        course = HourlyCourse.of(cohort.timeline, rows, scorer.labeller) if cohort.hourly else None
        sample = np.random.default_rng(0).permutation(scored_rows)[:WINDOWS]
        behaviour = check_behaviour(
            scorer, cohort.timeline.windows(sample) if len(sample) else None
        )
        echo_risks = {
            name: model_risks[name] for name in (THIS_BUNDLE, TIMING_ALONE) if name in model_risks
        }
        return {
            "format_version": REPORT_VERSION,
            "model": scorer.metadata.model,
            "question": selection.criteria.question,
            "outcome": selection.outcome,
            "source": {
                "kind": source.kind,
                "credit": self.study.credit,
                "simulated": source.simulated,
                "skipped": _pool_rare(source.skipped),
                "assumed": _pool_rare(source.assumed),
            },
            "split": self.split_description,
            "notes": list(self.notes),
            "flow": selection.flow(),
            "test": model_figures.pop(THIS_BUNDLE),
            "comparators": model_figures,
            "behaviour": behaviour.model_dump(),
            "echo": {
                "early": early_figures(truth, echo_risks) if cohort.hourly else {},
                "flagged": flagged_figures(scorer, cohort, rows, risk),
            },
            "leads": leads,
            "subsets": self._subsets(scorer, rows, risk),
            "subgroups": {
                name: subgroups(truth, risk, groups)
                for name, groups in subgroup_masks(cohort, rows).items()
            },
            "thresholds": threshold_table(truth, risk, thresholds, course) if enough else [],
            "curves": self._curves(rows, model_risks) if enough else None,
            "cohort_table": patients_table(cohort, scorer.catalogue),
            "attributions": summarise_attributions(scorer, cohort, scored_rows) if enough else [],
        }

    def _compare(
        self, scorer: Scorer, cohort: Cohort, rows: Integers
    ) -> tuple[dict[str, Scores], dict[str, Figures]]:
        """Return the risks and the figures of the bundle and of each comparator, by name."""
        model_risks = {THIS_BUNDLE: risks(scorer, cohort, rows)}
        levels = {level.flagged: level.risk for level in scorer.bundle.manifest.thresholds}
        thresholds = {THIS_BUNDLE: levels.get(REPORTED_SHARE)}
        batches: dict[str, list[Scores]] = {name: [np.empty(0)] for name in self.comparators}
        if self.comparators:
            for _, windows in cohort.batches(rows):
                for name, comparator in self.comparators.items():
                    batches[name].append(comparator.predict(windows))
        # Comparators withhold where the bundle does, so that all are tested on the same windows.
        withheld = np.isnan(model_risks[THIS_BUNDLE])
        for name, comparator in self.comparators.items():
            model_risks[name] = np.where(withheld, np.nan, np.concatenate(batches[name]))
            thresholds[name] = float(np.quantile(comparator.training_risks, 1 - REPORTED_SHARE))
        truth = cohort.truth[rows]
        return model_risks, {
            name: figures(truth, risk, thresholds[name], METRICS)
            for name, risk in model_risks.items()
        }

    def _subsets(self, scorer: Scorer, rows: Integers, risk: Scores) -> dict[str, Figures]:
        truth = self.cohort.truth[rows]
        subsets = {}
        late = truth.icu_hours > 48
        if self.cohort.hourly and not self.cohort.selection.criteria.after_hours:
            for title, mask in (("Up to hour 48", ~late), ("After hour 48", late)):
                subsets[title] = figures(truth[mask], risk[mask], None, _SUBSET_METRICS)
        # A feed that was built for the paper's variables lacks the others.
        extra_variables = [
            name
            for name in scorer.builder.measured
            if name not in PAPER_VARIABLES and name not in scorer.builder.unavailable
        ]
        if extra_variables:
            ablated_risk = risks(scorer, self.cohort, rows, without=extra_variables)
            title = f"All, without {', '.join(extra_variables)}"
            subsets[title] = figures(truth, ablated_risk, None, _SUBSET_METRICS)
        return subsets

    def _curves(self, rows: Integers, model_risks: dict[str, Scores]) -> dict[str, object]:
        truth = self.cohort.truth[rows]
        by_kind: dict[str, dict[str, object]] = {}
        for name, risk in model_risks.items():
            for kind, curve in curves.discrimination_curves(truth, risk).items():
                by_kind.setdefault(kind, {})[name] = curve
        return {
            **by_kind,
            "calibration": curves.calibration_curve(truth, model_risks[THIS_BUNDLE]),
            "decision": curves.decision_curves(truth, model_risks[THIS_BUNDLE]),
        }


def _pool_rare(reasons: Counter[str]) -> dict[str, int]:
    """Add the rare reasons together, since one may quote a stray cell of the source."""
    counts = {reason: count for reason, count in reasons.most_common() if count >= MIN_PATIENTS}
    rare_count = reasons.total() - sum(counts.values())
    if rare_count:
        counts["rarer reasons, which bsiwatch cohort lists"] = rare_count
    return counts
