"""`evaluate` and `recalibrate`: testing or adapting a finished bundle on another source."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.evaluation.metrics import logit
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.reporting.documents import Report, bundle_documents, report_files
from bsiwatch.scoring.bundle import GRAPH, WEIGHTS, Bundle
from bsiwatch.scoring.manifest import Calibration, ModelFacts
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.scoring.writing import new_folder, write_bundle
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.inputs import never_measured
from bsiwatch_training.cohorts.selection import Criteria
from bsiwatch_training.cohorts.split import require_positives, split_patients
from bsiwatch_training.cohorts.study import Study
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.evaluation.reference import with_reference
from bsiwatch_training.evaluation.report import Comparator, Evaluation
from bsiwatch_training.evaluation.risks import risks, window_risks
from bsiwatch_training.facts import overlap_notes, question_facts
from bsiwatch_training.fitting.calibration import calibrate
from bsiwatch_training.weights import read_weights


def evaluate(study: Study, criteria: Criteria, bundle: Bundle, out: Path) -> Report:
    """Test a bundle on every patient of the source, at its own thresholds, and write the report."""
    scorer = Scorer(bundle, study.catalogue, study.labeller.rule.organisms)
    cohort = Cohort(study.select(criteria), scorer.builder)
    truth = cohort.truth[cohort.used]
    if not truth.enough():
        patients, positives = truth.count()
        raise TrainingError(
            f"too few positives or negatives: {positives} of the cohort's {patients} patients are "
            f"positive, and at least {MIN_PATIENTS} of each are needed"
        )
    notes = overlap_notes(bundle, study)
    cutoff = bundle.manifest.training.cutoff
    if cutoff and study.source.dated:
        before_cutoff = truth.hours * HOUR < parse_time(f"{cutoff}T00:00Z")
        if not before_cutoff.any():
            notes = []
    evaluation = Evaluation(
        study,
        cohort,
        {chart.patient for chart in study.charts},
        "Every patient of the source is tested.",
        notes=notes,
    )
    report = evaluation.report(scorer)
    with new_folder(out) as draft:
        for name, text in report_files(bundle, report).items():
            (draft / name).write_text(text, "utf-8")
    return report


def recalibrate(
    study: Study, criteria: Criteria, bundle: Bundle, out: Path, seed: int = 0
) -> Bundle:
    """Write a bundle with the same graph and new calibration, thresholds and drift reference.

    Those come from the training patients of the split, and the report from its test patients.
    """
    old = bundle.manifest
    unmeasured = never_measured(study.charts, old.variables) if old.graph_averages_unknown else []
    site_bundle = replace(bundle, manifest=old.model_copy(update={"unavailable": unmeasured}))
    scorer = Scorer(site_bundle, study.catalogue, study.labeller.rule.organisms)
    cohort = Cohort(study.select(criteria), scorer.builder)
    split = split_patients(study, cohort.selection, seed)
    train_rows = split.training_rows(cohort)
    old_risks = risks(scorer, cohort, train_rows)
    rows = train_rows[~np.isnan(old_risks)]
    old_risks = old_risks[~np.isnan(old_risks)]
    require_positives(cohort, rows, cohort.rows_of(split.tested))
    correction = calibrate(cohort.truth.labels[rows], logit(old_risks))

    patients, positives = cohort.truth[rows].count()
    origin = f"{bundle.model}, on {patients:,} patients, {positives:,} with the outcome."
    cutoffs = [date for date in (old.training.cutoff, split.cutoff_date()) if date]
    settings = old.training.settings | {"recalibrated_from": f"{origin} {study.credit}"}
    facts = ModelFacts.model_validate(
        old.model_dump(include=set(ModelFacts.model_fields))
        | question_facts(study, cohort, rows)
        | {
            "unavailable": unmeasured,
            "calibration": Calibration(
                slope=correction.slope * old.calibration.slope,
                intercept=correction.slope * old.calibration.intercept + correction.intercept,
            ),
            "training": old.training.model_copy(
                update={"cutoff": max(cutoffs, default=None), "settings": settings}
            ),
        }
    )
    facts = with_reference(facts, scorer.graph.run, cohort, train_rows)
    old_model = Comparator(partial(window_risks, scorer), old_risks)
    comparators = {"Before recalibration": old_model}
    evaluation = Evaluation(
        study, cohort, split.tested, split.description, comparators, overlap_notes(bundle, study)
    )
    weights = read_weights(bundle.folder)._replace(facts=facts).to_bytes()

    def documents(new_bundle: Bundle) -> dict[str, str]:
        new_scorer = Scorer(new_bundle, study.catalogue)
        return bundle_documents(new_scorer, evaluation.report(new_scorer))

    return write_bundle(facts, old.graph, {GRAPH: bundle.graph, WEIGHTS: weights}, documents, out)
