import copy

import numpy as np
import pytest
import shap
import torch

import bsiwatch
from bsiwatch.scoring.estimates import Coalitions
from bsiwatch.scoring.runtime import Graph
from bsiwatch.windows.builder import UNKNOWN_AGE, Windows
from bsiwatch_export.graph import ExportError, trace, verify
from bsiwatch_export.probes import probe_windows
from bsiwatch_training.checkpoint import read_checkpoint
from bsiwatch_training.errors import TrainingError
from tests.support.bundles import RELEASED_BUNDLE
from tests.support.events import admission, at, vitals
from tests.support.explaining import with_background
from tests.support.processes import run


@pytest.fixture(scope="module")
def checkpoint(scorer):
    return read_checkpoint(scorer.bundle.folder)


@pytest.fixture(scope="module")
def probes(scorer, catalogue):
    return probe_windows(scorer.builder, catalogue)


def test_the_shipped_graph_matches_its_weights(scorer, checkpoint, probes):
    base = scorer.bundle.manifest.graph_base_logit
    assert verify(scorer.bundle.graph, checkpoint.network, base, probes) < 1e-4
    assert b"site-packages" not in scorer.bundle.graph


@pytest.mark.parametrize("unknown", [[], [7, 8, 15, 24]])
def test_attributions_equal_the_shap_packages(checkpoint, probes, unknown):
    random = np.random.default_rng(0)
    # The even-numbered probes have no unknown variable.
    probes = Windows(probes.values[::2].copy(), probes.ages[::2].copy())
    background = random.choice(len(probes.values), 16, replace=False)
    network = with_background(checkpoint.network, probes, background)
    graph = Graph(trace(network, probes))
    probes.values[:, unknown] = np.nan
    probes.ages[:, unknown] = UNKNOWN_AGE
    game = Coalitions(graph, probes)
    rows = random.choice(len(probes.values), 4)
    masker = shap.maskers.Independent(game.points(background))
    # Each permutation runs forwards and backwards, which is exact for pairwise interactions.
    explained = shap.PermutationExplainer(game, masker, seed=0)(game.points(rows), silent=True)
    attributions = graph.run(Windows(probes.values[rows], probes.ages[rows]))[1]
    assert np.abs(attributions).max() > 0.1
    np.testing.assert_allclose(attributions, explained.values, atol=1e-4, rtol=0)
    np.testing.assert_allclose(explained.base_values, network.base_logit, atol=1e-4, rtol=0)


def test_a_graph_that_differs_from_its_module_is_refused(scorer, checkpoint, probes):
    network = copy.deepcopy(checkpoint.network)
    with torch.no_grad():
        network.constant += 2e-4
    with pytest.raises(ExportError, match="logit differs"):
        verify(scorer.bundle.graph, network, network.base_logit, probes)


def test_nothing_is_written_for_a_broken_network(checkpoint, catalogue, tmp_path):
    broken = copy.deepcopy(checkpoint)
    broken.network.scale[0] = np.nan
    with pytest.raises(ExportError, match="nothing was written"):
        broken.publish(tmp_path / "bundle", catalogue)
    assert not list(tmp_path.iterdir())


def test_export_rebuilds_a_bundle_and_never_overwrites(scorer, tmp_path):
    command = ("export", scorer.bundle.folder / "weights.npz", "--out", tmp_path / "bundle")
    done = run(*command)
    assert (done.returncode, done.stderr) == (0, "")
    events = [admission(), *vitals()]
    rebuilt = bsiwatch.load(tmp_path / "bundle").score(events)
    assert rebuilt.risk == pytest.approx(scorer.score(events).risk, abs=1e-6)
    facts = bsiwatch.load(tmp_path / "bundle").bundle.manifest
    shipped = scorer.bundle.manifest
    assert facts.drift_reference is not None
    assert facts.drift_reference == shipped.drift_reference
    assert facts.thresholds == shipped.thresholds
    assert "no evaluation is recorded" in (tmp_path / "bundle" / "card.md").read_text()
    assert "already exists" in run(*command).stderr


def test_a_released_checkpoint_exports_with_the_same_risks(catalogue, tmp_path):
    read_checkpoint(RELEASED_BUNDLE).publish(tmp_path / "bundle", catalogue)
    (tmp_path / "site.toml").write_text('unavailable = ["ph"]')
    events = [admission(), *vitals(time=at(50))]
    expected = bsiwatch.load(RELEASED_BUNDLE).score(events).risk
    exported = bsiwatch.load(tmp_path / "bundle")
    assert exported.score(events).risk == pytest.approx(expected, abs=1e-6)
    without_ph = bsiwatch.load(tmp_path / "bundle", tmp_path / "site.toml")
    assert without_ph.score(events).attributions["ph"] == 0
    assert "It fails" in (tmp_path / "bundle" / "card.md").read_text()


def test_a_pickle_is_not_a_checkpoint(tmp_path):
    torch.save({"weights": torch.zeros(1)}, tmp_path / "model.pt")
    with pytest.raises(TrainingError, match="not a bsiwatch checkpoint"):
        read_checkpoint(tmp_path / "model.pt")
