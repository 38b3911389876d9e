import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from bsiwatch.evaluation.bootstrap import patient_intervals
from bsiwatch.evaluation.metrics import MatchedRanking, Ranking, calibration_line, sigmoid
from bsiwatch.evaluation.performance import Outcomes, figures, subgroups

RANDOM = np.random.default_rng(1)
LOGITS = RANDOM.normal(-4, 1.5, 6000).round(1)
LABELS = RANDOM.random(6000) < sigmoid(0.8 * LOGITS - 0.3)
WEIGHTS = RANDOM.integers(0, 4, 6000).astype(float)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_metrics_equal_scikit_learns(weights):
    ranking = Ranking(LABELS, LOGITS)
    given = {"sample_weight": weights}
    assert ranking.auroc(weights) == pytest.approx(roc_auc_score(LABELS, LOGITS, **given))
    assert ranking.auprc(weights) == pytest.approx(average_precision_score(LABELS, LOGITS, **given))
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(LOGITS[:, None], LABELS, **given)
    expected = (fitted.coef_[0, 0], fitted.intercept_[0])
    assert calibration_line(LABELS, LOGITS, weights) == pytest.approx(expected, abs=1e-4)


def test_a_withheld_score_ranks_lowest():
    assert Ranking(np.array([True, False, True]), np.array([np.nan, 0.0, 0.1])).auroc() == 0.5


def test_matching_compares_only_within_a_stratum():
    labels = np.array([1, 0, 1, 1, 0, 1], bool)
    scores = np.array([1, 2, 9, 8, 7, 0.0])
    strata = np.array([1, 1, 2, 2, 2, 3])
    assert MatchedRanking(labels, scores, strata).auroc() == pytest.approx(2 / 3)


def test_repeating_each_patients_hours_does_not_narrow_an_interval():
    once = patient_intervals({"auroc": Ranking(LABELS, LOGITS).auroc}, np.arange(6000), 50)["auroc"]
    repeated = Ranking(LABELS.repeat(5), LOGITS.repeat(5))
    again = patient_intervals({"auroc": repeated.auroc}, np.arange(6000).repeat(5), 50)["auroc"]
    assert again == pytest.approx(once)
    assert once[0] < repeated.auroc() < once[1]


def truth_of(labels, patients, hours=None, event_hour=None):
    hours = np.zeros(len(labels), int) if hours is None else hours
    return Outcomes(
        labels, patients, hours, hours, hours + 0.0 if event_hour is None else event_hour
    )


def test_the_reported_figures_equal_scikit_learns():
    risk = sigmoid(LOGITS)
    result = figures(truth_of(LABELS, np.arange(6000)), risk, 0.1)
    flagged = risk >= 0.1
    expected = {
        "brier": metrics.brier_score_loss(LABELS, risk),
        "precision": metrics.precision_score(LABELS, flagged),
        "recall": metrics.recall_score(LABELS, flagged),
        "accuracy": metrics.accuracy_score(LABELS, flagged),
        "f1": metrics.f1_score(LABELS, flagged),
        "calibration_slope": calibration_line(LABELS, LOGITS).slope,
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert (
        list(result["confusion"].values())
        == metrics.confusion_matrix(LABELS, flagged).ravel().tolist()
    )


def test_a_small_cell_is_hidden_and_cannot_be_subtracted_out():
    few = np.arange(6000) < np.flatnonzero(LABELS)[9]
    result = subgroups(
        truth_of(LABELS, np.arange(6000)), sigmoid(LOGITS), {"few": few, "rest": ~few}
    )
    assert result["few"]["auroc"] is None
    assert result["rest"]["auroc"] > 0.7
    assert result["rest"]["positive_patients"] is result["rest"]["windows"] is None
