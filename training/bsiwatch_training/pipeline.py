"""`bsiwatch train`, from a study to the tested bundle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from bsiwatch.evaluation.metrics import Scores, sigmoid
from bsiwatch.evaluation.performance import Figures, figures
from bsiwatch.reporting.documents import Report
from bsiwatch.scoring.bundle import DEFAULT_BUNDLE, Bundle
from bsiwatch.scoring.eligibility import Eligibility
from bsiwatch.scoring.manifest import Calibration, ModelFacts, Preparation, Provenance
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers, WindowBuilder
from bsiwatch_training.checkpoint import Checkpoint, read_checkpoint
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.inputs import choose_inputs, choose_sufficiency, never_measured
from bsiwatch_training.cohorts.selection import Criteria
from bsiwatch_training.cohorts.split import require_positives, split_patients
from bsiwatch_training.cohorts.study import Study
from bsiwatch_training.evaluation.reference import with_reference
from bsiwatch_training.evaluation.report import Evaluation
from bsiwatch_training.evaluation.risks import scorable_rows
from bsiwatch_training.facts import overlap_notes, population_of, question_facts
from bsiwatch_training.fitting.comparators import fit_comparators
from bsiwatch_training.fitting.constraints import constraints_of
from bsiwatch_training.fitting.distillation import distil
from bsiwatch_training.fitting.network import Initialisation, Network, predict
from bsiwatch_training.fitting.paper import fit_paper
from bsiwatch_training.progress import Progress, silent
from bsiwatch_training.recipes.pairwise import PairwiseTransformer


@dataclass(frozen=True)
class Plan:
    """`start` is a `default` bundle to fine-tune. `folds` adds a cross-validation of the recipe."""

    recipe: Literal["default", "paper"] = "default"
    start: Bundle | None = None
    seed: int = 0
    name: str | None = None
    folds: int | None = None


class Training:
    def __init__(
        self, study: Study, asked: Criteria, plan: Plan, progress: Progress = silent
    ) -> None:
        self.study = study
        self.plan = plan
        self._progress = progress
        selection = study.select(asked)
        self.split = split_patients(study, selection, plan.seed)
        charts = [chart for chart in study.charts if chart.patient in self.split.fitted]
        kept = plan.start.manifest.variables if plan.start else ()
        self._inputs = choose_inputs(charts or study.charts, study.catalogue, plan.recipe, kept)
        self._sufficiency = choose_sufficiency(self._inputs, study.catalogue, study.latest_only)
        self._lacking = never_measured(charts, self._inputs)
        builder = WindowBuilder(
            {each.name: each.carry_hours for each in self._inputs},
            {*self._lacking, *study.catalogue.unavailable},
        )
        self._eligibility = Eligibility(
            population_of(selection), self._sufficiency, builder.variables
        )
        self.cohort = Cohort(selection, builder)
        self.rows = scorable_rows(
            self._eligibility, self.cohort, self.split.training_rows(self.cohort)
        )
        require_positives(self.cohort, self.rows, self.cohort.rows_of(self.split.tested))

    def run(self, out: Path) -> Bundle:
        plan = self.plan
        study = self.study
        checkpoint = self._checkpoint(*self.fit(self.rows))
        comparators = fit_comparators(self.cohort, self.rows, plan.seed, self._progress)
        notes = overlap_notes(plan.start, study) if plan.start else []
        trial = Evaluation(
            study, self.cohort, self.split.tested, self.split.description, comparators, notes
        )
        extra = {"cross_validated": self._cross_validate(plan.folds)} if plan.folds else {}

        def judge(scorer: Scorer) -> Report:
            return trial.report(scorer) | extra

        with self._progress("Exporting and testing", 1) as advance:
            bundle = checkpoint.publish(out, study.catalogue, judge)
            advance(1)
        return bundle

    def fit(self, rows: Integers) -> tuple[Network, Calibration]:
        if self.plan.recipe == "paper":
            return fit_paper(self.cohort, rows, self.plan.seed, self._progress)
        start = read_checkpoint(self.plan.start.folder).network if self.plan.start else None
        assert start is None or isinstance(start, PairwiseTransformer)
        origin = Initialisation(start, self.study.latest_only)
        return distil(
            self.cohort, rows, origin, self.study.catalogue, self.plan.seed, self._progress
        )

    def _risks(self, network: Network, line: Calibration, rows: Integers) -> Scores:
        return sigmoid(line.slope * predict(network, self.cohort, rows) + line.intercept)

    def _cross_validate(self, count: int) -> Figures:
        cohort = self.cohort
        used = np.flatnonzero(self.cohort.used)
        rows = scorable_rows(self._eligibility, cohort, used)
        folds = cohort.folds(count, np.random.default_rng(self.plan.seed))[rows]
        risk = np.full(len(cohort.used), np.nan)
        for fold in range(count):
            risk[rows[folds == fold]] = self._risks(
                *self.fit(rows[folds != fold]), rows[folds == fold]
            )
        wanted = ("auroc", "auprc", "calibration_slope")
        return {"folds": count, **figures(cohort.truth[used], risk[used], None, wanted)}

    def _checkpoint(self, network: Network, calibration: Calibration) -> Checkpoint:
        plan = self.plan
        source = self.study.source
        rows = self.rows
        patients, positives = self.cohort.truth[rows].count()
        kind, constants = network.preparation()
        stand_in = source.kind == "physionet2019"
        settings = network.sizes._asdict()
        if plan.start:
            settings["fine_tuned_from"] = (
                f"{plan.start.model}. {plan.start.manifest.training.credit}"
            )
        name = "simulated-" * source.simulated + f"bsi-{self.cohort.selection.criteria.question}"
        facts = ModelFacts(
            **question_facts(self.study, self.cohort, rows),
            name=plan.name or (DEFAULT_BUNDLE if stand_in else name),
            stand_in=stand_in,
            variables=self._inputs,
            sufficiency=self._sufficiency,
            recipe=plan.recipe,
            preparation=Preparation(kind=kind, constants=constants),
            attribution_method=(
                "kernel_shap_on_request"
                if network.base_logit is None
                else "exact_interventional_shap"
            ),
            calibration=calibration,
            constraints=(
                constraints_of(self.cohort.builder, self.study.catalogue)
                if plan.recipe == "default"
                else None
            ),
            unavailable=self._lacking,
            training=Provenance(
                source=source.kind,
                credit=self.study.credit,
                seed=plan.seed,
                patients=patients,
                positive_patients=positives,
                cutoff=self.split.cutoff_date(),
                settings=settings,
            ),
        )
        fitting = self.split.training_rows(self.cohort)
        return Checkpoint(
            network, with_reference(facts, Checkpoint(network, facts).run, self.cohort, fitting)
        )
