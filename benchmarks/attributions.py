"""Exact attributions beside the shap package's, on the shipped weights and simulated windows."""

import statistics
import time

import numpy as np
import shap

import bsiwatch
from bsiwatch.scoring.estimates import Coalitions
from bsiwatch.scoring.runtime import Graph
from bsiwatch.windows.builder import Windows
from bsiwatch_export.graph import trace
from bsiwatch_export.probes import probe_windows
from bsiwatch_training.checkpoint import read_checkpoint
from tests.support.explaining import with_background


def main() -> None:
    scorer = bsiwatch.load()
    random = np.random.default_rng(0)
    network = read_checkpoint(scorer.bundle.folder).network
    probes = probe_windows(scorer.builder, scorer.catalogue)
    # shap warns above 100 background rows, and is the faster the fewer there are.
    for size in (10, 100):
        background, rows = np.split(random.choice(len(probes.values), size + 3, False), [size])
        graph = Graph(trace(with_background(network, probes, background), probes))
        game = Coalitions(graph, probes)
        kernel = shap.KernelExplainer(game, game.points(background))
        masker = shap.maskers.Independent(game.points(background))
        permutation = shap.PermutationExplainer(game, masker, seed=0)
        ours = []
        theirs = []
        gaps = []
        for row in rows:
            window = Windows(probes.values[[row]], probes.ages[[row]])
            started = time.perf_counter()
            for _ in range(1000):
                exact = graph.run(window)[1]
            ours.append((time.perf_counter() - started) / 1000)
            started = time.perf_counter()
            kernel.shap_values(game.points([row]), silent=True)
            theirs.append(time.perf_counter() - started)
            gaps.append(np.abs(exact - permutation(game.points([row]), silent=True).values).max())
        one = statistics.median(ours)
        other = statistics.median(theirs)
        print(
            f"Background of {size}: score and attributions {one * 1000:.3f} ms, KernelExplainer "
            f"{other * 1000:,.0f} ms, ratio {other / one:,.0f}; "
            f"largest difference from PermutationExplainer {max(gaps):.1e}"
        )


if __name__ == "__main__":
    main()
