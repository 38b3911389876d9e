"""Penalties that make the served network read results, and not the fact that they were ordered.

Variables meet only in pairs. So one pass with every variable altered gives each one's own effect:
the change in a_i + v_i·partners_i, with the partners of whichever window it is placed in.
Charting pace needs no penalty, since the network is not shown when vital signs were measured.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.evaluation.behaviour.variants import Variants
from bsiwatch.scoring.manifest import Constraints
from bsiwatch.windows.builder import WindowBuilder, Windows
from bsiwatch_training.recipes.pairwise import PairwiseTransformer, VariableTerms

ORDERING_LIMIT = 0.1
# Asked of every other bad direction, or a flat response would wander either side of flat.
_MIN_RISE = 0.05
# What all of a patient's normal results may add together. It is short of doubling the risk.
_JOINT_ORDERING_LIMIT = 0.6
# A worsening may also start this far inside the normal range, so that no dip lies at its edge.
_INSIDE = 0.5
_WINDOWS = 32
_ORDERING_WEIGHT = 0.5
# Where no data opposes it, a rise grows far past the assumed one. Beyond this it is pulled back.
_FREE_EXCESS = 1.0
_EXCESS_WEIGHT = 0.05


def constraints_of(builder: WindowBuilder, catalogue: Catalogue) -> Constraints:
    rises = {name: rise for name in builder.measured if (rise := catalogue[name].assumed_rise)}
    return Constraints(assumed_rises=rises, ordering_limit=ORDERING_LIMIT)


class Penalties:
    """The direction and ordering hinges for one model's variables."""

    def __init__(self, builder: WindowBuilder, catalogue: Catalogue, steps: int) -> None:
        # A heavier weight costs accuracy, but a short fit needs it to learn the rule in time.
        self._direction_weight = 1.2 + 2000 / steps
        self.variants = Variants(builder, catalogue)
        self._rises = np.full(len(builder.variables), _MIN_RISE, np.float32)
        for column, name in enumerate(builder.measured):
            self._rises[column] = max(catalogue[name].assumed_rise, _MIN_RISE)

    def logits_and_penalty(
        self, network: PairwiseTransformer, batch: Windows, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The batch's logits and the penalty on its first windows, from one pass."""
        variants = self.variants
        device = network.centre.device
        some = Windows(batch.values[:_WINDOWS], batch.ages[:_WINDOWS])
        worsening = variants.worsened(some, random, _INSIDE)
        parts = [
            batch,
            worsening.milder,
            worsening.worse,
            variants.normal(some, random),
            variants.not_ordered(Windows(some.values[:1], some.ages[:1])),
        ]
        sizes = [len(part.values) for part in parts]
        joined = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        own, vectors = network.terms(*(torch.as_tensor(array, device=device) for array in joined))
        real, milder, worse, normal, absent = map(
            VariableTerms, torch.split(own, sizes, 1), torch.split(vectors, sizes, 1)
        )
        real_vectors = real.vectors[:, :_WINDOWS]

        def mixed(base: Tensor, other: Tensor, columns: NDArray[np.intp], power: int) -> Tensor:
            """The partners in windows where a random share of these columns is from `other`."""
            taken = np.zeros((*base.shape[:2], 1), np.bool_)
            shares = random.random((base.shape[1], 1)) ** power
            taken[columns] = random.random(taken[columns].shape) < shares
            return network.partners(torch.where(torch.as_tensor(taken, device=device), other, base))

        # Other findings are sometimes bad too, as they are in the patients who matter most.
        rises = _effects(worse, milder, mixed(real_vectors, milder.vectors, variants.directed, 3))
        needed = torch.as_tensor(self._rises * worsening.extent, device=device).T
        shortfall = (needed - rises)[variants.directed]
        direction = shortfall.relu() + _EXCESS_WEIGHT * (-shortfall - _FREE_EXCESS).relu()

        singly = _effects(normal, absent, network.partners(real_vectors))[variants.ordered]
        # Every window is tried with every other's normal results, and keeps the worst of each test.
        partners = mixed(normal.vectors, absent.vectors, variants.ordered, 1)
        crossed = (normal.own - absent.own)[:, None] + partners @ (
            normal.vectors - absent.vectors
        ).mT
        together = crossed[variants.ordered].amax(dim=2).relu().sum(dim=0)
        ordering = (singly.abs() - ORDERING_LIMIT).relu().sum(dim=0)
        ordering += (together - _JOINT_ORDERING_LIMIT).relu()

        penalty = self._direction_weight * direction.sum(dim=0) / max(len(variants.directed), 1)
        penalty += _ORDERING_WEIGHT * ordering / max(len(variants.ordered), 1)
        return network.combine(real), penalty.mean()


def _effects(after: VariableTerms, before: VariableTerms, partners: Tensor) -> Tensor:
    """What changing each variable alone does to the logit, as (variable, window)."""
    return after.own - before.own + ((after.vectors - before.vectors) * partners).sum(dim=-1)
