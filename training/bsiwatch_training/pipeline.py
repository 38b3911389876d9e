"""`bsiwatch train`, from a study to the tested bundle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from bsiwatch.evaluation.metrics import sigmoid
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
    """The options of one training run.

    `start` is a `default` bundle to fine-tune. `folds` adds a cross-validation of the recipe.
    """

    recipe: Literal["default", "paper"] = "default"
    start: Bundle | None = None
    seed: int = 0
    name: str | None = None
    folds: int | None = None


class Training:
    """One training run: a cohort and its split, ready to be fitted, exported and tested.

    `rows` are the training patients' windows that have enough data to be scored.
    """

    def __init__(
        self, study: Study, criteria: Criteria, plan: Plan, progress: Progress = silent
    ) -> None:
        self.study = study
        self.plan = plan
        self._progress = progress
        selection = study.select(criteria)
        self.split = split_patients(study, selection, plan.seed)
        charts = [chart for chart in study.charts if chart.patient in self.split.fitted]
        inherited = plan.start.manifest.variables if plan.start else ()
        self._inputs = choose_inputs(
            charts or study.charts, study.catalogue, plan.recipe, inherited
        )
        self._sufficiency = choose_sufficiency(self._inputs, study.catalogue, study.latest_only)
        self._unmeasured = never_measured(charts, self._inputs)
        builder = WindowBuilder(
            {variable.name: variable.carry_hours for variable in self._inputs},
            {*self._unmeasured, *study.catalogue.unavailable},
        )
        self._eligibility = Eligibility(
            population_of(selection), self._sufficiency, builder.variables
        )
        self.cohort = Cohort(selection, builder)
        train_rows = self.split.training_rows(self.cohort)
        self.rows = scorable_rows(self._eligibility, self.cohort, train_rows)
        require_positives(self.cohort, self.rows, self.cohort.rows_of(self.split.tested))

    def run(self, out: Path) -> Bundle:
        """Fit the network and its comparators, and write the bundle and its report to `out`."""
        plan = self.plan
        study = self.study
        checkpoint = self._checkpoint(*self.fit(self.rows))
        comparators = fit_comparators(self.cohort, self.rows, plan.seed, self._progress)
        notes = overlap_notes(plan.start, study) if plan.start else []
        evaluation = Evaluation(
            study, self.cohort, self.split.tested, self.split.description, comparators, notes
        )
        extra = {"cross_validated": self._cross_validate(plan.folds)} if plan.folds else {}

        def evaluate(scorer: Scorer) -> Report:
            return evaluation.report(scorer) | extra

        with self._progress("Exporting and testing", 1) as advance:
            bundle = checkpoint.publish(out, study.catalogue, evaluate)
            advance(1)
        return bundle

    def fit(self, rows: Integers) -> tuple[Network, Calibration]:
        if self.plan.recipe == "paper":
            return fit_paper(self.cohort, rows, self.plan.seed, self._progress)
        pretrained = read_checkpoint(self.plan.start.folder).network if self.plan.start else None
        assert pretrained is None or isinstance(pretrained, PairwiseTransformer)
        initialisation = Initialisation(pretrained, self.study.latest_only)
        return distil(
            self.cohort, rows, initialisation, self.study.catalogue, self.plan.seed, self._progress
        )

    def _cross_validate(self, fold_count: int) -> Figures:
        """Return the recipe's out-of-fold figures over all patients, test patients included."""
        cohort = self.cohort
        used = np.flatnonzero(cohort.used)
        rows = scorable_rows(self._eligibility, cohort, used)
        # Recipes deal their own folds from the plan's seed. If these came from the same stream,
        # a held-out fold could contain a whole inner one, and leave it empty.
        (random,) = np.random.default_rng(self.plan.seed).spawn(1)
        folds = cohort.folds(fold_count, random)[rows]
        risk = np.full(len(cohort.used), np.nan)
        for fold in range(fold_count):
            network, calibration = self.fit(rows[folds != fold])
            test_rows = rows[folds == fold]
            logits = predict(network, cohort, test_rows)
            risk[test_rows] = sigmoid(calibration.slope * logits + calibration.intercept)
        metrics = ("auroc", "auprc", "calibration_slope")
        return {"folds": fold_count, **figures(cohort.truth[used], risk[used], None, metrics)}

    def _checkpoint(self, network: Network, calibration: Calibration) -> Checkpoint:
        plan = self.plan
        source = self.study.source
        patients, positives = self.cohort.truth[self.rows].count()
        preparation_kind, constants = network.preparation()
        stand_in = source.kind == "physionet2019"
        settings = network.sizes._asdict()
        if plan.start:
            settings["fine_tuned_from"] = (
                f"{plan.start.model}. {plan.start.manifest.training.credit}"
            )
        name = f"bsi-{self.cohort.selection.criteria.question}"
        if source.simulated:
            name = f"simulated-{name}"
        facts = ModelFacts(
            **question_facts(self.study, self.cohort, self.rows),
            name=plan.name or (DEFAULT_BUNDLE if stand_in else name),
            stand_in=stand_in,
            variables=self._inputs,
            sufficiency=self._sufficiency,
            recipe=plan.recipe,
            preparation=Preparation(kind=preparation_kind, constants=constants),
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
            unavailable=self._unmeasured,
            training=Provenance(
                source=source.kind,
                credit=self.study.credit,
                simulated=source.simulated,
                seed=plan.seed,
                patients=patients,
                positive_patients=positives,
                cutoff=self.split.cutoff_date(),
                settings=settings,
            ),
        )
        train_rows = self.split.training_rows(self.cohort)
        facts = with_reference(facts, Checkpoint(network, facts).run, self.cohort, train_rows)
        return Checkpoint(network, facts)
