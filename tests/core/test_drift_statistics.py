import json
import shutil

import numpy as np
import pytest
from scipy.special import xlogy
from scipy.stats import chi2_contingency, wasserstein_distance
from sklearn.linear_model import LogisticRegression

from bsiwatch.evaluation.drift.histograms import (
    WeightedSample,
    build_histogram,
    compare_with_histogram,
)
from bsiwatch.evaluation.drift.statistics import trend_z
from bsiwatch.scoring import bundle as bundles


def sample(numbers):
    return WeightedSample(numbers, np.ones(len(numbers)), np.arange(len(numbers)))


@pytest.mark.parametrize("recent", [[9, 7], [16, 0], [0, 16], [1, 300]])
def test_with_two_bins_the_evidence_is_the_g_test(recent):
    table = np.array([recent, [80, 220]], float)
    g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert trend_z(table[:1], table[1:], np.array([[0.0, 1.0]])) == pytest.approx(g**0.5, abs=1e-3)


def test_the_evidence_equals_scikit_learns_logistic_likelihood_ratio():
    random = np.random.default_rng(0)
    scores = np.linspace(-2.3, 2.3, 12)
    x = np.tile(scores, 2)[:, None]
    y = np.repeat([1, 0], 12)
    for tilt in (0, 0.3, -1, 3):
        counts = np.concatenate([random.poisson(np.exp(tilt * scores)), random.poisson(20, 12)])
        fitted = LogisticRegression(C=1e12, tol=1e-10).fit(x, y, counts).predict_proba(x)[:, 1]
        full, flat = (
            counts @ (xlogy(y, p) + xlogy(1 - y, 1 - p))
            for p in (fitted, np.average(y, weights=counts))
        )
        z = trend_z(counts[None, :12] * 1.0, counts[None, 12:] * 1.0, scores[None])
        assert z == pytest.approx((2 * (full - flat)) ** 0.5, abs=1e-3)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.4, 1), (0, 1.5), (-0.5, 0.8)])
def test_effect_sizes_from_bins_are_near_those_from_the_numbers(shift, scale):
    random = np.random.default_rng(0)
    reference_values = random.normal(0, 1, 5000)
    recent_values = random.normal(shift, scale, 2000)
    finding = compare_with_histogram(
        sample(recent_values), build_histogram(sample(reference_values)), run_test=True
    )
    assert finding.wasserstein == pytest.approx(
        wasserstein_distance(recent_values, reference_values), abs=0.02
    )
    edges = [-np.inf, *np.quantile(reference_values, np.linspace(0.1, 0.9, 9)), np.inf]
    shares = np.histogram(recent_values, edges)[0] / len(recent_values)
    assert finding.psi == pytest.approx((shares - 0.1) @ np.log(shares / 0.1), rel=0.05, abs=0.002)
    assert finding.state == ("drift" if shift or scale != 1 else "ok")


@pytest.mark.parametrize("name", bundles.shipped_bundles())
def test_shipped_bundles_have_a_reference_from_their_training_patients(name):
    bundle = bundles.open_bundle(name)
    reference = bundle.manifest.drift_reference
    assert 5000 < reference.scores.patients <= bundle.manifest.training.patients
    assert tuple(reference.values) == bundle.manifest.window_builder().variables
    assert all(
        bundle.model in (bundle.folder / file).read_text() for file in ("card.md", "report.html")
    )


def test_a_bundle_from_before_drift_references_still_opens(scorer, tmp_path):
    manifest = shutil.copytree(scorer.bundle.folder, tmp_path / "old") / "manifest.json"
    fields = json.loads(manifest.read_text())
    del fields["drift_reference"]
    manifest.write_text(json.dumps(fields | {"checksum": bundles._checksum(fields)}))
    assert bundles.open_bundle(manifest.parent).manifest.drift_reference is None
