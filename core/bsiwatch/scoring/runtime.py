"""The only module that imports ONNX Runtime."""

import os
from typing import Any

import numpy as np

from bsiwatch.windows.builder import Floats, Windows

# Official builds send usage telemetry unless this is set before they load (their Privacy.md).
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

INPUTS = ["values", "ages"]
OUTPUTS = ["logit", "attributions"]


class Graph:
    """A model's ONNX Runtime session.

    It runs on the calling thread alone. Several threads may call it at once.
    """

    def __init__(self, serialized: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # A memory plan is kept for each batch size seen, which would grow a busy worker.
        options.enable_mem_pattern = False
        self.session: Any = onnxruntime.InferenceSession(
            serialized, options, providers=["CPUExecutionProvider"]
        )
        self._outputs = [output.name for output in self.session.get_outputs()]

    def run(self, windows: Windows) -> tuple[Floats, Floats]:
        """Uncalibrated logits (window), and attributions (window, variable).

        A graph that has no attributions gives them no columns.
        """
        logits, *rest = self.session.run(self._outputs, dict(zip(INPUTS, windows, strict=True)))
        return logits, rest[0] if rest else np.empty((len(logits), 0), np.float32)
