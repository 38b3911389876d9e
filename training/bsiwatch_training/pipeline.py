"""`bsiwatch train`, from the source to the tested bundle."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bsiwatch.clinical.catalogue import Catalogue, load_catalogue
from bsiwatch.formats import physionet
from bsiwatch.formats.layouts import open_source
from bsiwatch.scoring.bundle import DEFAULT_BUNDLE, Bundle
from bsiwatch.scoring.eligibility import SCORED, Eligibility
from bsiwatch.scoring.manifest import (
    Input,
    ModelFacts,
    Population,
    Preparation,
    Provenance,
    Sufficiency,
)
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import WindowBuilder
from bsiwatch_export.writer import require_free
from bsiwatch_training.assessment import assess
from bsiwatch_training.checkpoint import Checkpoint
from bsiwatch_training.cohorts import sepsis
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.fitting.distillation import distil
from bsiwatch_training.progress import Progress, silent
from bsiwatch_training.publishing import Report, publish

TEST_SHARE = 0.15
FEWEST_POSITIVES = 30
CARRY_HOURS = {"vital": 12, "support": 24, "lab": 48}


def train_bundle(path: Path, out: Path, seed: int = 0, progress: Progress = silent) -> Bundle:
    require_free(out)
    catalogue = load_catalogue()
    source = open_source(path, catalogue)
    if not isinstance(source, physionet.PhysioNet):
        raise TrainingError(f"{path} has no outcomes to learn: train takes PhysioNet 2019 files")
    inputs = _inputs(catalogue, physionet.VARIABLES)
    builder = WindowBuilder({each.name: each.carry_hours for each in inputs})
    population = Population(description="Adults in an ICU, from the first hour of their stay")
    vitals = [each.name for each in inputs if catalogue[each.name].kind == "vital"]
    sufficiency = Sufficiency(variables=vitals, at_least=3, within_hours=6)
    cohort = sepsis.sepsis_cohort(source, builder, progress)

    tested = cohort.in_share(TEST_SHARE, seed)
    eligibility = Eligibility(population, sufficiency, builder.variables)
    rows = np.concatenate(
        [
            some[eligibility.verdicts(windows, cohort.timeline.icu_hours[some]) == SCORED]
            for some, windows in cohort.batches(np.arange(len(tested)))
        ]
    )
    rows = rows[~tested[rows]]
    patients, positives = cohort.count_patients(rows)
    if positives < FEWEST_POSITIVES:
        raise TrainingError(
            f"the training part has {positives} patients with the outcome, "
            f"and at least {FEWEST_POSITIVES} are needed"
        )

    network, calibration = distil(cohort, rows, seed, progress)
    constants = {"centre": network.centre[:, 0].tolist(), "scale": network.scale[:, 0].tolist()}
    facts = ModelFacts(
        name=DEFAULT_BUNDLE,
        outcome=sepsis.OUTCOME,
        question="sepsis_onset",
        stand_in=True,
        population=population,
        variables=inputs,
        sufficiency=sufficiency,
        recipe="default",
        preparation=Preparation(kind="median_spread_softsign", constants=constants),
        attribution_method="exact_interventional_shap",
        calibration=calibration,
        base_rate=float(cohort.labels[rows].mean()),
        training=Provenance(
            source="physionet2019",
            credit=physionet.CREDIT,
            seed=seed,
            patients=patients,
            positive_patients=positives,
            cutoff=None,
            settings={"test_share": TEST_SHARE, **network.sizes._asdict()},
        ),
    )

    def evaluate(bundle: Bundle) -> Report:
        report = assess(Scorer(bundle, catalogue), cohort, np.flatnonzero(tested))
        return report | {"skipped": dict(source.skipped)}

    with progress("Exporting and testing", 1) as advance:
        bundle = publish(Checkpoint(network, facts), out, catalogue, evaluate)
        advance(1)
    return bundle


def _inputs(catalogue: Catalogue, names: Iterable[str]) -> list[Input]:
    wanted = set(names)
    return [
        Input(name=each.name, unit=each.unit, carry_hours=CARRY_HOURS[each.kind])
        for each in catalogue
        if each.name in wanted
    ]
