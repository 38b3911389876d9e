"""Showing a graph to the shap package, with each variable's whole trace as one feature."""

import copy

import numpy as np
import torch

from bsiwatch.windows.builder import Windows


def with_background(network, windows, rows):
    network = copy.deepcopy(network)
    network.set_background([tuple(torch.from_numpy(each[rows]) for each in windows)])
    return network


class Coalitions:
    """A point says, for each variable, which of `windows` it is taken from."""

    def __init__(self, graph, windows):
        self.graph, self.windows = graph, windows
        self.variables = np.arange(windows.values.shape[1])

    def points(self, rows):
        return np.repeat(np.asarray(rows, float)[:, None], len(self.variables), axis=1)

    def __call__(self, points):
        logits = []
        for start in range(0, len(points), 64):
            rows = points[start : start + 64].astype(int)
            mixed = Windows(*(each[rows, self.variables] for each in self.windows))
            logits.append(self.graph.run(mixed)[0])
        return np.concatenate(logits, dtype=float)
