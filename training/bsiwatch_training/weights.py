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
_ABOUT = "about.json"


class Weights(NamedTuple):
    facts: ModelFacts
    sizes: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def to_bytes(self) -> bytes:
        facts = self.facts.model_dump(mode="json")
        about = json.dumps({"format_version": FORMAT_VERSION, "sizes": self.sizes, "facts": facts})
        buffer = io.BytesIO()
        arrays = self.arrays | {_ABOUT: np.frombuffer(about.encode(), np.uint8)}
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()


def read_weights(path: Path) -> Weights:
    """`path` is a checkpoint, or a bundle's folder."""
    file = path / WEIGHTS if path.is_dir() else path
    content = io.BytesIO(file.read_bytes())
    try:
        with np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
            arrays = dict(archive)
        about = json.loads(arrays.pop(_ABOUT).tobytes())
        if about["format_version"] not in (1, FORMAT_VERSION):
            raise TrainingError(
                f"{file} has the unknown format version {about['format_version']!r}; "
                f"this release reads versions up to {FORMAT_VERSION}"
            )
        facts = ModelFacts.model_validate(about["facts"])
        if about["format_version"] == 1 and facts.recipe == "default":
            # It saw every variable's times, and kept no covariances.
            variables = len(arrays["centre"])
            arrays["timed"] = np.ones((variables, 1), np.float32)
            arrays["pair_covariance"] = np.zeros((variables, variables), np.float32)
        return Weights(facts, about["sizes"], arrays)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile):
        raise TrainingError(f"{file} is damaged, or is not a bsiwatch checkpoint") from None
