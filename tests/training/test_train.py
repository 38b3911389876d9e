import json

import numpy as np
import pytest

import bsiwatch
from bsiwatch.formats.layouts import open_source
from bsiwatch_training.cohorts.sepsis import sepsis_cohort
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.pipeline import train_bundle
from bsiwatch_training.progress import silent
from tests.support.physionet import write_stays
from tests.support.processes import run


@pytest.fixture(scope="module")
def stays(tmp_path_factory):
    return write_stays(tmp_path_factory.mktemp("stays"), 210)


def test_training_learns_is_seeded_and_never_sees_the_test_patients(stays, tmp_path, scorer):
    done = run("train", stays, "--out", tmp_path / "first", "--seed", 3, "--json")
    assert done.returncode == 0, done.stderr
    assert "Fitting the transformer" in done.stderr
    report = json.loads(done.stdout)
    assert report["test"]["auroc"] > 0.85
    assert report["subsets"]["after_48_hours"]["auroc"] is None
    first = bsiwatch.load(tmp_path / "first").bundle
    assert first.manifest.stand_in
    assert first.manifest.training.patients + report["test"]["patients"] == 210

    # With the test patients' data replaced, the same seed must give the very same model.
    cohort = sepsis_cohort(open_source(stays, scorer.catalogue), scorer.builder, silent)
    tested = {cohort.patients[each] for each in cohort.patient_of[cohort.in_share(0.15, 3)]}
    changed = write_stays(tmp_path / "changed", 210, seed=1)
    for file in stays.iterdir():
        if file.stem not in tested:
            (changed / file.name).write_text(file.read_text())
    second = train_bundle(changed, tmp_path / "second", seed=3)
    assert second.manifest.calibration == first.manifest.calibration
    assert second.manifest.graph_base_logit == first.manifest.graph_base_logit


def test_folds_keep_patients_whole_and_share_out_the_positives(stays, scorer):
    cohort = sepsis_cohort(open_source(stays, scorer.catalogue), scorer.builder, silent)
    folds = cohort.folds(5, np.random.default_rng(0))
    counts = [cohort.count_patients(np.flatnonzero(folds == fold)) for fold in range(5)]
    assert counts == [(42, 14)] * 5


def test_too_few_positives_is_refused_with_the_numbers(tmp_path):
    with pytest.raises(TrainingError, match=r"has \d patients with the outcome, and at least 30"):
        train_bundle(write_stays(tmp_path / "few", 20), tmp_path / "bundle")
