import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bsiwatch_training.comparison.documents import write_study
from bsiwatch_training.comparison.ledger import LEDGER, open_ledger
from bsiwatch_training.comparison.simulated.design import read_design
from bsiwatch_training.comparison.simulated.estimators import ErrorEstimates, plus_632
from bsiwatch_training.comparison.simulated.generator import (
    Setting,
    SimulatedPopulation,
    correlations,
    hub_toeplitz,
)
from bsiwatch_training.comparison.simulated.methods import METHODS, Subjects
from bsiwatch_training.comparison.simulated.replication import Replication
from bsiwatch_training.comparison.simulated.study import run_study
from bsiwatch_training.errors import TrainingError
from tests.support.processes import run
from tests.support.searching import grid_search

STUDIES = Path(__file__).parents[2] / "docs" / "studies"
SMALL = "subjects = [10, 20]\nfeatures = [3, 12]\ntrees = 10\nbootstraps = 3\n"


def design_of(folder, text):
    (folder / "study.toml").write_text(text)
    return read_design(folder / "study.toml")


def subjects_of(setting, number=0):
    return Replication(setting, number).draw(0)[1]


def test_correlations_fall_in_a_line_within_blocks():
    assert hub_toeplitz(5, 0.8, 0.2)[0] == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])
    random = np.random.default_rng(0)
    for features in range(1, 40):
        for level in ("random", 0.8):
            assert np.linalg.eigvalsh(correlations(features, level, random))[0] > 0
    assert (correlations(9, 0.0, random) == np.eye(9)).all()


def test_normal_subjects_have_the_stated_moments_and_bayes_error():
    random = np.random.default_rng(1)
    population = SimulatedPopulation.draw(Setting(10, 4, 3.0, 4.0, 4, 2.0), random)
    features, labels = population.sample(100_000, random)
    covariance = (9 + 16 / 4) * population.cholesky @ population.cholesky.T
    assert np.abs(population.shift).min() >= 1
    assert features[~labels].mean(axis=0) == pytest.approx(0, abs=0.06)
    assert features[labels].mean(axis=0) == pytest.approx(population.shift, abs=0.06)
    assert np.cov(features[labels].T) == pytest.approx(covariance, abs=0.3)
    direction = np.linalg.solve(covariance, population.shift)
    predicted = (features - population.shift / 2) @ direction > 0
    assert (predicted != labels).mean() == pytest.approx(population.bayes_error(), abs=0.005)


def test_effects_are_a_truncated_normal():
    shift = SimulatedPopulation.draw(
        Setting(10, 900, fold_change=3.0), np.random.default_rng(0)
    ).shift
    assert stats.kstest(np.abs(shift), stats.truncnorm(np.log2(3), np.inf).cdf).pvalue > 0.01


def test_counts_are_poisson_and_correlated():
    random = np.random.default_rng(2)
    population = SimulatedPopulation.draw(
        Setting(10, 3, correlation=0.8, distribution="poisson"), random
    )
    counts, labels = population.sample(60_000, random)
    shares = np.bincount(counts[~labels, 0].astype(int))[:8] / 30_000
    assert shares == pytest.approx(stats.poisson.pmf(range(8), 4), abs=0.01)
    assert counts[labels].var(axis=0) == pytest.approx(counts[labels].mean(axis=0), rel=0.05)
    assert (np.sign(counts[labels].mean(axis=0) - 4) == np.sign(population.shift)).all()
    assert np.corrcoef(counts[~labels].T)[0, 1] == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("name", ["lda", "svm", "knn"])
@pytest.mark.parametrize(
    "setting", [Setting(10, 30), Setting(14, 11), Setting(14, 12), Setting(24, 4)], ids=str
)
def test_shared_work_gives_grid_search_its_own_answers(name, setting):
    method = METHODS[name](subjects_of(setting), True, 10, 0)
    answers, best = grid_search(method)
    assert (method.loo_predictions == answers).all()
    assert method.best_index() == best


def test_one_forest_votes_as_refitted_forests_do():
    subjects = subjects_of(Setting(12, 6))
    forest = METHODS["forest"](subjects, False, 3000, 0)
    out_of_bag, votes = forest._out_of_bag_votes
    for row in (0, 11):
        refitted = forest.estimator({"max_features": 2}).set_params(n_estimators=150)
        refitted.fit(np.delete(subjects.features, row, 0), np.delete(subjects.labels, row))
        share = 0.5 + votes[0, :, row].sum() / out_of_bag[:, row].sum()
        assert share == pytest.approx(
            refitted.predict_proba(subjects.features[[row]])[0, 1], abs=0.1
        )


