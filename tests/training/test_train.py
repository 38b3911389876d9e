import csv
import json
import math
import os
import shutil

import numpy as np
import pytest
import torch
from playwright.sync_api import sync_playwright

import bsiwatch
from bsiwatch.scoring.runtime import Graph
from bsiwatch_export.probes import probe_windows
from bsiwatch_training.checkpoint import read_checkpoint
from bsiwatch_training.cohorts.selection import Criteria
from bsiwatch_training.pipeline import Plan, Training
from bsiwatch_training.recipes.pairwise import PairwiseTransformer
from tests.support.events import admission, at, observation, vitals
from tests.support.physionet import write_stays
from tests.support.processes import Service, run
from tests.training.test_cohorts import study_of

MARKUP = "<img src=x onerror=alert(1)>"


def report_of(*arguments):
    done = run(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def mean_of(histogram):
    return np.dot(histogram.shares, histogram.means)


def without(ward, variable, out):
    shutil.copytree(ward, out)
    lines = (out / "observations.csv").read_text().splitlines(keepends=True)
    kept = [line for line in lines if f",{variable}," not in line]
    (out / "observations.csv").write_text("".join(kept))
    return out


@pytest.fixture(scope="module")
def tuned(ward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    (folder / "site.toml").write_text(f'about.population = "{MARKUP}"')
    source = without(ward, "bilirubin", folder / "source")
    options = ("--from", "sepsis-stand-in", "--site-map", folder / "site.toml")
    return folder / "bundle", report_of("train", source, "--out", folder / "bundle", *options)


def test_fine_tuning_gives_a_bsi_bundle_with_added_variables(tuned):
    folder, report = tuned
    scorer = bsiwatch.load(folder)
    facts = scorer.bundle.manifest
    assert (facts.question, facts.stand_in, facts.training.cutoff[:4]) == ("hourly", False, "2023")
    assert scorer.builder.measured[-3:] == ("anion_gap", "sodium", "pt")
    assert report["test"]["auroc_interval"][0] > 0.5
    assert any("66 minutes" in note for note in report["source"]["assumed"])
    assert (len(report["comparators"]), list(report["leads"])) == (5, ["0", "12", "24"])
    statuses = [scorer.score([admission(), *vitals(time=at(hour))]).status for hour in (48, 48.1)]
    assert statuses == ["not_eligible", "scored"]
    assert all(level.alerts_per_100_patient_days for level in facts.thresholds[2:])
    assert set(facts.drift_reference.attributions) == set(scorer.metadata.variables)
    rates = facts.drift_reference.measurement_rate
    assert mean_of(rates["heart_rate"]) > 4 * mean_of(rates["sodium"]) > 1
    assert report["behaviour"]["passed"]
    assert (facts.constraints.assumed_rises["wbc"], facts.unavailable) == (0.7, ["bilirubin"])
    assert list(report["echo"]["early"]) == ["This bundle", "Measurement timing alone"]
    assert not any(b"sim-0" in file.read_bytes() for file in folder.iterdir())


def test_the_report_stands_alone_and_keeps_text_as_text(tuned):
    with sync_playwright() as playwright:
        chromium = os.environ.get("BSIWATCH_TEST_CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tuned[0] / "report.html").as_uri())
        text = page.inner_text("main")
        counts = [page.locator(tag).count() for tag in ("svg", "img")]
        browser.close()
    assert (counts, len(requests)) == ([6, 0], 1)
    for words in (MARKUP, "Simulated data", f"{tuned[1]['test']['auroc']:.3f}", "Fever alone"):
        assert words in text


def test_added_variables_begin_silent(scorer, catalogue):
    start = read_checkpoint(scorer.bundle.folder).network
    wider = PairwiseTransformer(start.variable_count + 2, start.sizes)
    wider.inherit(start)
    windows = [torch.from_numpy(array[:50]) for array in probe_windows(scorer.builder, catalogue)]
    added = [
        torch.cat([tensor[:, :-2], torch.rand(50, 2, 24), tensor[:, -2:]], dim=1)
        for tensor in windows
    ]
    torch.testing.assert_close(wider.logit(*added), start.logit(*windows))


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_fitting_is_seeded_and_never_sees_the_test_patients(
    tmp_path, catalogue, recipe, monkeypatch
):
    monkeypatch.setattr("bsiwatch_training.fitting.paper.TRIALS", 3)
    monkeypatch.setattr("bsiwatch_training.fitting.distillation.MIN_STEPS", 200)

    def fit(stays):
        training = Training(study_of(stays, catalogue), Criteria(), Plan(recipe, seed=3))
        return training.split, *training.fit(training.rows)

    split, network, calibration = fit(write_stays(tmp_path / "first", 135))
    changed = write_stays(tmp_path / "changed", 135, seed=1)
    for patient in split.fitted:
        shutil.copy(tmp_path / "first" / f"{patient.identifier}.psv", changed)
    _, second_network, second_calibration = fit(changed)
    assert calibration == second_calibration
    assert calibration.slope > 0.3
    torch.testing.assert_close(second_network.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_cross_validation_leaves_no_inner_fold_empty(tmp_path, catalogue, monkeypatch):
    folds = 2
    monkeypatch.setattr("bsiwatch_training.fitting.paper.TRIALS", 1)
    monkeypatch.setattr("bsiwatch_training.fitting.paper._MAX_STEPS", 5)
    study = study_of(write_stays(tmp_path / "stays", 135), catalogue)
    bundle = Training(study, Criteria(), Plan("paper", seed=3, folds=folds)).run(tmp_path / "out")
    figures = json.loads((bundle.folder / "report.json").read_bytes())["cross_validated"]
    assert figures["folds"] == folds
    assert 0 < figures["auroc"] <= 1


def test_the_paper_recipe_is_served_and_explained_on_request(ward, folder):
    options = ("--recipe", "paper", "--question", "culture", "--after-hours", 12)
    report = report_of("train", ward, "--out", folder / "paper", *options)
    assert report["attributions"][0]["mean_absolute"] > 0
    scorer = bsiwatch.load(folder / "paper")
    assert "fio2" not in scorer.builder.measured
    reference = scorer.bundle.manifest.drift_reference
    assert (reference.attributions, reference.measurement_rate) == ({}, {})
    assert 36 < mean_of(reference.values["temperature"]) < 39
    events = [admission(), *vitals(time=at(50), temperature=39.5)]
    with Service(folder, "--clock", "events", "--model", folder / "paper") as service:
        (score,) = service.post(events)["scores"]
        explained = service.get("p1", "explanation")
        assert service.get("p1", "history", official=False)["scores"] == [score]
    assert (score["attributions"], explained["method"]) == (None, "kernel_shap_on_request")
    total = explained["base_logit"] + sum(explained["attributions"].values())
    assert total == pytest.approx(math.log(score["risk"] / (1 - score["risk"])), abs=1e-4)
    assert scorer.explain(events).attributions == pytest.approx(explained["attributions"], abs=1e-5)

    (folder / "events.ndjson").write_text("\n".join(map(json.dumps, events)))
    report_of(
        "score", folder / "events.ndjson", "--model", folder / "paper", "--out", folder / "s.csv"
    )
    row = list(csv.DictReader((folder / "s.csv").read_text().splitlines()))[-1]
    assert (float(row["risk"]), row["temperature"]) == (pytest.approx(score["risk"], abs=1e-6), "")


def test_evaluate_and_recalibrate_the_stand_in_against_cultures(ward, scorer, tmp_path):
    evaluation = report_of("evaluate", ward, "--out", tmp_path / "report")
    assert "new bloodstream infection" in evaluation["outcome"]
    assert "The bundle itself predicts" in (tmp_path / "report" / "report.html").read_text()

    source = without(ward, "fio2", tmp_path / "source")
    report = report_of("recalibrate", source, "--out", tmp_path / "bundle")
    before = report["comparators"]["Before recalibration"]
    after = report["test"]
    assert before["auroc"] == after["auroc"]
    assert before["calibration_slope"] != after["calibration_slope"]
    new = bsiwatch.load(tmp_path / "bundle").bundle
    assert (new.graph, new.manifest.stand_in) == (scorer.bundle.graph, True)
    assert new.manifest.outcome == evaluation["outcome"]
    assert new.manifest.population.after_icu_hours == 48
    assert new.manifest.unavailable == ["fio2"]
    score = bsiwatch.load(new.folder).score([admission(), *vitals(time=at(50))])
    assert score.attributions["fio2"] == 0
    assert new.manifest.thresholds != scorer.bundle.manifest.thresholds
    assert read_checkpoint(new.folder).facts.calibration == new.manifest.calibration
    assert new.manifest.drift_reference.scores.patients < 900
    mean_risk = mean_of(new.manifest.drift_reference.scores)
    assert mean_risk == pytest.approx(new.manifest.base_rate, rel=0.5)


def test_bacteremia_labs_sees_only_the_latest_values(catalogue):
    scorer = bsiwatch.load("bacteremia-labs")
    assert "Vienna General Hospital" in (scorer.bundle.folder / "card.md").read_text()
    assert not scorer.metadata.stand_in
    windows = probe_windows(scorer.builder, catalogue)
    expected = Graph(scorer.bundle.graph).run(windows)[0]
    windows.values[:, :, :-1] = np.nan
    windows.ages[:] += 3
    np.testing.assert_array_equal(Graph(scorer.bundle.graph).run(windows)[0], expected)

    def risk(lymphocytes):
        shares = {"neutrophils": 94 - lymphocytes, "lymphocytes": lymphocytes, "monocytes": 5}
        labs = [observation(variable=name, value=value, unit="%") for name, value in shares.items()]
        return scorer.score(
            [admission(), *labs, *(observation(variable=name) for name in ("wbc", "glucose"))]
        ).risk

    assert risk(2) > 2 * risk(25)


def test_viennas_table_reads_as_published(shared_data):
    table = shared_data / "vienna-bacteremia" / "Bacteremia_public_S2.csv"
    options = ("--label", "BloodCulture", "--site-map", "docs/site-maps/vienna.toml")
    summary = report_of("cohort", table, *options, "--min-age", 0)
    assert (summary["included"], summary["positive"]) == (14_691, 1180)
