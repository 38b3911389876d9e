"""Checkpoints: a network's weights and its facts, in one NumPy archive with nothing pickled."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bsiwatch.scoring.bundle import WEIGHTS
from bsiwatch.scoring.manifest import ModelFacts
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.recipes.pairwise import PairwiseTransformer, Sizes

FORMAT_VERSION = 1
_ABOUT = "about.json"


@dataclass(frozen=True)
class Checkpoint:
    network: PairwiseTransformer
    facts: ModelFacts

    def to_bytes(self) -> bytes:
        about = {
            "format_version": FORMAT_VERSION,
            "sizes": self.network.sizes._asdict(),
            "facts": self.facts.model_dump(mode="json"),
        }
        arrays = {name: each.cpu().numpy() for name, each in self.network.state_dict().items()}
        arrays[_ABOUT] = np.frombuffer(json.dumps(about).encode(), np.uint8)
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()


def read_checkpoint(path: Path) -> Checkpoint:
    """`path` is a checkpoint, or a bundle's folder."""
    file = path / WEIGHTS if path.is_dir() else path
    content = io.BytesIO(file.read_bytes())
    try:
        with np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
            arrays = dict(archive)
        about = json.loads(arrays.pop(_ABOUT).tobytes())
        if about["format_version"] != FORMAT_VERSION:
            raise TrainingError(
                f"{file} has the unknown format version {about['format_version']!r}; "
                f"this release reads version {FORMAT_VERSION}"
            )
        facts = ModelFacts.model_validate(about["facts"])
        network = PairwiseTransformer(
            len(facts.window_builder().variables), Sizes(**about["sizes"])
        )
        network.load_state_dict({name: torch.from_numpy(each) for name, each in arrays.items()})
    except (KeyError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile):
        raise TrainingError(f"{file} is damaged, or is not a bsiwatch checkpoint") from None
    return Checkpoint(network.eval(), facts)
