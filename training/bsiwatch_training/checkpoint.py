"""A network with its facts: reading one, and publishing one as a bundle."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.reporting.documents import Report, bundle_documents
from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.manifest import ModelFacts
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Floats, Windows
from bsiwatch_export.writer import export_bundle
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.fitting.network import Network
from bsiwatch_training.recipes.pairwise import PairwiseSizes, PairwiseTransformer
from bsiwatch_training.recipes.paper import PaperSizes, PaperTransformer
from bsiwatch_training.weights import Weights, read_weights


@dataclass(frozen=True)
class Checkpoint:
    """A trained network, with the facts that its bundle's manifest needs."""

    network: Network
    facts: ModelFacts

    @torch.no_grad()
    def run(self, windows: Windows) -> list[Floats]:
        """Return the outputs that the exported graph will give for these windows."""
        device = next(self.network.parameters()).device
        outputs = self.network(*(torch.as_tensor(array, device=device) for array in windows))
        return [output.cpu().numpy() for output in outputs]

    def publish(
        self, out: Path, catalogue: Catalogue, evaluate: Callable[[Scorer], Report] | None = None
    ) -> Bundle:
        """Export the network as a bundle in `out`.

        `evaluate` is given the exported bundle, so that the report describes what is served.
        """
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}

        def documents(bundle: Bundle) -> dict[str, str]:
            scorer = Scorer(bundle, catalogue)
            return bundle_documents(scorer, evaluate(scorer) if evaluate else None)

        return export_bundle(
            self.network,
            self.network.base_logit,
            self.facts,
            Weights(self.facts, self.network.sizes._asdict(), arrays).to_bytes(),
            documents,
            out,
            catalogue,
        )


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint file, or the one in a bundle's folder."""
    facts, sizes, arrays = read_weights(path)
    variable_count = len(facts.window_builder().variables)
    try:
        network: Network = (
            PaperTransformer(variable_count, PaperSizes(**sizes))
            if facts.recipe == "paper"
            else PairwiseTransformer(variable_count, PairwiseSizes(**sizes))
        )
        network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except (RuntimeError, TypeError):
        raise TrainingError(
            f"the weights in {path} do not fit its {facts.recipe} network"
        ) from None
    return Checkpoint(network.eval(), facts)