@pytest.mark.parametrize("name", ["lda", "svm", "knn", "forest"])
def test_a_subjects_own_label_never_reaches_their_answer(name):
    subjects = subjects_of(Setting(20, 6, fold_change=1.0))

    def answer(labels, row):
        method = METHODS[name](Subjects(subjects.features, labels), True, 15, 0)
        choice = method.nested_choices()[row]
        return choice, method.loo_predictions[choice, row]

    for row in range(0, 20, 3):
        assert answer(subjects.labels, row) == answer(subjects.labels ^ (np.arange(20) == row), row)


def test_632_plus_moves_to_the_bootstrap_as_a_method_overfits():
    assert plus_632(np.zeros(2), np.full(2, 0.5)) == pytest.approx(0.5)
    assert plus_632(np.full(2, 0.2), np.full(2, 0.2)) == pytest.approx(0.2)
    weight = 0.632 / (1 - 0.368 * 0.5)  # an error of 0.3 is half way from 0.1 to chance
    errors = plus_632(np.array([0.0, 0.2]), np.array([0.2, 0.4]))
    assert errors == pytest.approx([0.2 * weight, 0.2 + 0.2 * weight])


def test_every_estimator_finds_chance_where_a_method_only_remembers():
    random = np.random.default_rng(0)
    errors = []
    for _ in range(30):
        subjects = Subjects(random.standard_normal((60, 5)), np.arange(60) >= 30)
        estimates = ErrorEstimates(
            METHODS["forest"](subjects, False, 11, 0), np.zeros(60, int), 5, 0
        )
        names = ("leave-one-out", "10-fold", "bootstrap", "0.632+")
        errors.append([estimates.errors(name).mean() for name in names])
    assert np.mean(errors, axis=0) == pytest.approx(0.5, abs=0.06)


def test_a_row_of_the_packages_table_is_reproduced(tmp_path):
    text = "subjects = 100\nfeatures = 30\ncorrelation = 0\ntuning = 'none'\ntrees = 200\n"
    design = design_of(tmp_path, text + "methods = ['forest', 'svm', 'knn']\nreplications = 25")
    rows = list(run_study(design, tmp_path / "out", 1).rows(design.parts[0]))
    assert [row["error"] for row in rows] == pytest.approx([0.109, 0.075, 0.116], abs=0.03)
    assert all(row["fresh_error"] > row["bayes_error"] for row in rows)
    assert rows[0]["winner"] == "svm"


def test_a_killed_study_resumes_to_the_same_table_for_any_jobs(tmp_path):
    text = SMALL + "name = '=<b>'\nmethods = ['lda', 'forest']\nestimators = ['0.632+']\n"
    uninterrupted = tmp_path / "uninterrupted"
    resumed = tmp_path / "resumed"
    run_study(design_of(tmp_path, text + "replications = 2"), resumed, 1)
    ledger = resumed / LEDGER
    ledger.write_bytes(ledger.read_bytes()[:-30])
    kept = ledger.read_bytes().rpartition(b"\n")[0]
    write_study(run_study(design_of(tmp_path, text + "replications = 3"), resumed, 1), resumed)
    assert ledger.read_bytes().startswith(kept)
    assert len(ledger.read_bytes().splitlines()) == 1 + 4 * 3

    done = run(
        "compare", "--study", tmp_path / "study.toml", "--out", uninterrupted, "--jobs", 2, "--json"
    )
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["results"]) == 8
    table = (uninterrupted / "results.csv").read_text()
    assert table == (resumed / "results.csv").read_text()
    assert next(csv.DictReader(table.splitlines()))["part"] == "'=<b>"
    page = (uninterrupted / "report.html").read_text()
    assert "<b>" not in page
    assert "Error against Features and Subjects" in page


def test_a_folder_is_never_mixed_or_overwritten(tmp_path):
    with (
        open_ledger(tmp_path / "out", {"seed": 0}),
        pytest.raises(TrainingError, match="another comparison is running"),
        open_ledger(tmp_path / "out", {"seed": 0}),
    ):
        pass
    with (
        pytest.raises(TrainingError, match="differs in its seed"),
        open_ledger(tmp_path / "out", {"seed": 1}),
    ):
        pass
    with pytest.raises(Exception, match="not an empty folder"), open_ledger(tmp_path, {}):
        pass


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("features = 5", "subjects"),
        ("subjects = 15\nfeatures = 5", "multiple of 2"),
        (SMALL + "sigma = 1", "sigma: unknown field"),
        (SMALL + "correlation = 0.95", "correlation"),
        (SMALL + "methods = []", "methods"),
        (SMALL + "replications = 900000", "3,600,000 data sets"),
        ("subjects: 20", "not TOML"),
    ],
)
def test_a_faulty_study_names_its_fault(tmp_path, text, cause):
    with pytest.raises(TrainingError, match=cause):
        design_of(tmp_path, text)


def test_the_documented_studies_read():
    designs = {path.stem: read_design(path) for path in STUDIES.glob("*.toml")}
    assert len(designs["example"].parts[0].settings()) == 9
    assert [part.subjects for part in designs["findings"].parts[1:3]] == [[250], [50]]
