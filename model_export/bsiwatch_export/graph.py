"""Tracing a torch module to ONNX, and checking that the two agree."""

import logging
import warnings

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from bsiwatch.errors import BsiwatchError
from bsiwatch.scoring.runtime import INPUTS, OUTPUTS, Graph
from bsiwatch.windows.builder import Windows

TOLERANCE = 1e-4
BATCH_SIZES = (1, 2, 7, 64, 300)


class ExportError(BsiwatchError):
    """An error for a model that cannot be made into a bundle that is safe to serve."""


def trace(module: torch.nn.Module, example: Windows) -> bytes:
    """Export a module as a serialised ONNX graph that takes any batch size.

    `module(values, ages)` must return a tuple: the logits, then any attributions.
    """
    inputs = tuple(torch.from_numpy(array[:3]) for array in example)
    batch_axis = {0: torch.export.Dim("batch")}
    # The exporter reports on torchvision, which is not used here, and on its own internals.
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            inputs,
            input_names=INPUTS,
            output_names=OUTPUTS[: len(module(*inputs))],
            dynamic_shapes=(batch_axis, batch_axis),
            verbose=False,
        )
    assert program is not None
    # Each node carries a stack trace, with the paths of the machine that exported it.
    ClearMetadataAndDocStringPass()(program.model)
    return bytes(program.model_proto.SerializeToString())


def verify(
    graph: bytes, module: torch.nn.Module, base_logit: float | None, probes: Windows
) -> float:
    """Return the graph's largest difference from the module, over several batch sizes.

    It raises `ExportError` if any difference is over `TOLERANCE`, or is NaN.
    """
    runtime = Graph(graph)
    random = np.random.default_rng(0)
    largest = 0.0
    for size in BATCH_SIZES:
        # Every batch ends with the last probe, which is the empty window.
        rows = np.append(random.integers(len(probes.values), size=size - 1), -1)
        windows = Windows(probes.values[rows], probes.ages[rows])
        with torch.no_grad():
            expected = [output.numpy() for output in module(*map(torch.from_numpy, windows))]
        logits, attributions = runtime.run(windows)
        differences = {"ONNX Runtime's logit differs from torch's": logits - expected[0]}
        if base_logit is not None:
            differences["ONNX Runtime's attributions differ from torch's"] = (
                attributions - expected[1]
            )
            total = base_logit + attributions.sum(axis=1)
            differences["the attributions' sum differs from the logit"] = total - logits
        for description, difference in differences.items():
            worst = float(np.abs(difference).max())
            if np.isnan(worst) or worst > TOLERANCE:
                raise ExportError(
                    f"{description} by {worst:.2g} at batch size {size}, over the limit of "
                    f"{TOLERANCE:g}; nothing was written"
                )
            largest = max(largest, worst)
    return largest
