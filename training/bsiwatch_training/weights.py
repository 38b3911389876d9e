"""A checkpoint's file: weights and facts in one NumPy archive, with nothing pickled."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.scoring.bundle import WEIGHTS
from bsiwatch.scoring.manifest import ModelFacts
from bsiwatch_training.errors import TrainingError

FORMAT_VERSION = 2
_METADATA_ENTRY = "about.json"


class Weights(NamedTuple):
    """A checkpoint file's content: a model's facts, its layer sizes and its state dict."""

    facts: ModelFacts
    sizes: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def to_bytes(self) -> bytes:
        facts = self.facts.model_dump(mode="json")
        metadata = {"format_version": FORMAT_VERSION, "sizes": self.sizes, "facts": facts}
        entry = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
        buffer = io.BytesIO()
        arrays = self.arrays | {_METADATA_ENTRY: entry}
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()


def read_weights(path: Path) -> Weights:
    """Read a checkpoint file, or the one in a bundle's folder, without needing torch."""
    file = path / WEIGHTS if path.is_dir() else path
    content = io.BytesIO(file.read_bytes())
    try:
        with np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
            arrays = dict(archive)
        metadata = json.loads(arrays.pop(_METADATA_ENTRY).tobytes())
        if metadata["format_version"] not in (1, FORMAT_VERSION):
            raise TrainingError(
                f"{file} has the unknown format version {metadata['format_version']!r}; "
                f"this release reads versions up to {FORMAT_VERSION}"
            )
        facts = ModelFacts.model_validate(metadata["facts"])
        if metadata["format_version"] == 1 and facts.recipe == "default":
            # A version 1 network sees every variable's times, and stores no covariances.
            variable_count = len(arrays["centre"])
            arrays["timed"] = np.ones((variable_count, 1), np.float32)
            arrays["pair_covariance"] = np.zeros((variable_count, variable_count), np.float32)
        return Weights(facts, metadata["sizes"], arrays)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile):
        raise TrainingError(f"{file} is damaged, or is not a bsiwatch checkpoint") from None
