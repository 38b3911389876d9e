import json

import numpy as np
import pytest
from scipy import stats

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.errors import BsiwatchError
from bsiwatch.evaluation.metrics import Ranking
from bsiwatch.simulation.tables import write_tables
from bsiwatch_cli.sources import CohortFlags, reading_of
from bsiwatch_training.comparison.cohort import series
from bsiwatch_training.comparison.cohort.dataset import sample_rows
from bsiwatch_training.comparison.cohort.findings import cohort_report, positives_needed
from bsiwatch_training.comparison.cohort.flat import MODELS, Tuner
from bsiwatch_training.comparison.cohort.table import PlainTable
from bsiwatch_training.comparison.cohort.validation import CrossValidation, FoldKey, ValidationPlan
from bsiwatch_training.comparison.documents import write_cohort
from bsiwatch_training.comparison.intervals import PairedComparison, mean_interval
from bsiwatch_training.fitting import network, paper, teachers
from tests.support.processes import run


def write(path, **columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def compare(dataset, out, **options):
    validation = CrossValidation(dataset, ValidationPlan(**options))
    return cohort_report(validation, validation.run(out, 1))


def aurocs(report):
    return {row["model"]: row["auroc"] for row in report["sizes"][-1]["models"]}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_ring_has_a_clear_winner_and_a_learning_curve(tmp_path, random):
    a, b = random.standard_normal((2, 300))
    file = write(tmp_path / "t.csv", a=a, b=b, Sick=np.where(a * a + b * b > 2.5, "yes", "no"))
    out = tmp_path / "out"
    done = run(
        *("compare", file, "--label", "sick", "--models", "lda,svm,logistic"),
        *("--out", out, "--jobs", 1, "--json"),
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report == json.loads((out / "report.json").read_text())
    assert (report["winner"], len(report["sizes"])) == ("svm", 3)
    assert report["sizes"][-1]["differences"][0]["auroc_low"] > 0.2
    assert "AUROC against Positive patients" in (out / "report.html").read_text()


def test_selecting_among_many_noisy_features_finds_nothing(tmp_path, random):
    noise = {f"g{index}": random.standard_normal(80).round(2) for index in range(600)}
    table = PlainTable(write(tmp_path / "t.csv", y=np.arange(80) % 2, **noise), "y", SiteMap())
    report = compare(table, tmp_path / "out", models=["knn", "svm"], positives=[32], repeats=1)
    assert max(aurocs(report).values()) < 0.65
    assert report["verdict"].startswith("no clear winner")


def test_a_patients_rows_are_never_split(tmp_path, random):
    beds = np.repeat(random.permutation(100), 4)
    features = {f"x{index}": random.standard_normal(100)[beds] for index in range(5)}
    file = write(tmp_path / "t.csv", Bed=beds, y=beds % 2, **features)
    options = {"models": ["knn"], "positives": [40], "repeats": 1}
    by_patient = compare(PlainTable(file, "y", SiteMap(), "bed"), tmp_path / "a", **options)
    by_row = compare(PlainTable(file, "y", SiteMap(), None, ["bed"]), tmp_path / "b", **options)
    assert aurocs(by_patient)["knn"] < 0.65 < aurocs(by_row)["knn"]
    assert any("--patient" in note for note in by_row["notes"])


def test_every_model_learns_and_ignores_the_other_tested_rows(tmp_path, random):
    labels = np.arange(120) % 2
    signal = np.where(random.random(120) < 0.1, np.nan, random.standard_normal(120) + 3 * labels)
    file = write(tmp_path / "t.csv", y=labels, x=signal, z=random.standard_normal(120))
    fold = PlainTable(file, "y", SiteMap()).fold(np.arange(80), np.arange(80, 120), 0)
    train = fold.train_examples()
    test = fold.test_examples()
    scores = {name: Tuner(train, test, 0).scores(name)[0] for name in MODELS}
    assert min(Ranking(test.labels, scores[name]).auroc() for name in MODELS) > 0.85
    alone = Tuner(train, test[np.arange(3)], 0).scores("logistic")[0]
    assert alone == pytest.approx(scores["logistic"][:3], abs=1e-5)


def test_a_table_as_people_save_it(tmp_path):
    lines = ["Lab export", "", ";Patient ID;N;Group;CRP;Ward;Note;Same"]
    for row in range(30):
        crp = {0: "<0,5", 1: "NA", 2: "haemolysed"}.get(row, f"{row % 7},5")
        group = "Case" if row < 8 else "control"
        lines.append(f"{row};p{row // 2};{row};{group};{crp};{'ABC'[row % 3]};t{row};1")
    file = tmp_path / "t.csv"
    file.write_text("\r\n".join([*lines, ";;;;;;;", "30;p99;30;;1;A;x;1"]), "utf-8-sig")
    table = PlainTable(file, "group", SiteMap())
    rows = table.fold(np.arange(15), np.arange(0), 0).train_examples()
    np.testing.assert_array_equal(rows.features[:4, 0], [0.5, np.nan, np.nan, 3.5])
    assert rows.features[:3, 1:].tolist() == np.eye(3).tolist()
    assert (len(table.positive), table.positive.sum()) == (15, 4)
    assert "'case'" in table.outcome
    notes = " ".join(table.notes)
    for part in ("1 rows with no group", "1 cells of crp", "column n is", "column note", "same is"):
        assert part in notes


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"y": [0, 1, 2] * 20}, {}, "must have two values"),
        ({"y": [0] * 55 + [1] * 5}, {}, "too few positives: the cohort has 5"),
        ({"y": [""] * 60}, {}, "is empty"),
        ({"y": [1] * 60}, {}, "too few negatives"),
        ({"outcome": [0, 1] * 30}, {}, "no header row with columns such as y"),
        ({"y": [0, 1] * 30, "patient": ["a", ""] * 30}, {}, "30 rows have no value in patient"),
        ({"y": [0, 1] * 30}, {"positives": [150]}, "takes 10 to 24"),
        ({"y": [0, 1] * 30}, {"models": ["default"]}, "need --catalogue"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, random, columns, options, cause):
    file = write(tmp_path / "t.csv", x=random.random(60), **columns)
    with pytest.raises(BsiwatchError, match=cause):
        compare(PlainTable(file, "y", SiteMap()), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_smaller_sizes_are_as_prevalent_and_tested_on_the_same_patients(tmp_path, random):
    file = write(tmp_path / "t.csv", y=(np.arange(500) < 100).astype(int), x=random.random(500))
    validation = CrossValidation(PlainTable(file, "y", SiteMap()), ValidationPlan())
    few, few_test = validation.patients(FoldKey(20, 1, 2))
    many, many_test = validation.patients(FoldKey(80, 1, 2))
    assert (len(few), (few < 100).sum(), len(many)) == (100, 20, 400)
    assert set(few) < set(many)
    assert set(few_test) == set(many_test) == set(range(500)) - set(many)
    assert set(few_test) != set(validation.patients(FoldKey(20, 0, 2))[1])


def test_intervals_allow_for_folds_that_overlap(random):
    gaps = 0.01 + 0.02 * stats.zscore(random.standard_normal(500), ddof=1)
    assert mean_interval(gaps).low > 0
    assert mean_interval(gaps, 1 / 4).standard_error == pytest.approx(
        0.02 * (1 / 500 + 1 / 4) ** 0.5
    )
    scores = {"a": gaps * 0, "b": gaps, "c": gaps * 0 - 1}
    assert PairedComparison.of(scores).winner() == "b"
    assert PairedComparison.of(scores, 1 / 4).leaders() == ["b", "a"]
    assert PairedComparison.of({"a": gaps, "b": gaps}).winner() is None


def test_sampled_rows_stand_for_all(random):
    labels = np.arange(10_000) < 200
    rows, weights = sample_rows(labels, 900, random)
    assert (len(rows), labels[rows].sum()) == (900, 200)
    assert weights.sum() == pytest.approx(10_000)
    assert (sample_rows(labels, 10_000, random)[1] == 1).sum() == 10_000


def test_the_positives_needed_give_the_promised_interval(random):
    cases = positives_needed(0.8, 10, 0.05)
    labels = np.arange(11 * cases) < cases
    separation = 2**0.5 * stats.norm.ppf(0.8)
    draws = (random.standard_normal(len(labels)) + separation * labels for _ in range(300))
    assert 0.04 < 1.96 * np.std([Ranking(labels, scores).auroc() for scores in draws]) < 0.052


def test_both_transformers_are_fitted_without_the_tested_patients(tmp_path, monkeypatch):
    write_tables(tmp_path / "site", 500, "site")
    flags = CohortFlags(None, None, None, None, False, 66)
    dataset = series.SeriesDataset(*flags.open(tmp_path / "site", reading_of(None, None)))
    monkeypatch.setattr(paper, "_MAX_STEPS", 3)
    monkeypatch.setattr(paper, "TRIALS", 2)
    monkeypatch.setattr(teachers, "FOLDS", 2)
    schedule = network.Schedule
    monkeypatch.setattr(
        network, "Schedule", lambda steps, *args, **kwargs: schedule(25, *args, **kwargs)
    )
    validation = CrossValidation(dataset, ValidationPlan(["default", "paper", "lda"], [20], 5, 1))
    key = FoldKey(20, 0, 0)
    fold = dataset.fold(*validation.patients(key), 0)
    train = {outcomes.span.chart.patient for outcomes in fold.train.hours}
    test = {outcomes.span.chart.patient for outcomes in fold.test.hours}
    assert test
    assert not train & test

    results = {}
    for task in validation._tasks({key: validation.models}):
        results |= task()
    assert len({tuple(result["tested"]) for result in results.values()}) == 1
    assert results[key.name("default")]["auroc"] > 0.5
    for other in validation.fold_keys(20):
        results |= {other.name(model): results[key.name(model)] for model in validation.models}
    report = write_cohort(cohort_report(validation, results), tmp_path)
    assert "lda" not in report["sizes"][0]["servable_verdict"]
    assert "Hour-matched AUROC" in (tmp_path / "report.html").read_text()
