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
    network: Network
    facts: ModelFacts

    @torch.no_grad()
    def run(self, windows: Windows) -> list[Floats]:
        """The outputs that its exported graph will have."""
        device = next(self.network.parameters()).device
        outputs = self.network(*(torch.as_tensor(each, device=device) for each in windows))
        return [each.cpu().numpy() for each in outputs]

    def publish(
        self, out: Path, catalogue: Catalogue, judge: Callable[[Scorer], Report] | None = None
    ) -> Bundle:
        """`judge` is given the exported bundle, so that the figures are of what is served."""
        arrays = {name: each.cpu().numpy() for name, each in self.network.state_dict().items()}

        def documents(bundle: Bundle) -> dict[str, str]:
            scorer = Scorer(bundle, catalogue)
            return bundle_documents(scorer, judge(scorer) if judge else None)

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
    facts, sizes, arrays = read_weights(path)
    variables = len(facts.window_builder().variables)
    try:
        network: Network = (
            PaperTransformer(variables, PaperSizes(**sizes))
            if facts.recipe == "paper"
            else PairwiseTransformer(variables, PairwiseSizes(**sizes))
        )
        network.load_state_dict({name: torch.from_numpy(each) for name, each in arrays.items()})
    except (RuntimeError, TypeError):
        raise TrainingError(
            f"the weights in {path} do not fit its {facts.recipe} network"
        ) from None
    return Checkpoint(network.eval(), facts)
