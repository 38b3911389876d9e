"""Attributions for a graph that has none of its own, estimated by the shap package."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsiwatch.errors import BsiwatchError
from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.manifest import Preparation
from bsiwatch.scoring.runtime import Graph
from bsiwatch.windows.builder import UNKNOWN_AGE, WINDOW_HOURS, Floats, Windows

_BACKGROUND_ROWS = 8


class Coalitions:
    """A graph as shap sees it. A point says which of `windows` each variable's trace is from."""

    def __init__(self, graph: Graph, windows: Windows) -> None:
        self._graph = graph
        self._windows = windows
        self._variables = np.arange(windows.values.shape[1])

    def points(self, rows: object) -> NDArray[np.float64]:
        return np.repeat(np.asarray(rows, np.float64)[:, None], len(self._variables), axis=1)

    def __call__(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        logits = []
        for start in range(0, len(points), 64):
            rows = points[start : start + 64].astype(np.int64)
            mixed = Windows(*(array[rows, self._variables] for array in self._windows))
            logits.append(self._graph.run(mixed)[0])
        return np.concatenate(logits, dtype=np.float64)


def synthetic_background(preparation: Preparation) -> Floats:
    """Flat traces at evenly spread normal quantiles of each variable. No patient is in them."""
    mean, deviation = (np.array(preparation.constants[name]) for name in ("mean", "deviation"))
    levels = [NormalDist().inv_cdf((i + 0.5) / _BACKGROUND_ROWS) for i in range(_BACKGROUND_ROWS)]
    grid = np.random.default_rng(0).permuted(np.tile(levels, (len(mean), 1)), axis=1).T
    values = mean + deviation * grid
    values[:, -1] = values[:, -1] > 0.5  # The last variable is sex, which must be 0 or 1.
    return np.repeat(values[:, :, None], WINDOW_HOURS, axis=2).astype(np.float32)


def needs_estimate(score: Mapping[str, Any]) -> bool:
    return score["status"] == "scored" and score["attributions"] is None


def estimate_fields(bundle: Bundle, window: Windows) -> dict[str, Any]:
    """The `base_logit` and `attributions` of one window's score."""
    base_logit, (row,) = estimate_attributions(bundle, window)
    variables = bundle.manifest.window_builder().variables
    return {
        "base_logit": base_logit,
        "attributions": dict(zip(variables, row.tolist(), strict=True)),
    }


def estimate_attributions(
    bundle: Bundle, windows: Windows, samples: int = 1000
) -> tuple[float, NDArray[np.float64]]:
    """The calibrated base logit, and attributions (window, variable) that add up to each logit."""
    try:
        import shap
    except ModuleNotFoundError:
        raise BsiwatchError("estimating attributions needs bsiwatch's [explain] extra") from None

    background = synthetic_background(bundle.manifest.preparation)
    calibration = bundle.manifest.calibration
    # With no value in the background either, an unknown variable gets no attribution.
    background[:, (windows.ages[:, :, -1] == UNKNOWN_AGE).all(axis=0)] = np.nan
    values = np.concatenate([background, windows.values])
    coalitions = Coalitions(
        Graph(bundle.graph), Windows(values, np.concatenate([background * 0, windows.ages]))
    )
    points = coalitions.points(range(len(values)))
    explainer = shap.KernelExplainer(coalitions, points[: len(background)])
    # shap draws from NumPy's global generator. The same window must get the same estimate.
    state = np.random.get_state()
    np.random.seed(0)
    try:
        shap_values = explainer.shap_values(
            points[len(background) :], nsamples=samples, l1_reg=False, silent=True
        )
    finally:
        np.random.set_state(state)
    return calibration.slope * float(
        explainer.expected_value
    ) + calibration.intercept, calibration.slope * shap_values
