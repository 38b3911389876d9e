"""`evaluate` and `recalibrate`: a finished bundle meets another source."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.evaluation.metrics import logit
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.reporting.documents import Report, bundle_documents, report_files
from bsiwatch.scoring.bundle import GRAPH, WEIGHTS, Bundle
from bsiwatch.scoring.eligibility import EligibilityInputs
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
from bsiwatch_training.evaluation.risks import risks
from bsiwatch_training.facts import overlap_notes, question_facts
from bsiwatch_training.fitting.calibration import calibrate
from bsiwatch_training.weights import read_weights


def evaluate(study: Study, asked: Criteria, bundle: Bundle, out: Path) -> Report:
    """On every patient of the source, with the bundle's own thresholds."""
    scorer = Scorer(bundle, study.catalogue)
    cohort = Cohort(study.select(asked), scorer.builder)
    if not cohort.truth[cohort.used].enough():
        patients, positives = cohort.truth[cohort.used].count()
        raise TrainingError(
            f"too few positives or negatives: {positives} of the cohort's {patients} patients are "
            f"positive, and at least {MIN_PATIENTS} of each are needed"
        )
    notes = overlap_notes(bundle, study)
    cutoff = bundle.manifest.training.cutoff
    if cutoff and study.source.dated:
        early = cohort.truth.hours[cohort.used] * HOUR < parse_time(f"{cutoff}T00:00Z")
        notes = notes if early.any() else []
    trial = Evaluation(
        study,
        cohort,
        {chart.patient for chart in study.charts},
        "Every patient of the source is tested.",
        notes=notes,
    )
    report = trial.report(scorer)
    with new_folder(out) as draft:
        for name, text in report_files(bundle, report).items():
            (draft / name).write_text(text, "utf-8")
    return report


def recalibrate(study: Study, asked: Criteria, bundle: Bundle, out: Path, seed: int = 0) -> Bundle:
    """The same graph. Calibration, thresholds and drift reference are of the earlier patients."""
    old = bundle.manifest
    lacking = never_measured(study.charts, old.variables) if old.graph_averages_unknown else []
    as_here = replace(bundle, manifest=old.model_copy(update={"unavailable": lacking}))
    scorer = Scorer(as_here, study.catalogue)
    cohort = Cohort(study.select(asked), scorer.builder)
    split = split_patients(study, cohort.selection, seed)
    rows = split.training_rows(cohort)
    before = risks(scorer, cohort, rows)
    rows = rows[~np.isnan(before)]
    before = before[~np.isnan(before)]
    require_positives(cohort, rows, cohort.rows_of(split.tested))
    line = calibrate(cohort.truth.labels[rows], logit(before))

    patients, positives = cohort.truth[rows].count()
    origin = f"{bundle.model}, on {patients:,} patients, {positives:,} with the outcome."
    cutoffs = [each for each in (old.training.cutoff, split.cutoff_date()) if each]
    settings = old.training.settings | {"recalibrated_from": f"{origin} {study.credit}"}
    facts = ModelFacts.model_validate(
        old.model_dump(include=set(ModelFacts.model_fields))
        | question_facts(study, cohort, rows)
        | {
            "unavailable": lacking,
            "calibration": Calibration(
                slope=line.slope * old.calibration.slope,
                intercept=line.slope * old.calibration.intercept + line.intercept,
            ),
            "training": old.training.model_copy(
                update={"cutoff": max(cutoffs, default=None), "settings": settings}
            ),
        }
    )
    facts = with_reference(facts, scorer.graph.run, cohort, split.training_rows(cohort))
    earlier = Comparator(
        lambda windows: (
            scorer.score_windows(windows, EligibilityInputs.eligible(len(windows.ages))).risk
        ),
        before,
    )
    comparators = {"Before recalibration": earlier}
    trial = Evaluation(
        study, cohort, split.tested, split.description, comparators, overlap_notes(bundle, study)
    )
    weights = read_weights(bundle.folder)._replace(facts=facts).to_bytes()

    def documents(new: Bundle) -> dict[str, str]:
        recalibrated = Scorer(new, study.catalogue)
        return bundle_documents(recalibrated, trial.report(recalibrated))

    return write_bundle(facts, old.graph, {GRAPH: bundle.graph, WEIGHTS: weights}, documents, out)
