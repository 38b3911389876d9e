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
    """A model cannot be made into a bundle that is safe to serve."""


def trace(module: torch.nn.Module, example: Windows) -> bytes:
    """`module(values, ages)` returns a tuple: the logits, then any attributions."""
    inputs = tuple(torch.from_numpy(each[:3]) for each in example)
    batch = {0: torch.export.Dim("batch")}
    # The exporter reports on torchvision, which is not used here, and on its own internals.
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            inputs,
            input_names=INPUTS,
            output_names=OUTPUTS[: len(module(*inputs))],
            dynamic_shapes=(batch, batch),
            verbose=False,
        )
    assert program is not None
    # Each node carries a stack trace, with the paths of the machine that exported it.
    ClearMetadataAndDocStringPass()(program.model)
    return bytes(program.model_proto.SerializeToString())


def verify(
    graph: bytes, module: torch.nn.Module, base_logit: float | None, probes: Windows
) -> float:
    """The largest difference from torch, at several batch sizes. Raises past `TOLERANCE`."""
    runtime = Graph(graph)
    random = np.random.default_rng(0)
    largest = 0.0
    for size in BATCH_SIZES:
        rows = np.append(random.integers(len(probes.values), size=size - 1), -1)
        windows = Windows(probes.values[rows], probes.ages[rows])
        with torch.no_grad():
            expected = [each.numpy() for each in module(*map(torch.from_numpy, windows))]
        logits, attributions = runtime.run(windows)
        gaps = {"ONNX Runtime's logit differs from torch's": logits - expected[0]}
        if base_logit is not None:
            gaps["ONNX Runtime's attributions differ from torch's"] = attributions - expected[1]
            total = base_logit + attributions.sum(axis=1)
            gaps["the attributions' sum differs from the logit"] = total - logits
        for what, gap in gaps.items():
            if not (worst := float(np.abs(gap).max())) <= TOLERANCE:  # NaN fails too
                raise ExportError(
                    f"{what} by {worst:.2g} at batch size {size}, over the limit of "
                    f"{TOLERANCE:g}; nothing was written"
                )
            largest = max(largest, worst)
    return largest
