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
# Every bad direction must rise this much, since a flat response wanders to either side of zero.
_MIN_RISE = 0.05
# All of a patient's normal results may add this much together, which does not double the risk.
_JOINT_ORDERING_LIMIT = 0.6
# A worsening may also start this far inside the normal range, so that no dip lies at its edge.
_START_INSIDE_NORMAL = 0.5
_PENALTY_BATCH_SIZE = 32
_ORDERING_WEIGHT = 0.5
# Where no data opposes it, a rise grows far past the assumed one. Beyond this it is pulled back.
_MAX_FREE_EXCESS = 1.0
_EXCESS_WEIGHT = 0.05


def constraints_of(builder: WindowBuilder, catalogue: Catalogue) -> Constraints:
    """Return the manifest's record of the constraints that `Penalties` trains towards."""
    rises = {name: catalogue[name].assumed_rise for name in builder.measured}
    assumed_rises = {name: rise for name, rise in rises.items() if rise}
    return Constraints(assumed_rises=assumed_rises, ordering_limit=ORDERING_LIMIT)


class Penalties:
    """The hinge losses that constrain one model's variables.

    The direction loss makes a worse value raise the risk. The ordering loss keeps a normal result
    from moving the risk only because the test was ordered.
    """

    def __init__(self, builder: WindowBuilder, catalogue: Catalogue, steps: int) -> None:
        # A heavier weight costs accuracy, but a short fit needs it to learn the rule in time.
        self._direction_weight = 1.2 + 2000 / steps
        self.variants = Variants(builder, catalogue)
        self._min_rises = np.full(len(builder.variables), _MIN_RISE, np.float32)
        for column, name in enumerate(builder.measured):
            self._min_rises[column] = max(catalogue[name].assumed_rise, _MIN_RISE)

    def logits_and_penalty(
        self, network: PairwiseTransformer, batch: Windows, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the batch's logits and the penalty on its first windows, from one forward pass."""
        variants = self.variants
        device = network.centre.device
        sample = Windows(batch.values[:_PENALTY_BATCH_SIZE], batch.ages[:_PENALTY_BATCH_SIZE])
        worsening = variants.worsened(sample, random, _START_INSIDE_NORMAL)
        parts = [
            batch,
            worsening.milder,
            worsening.worse,
            variants.normal(sample, random),
            variants.not_ordered(Windows(sample.values[:1], sample.ages[:1])),
        ]
        sizes = [len(part.values) for part in parts]
        values = torch.as_tensor(np.concatenate([part.values for part in parts]), device=device)
        ages = torch.as_tensor(np.concatenate([part.ages for part in parts]), device=device)
        main_effects, vectors = network.terms(values, ages)
        real, milder, worse, normal, absent = map(
            VariableTerms, torch.split(main_effects, sizes, 1), torch.split(vectors, sizes, 1)
        )
        real_vectors = real.vectors[:, :_PENALTY_BATCH_SIZE]

        def mixed_partners(
            base: Tensor, other: Tensor, columns: NDArray[np.intp], power: int
        ) -> Tensor:
            """Return the partners in windows that take a random share of `columns` from `other`."""
            replaced = np.zeros((*base.shape[:2], 1), np.bool_)
            shares = random.random((base.shape[1], 1)) ** power
            replaced[columns] = random.random(replaced[columns].shape) < shares
            mask = torch.as_tensor(replaced, device=device)
            return network.partners(torch.where(mask, other, base))

        # Other findings are sometimes bad too, as they are in the patients who matter most.
        partners = mixed_partners(real_vectors, milder.vectors, variants.directed, 3)
        rises = _effects(worse, milder, partners)
        min_rises = torch.as_tensor(self._min_rises * worsening.extent, device=device).T
        shortfall = (min_rises - rises)[variants.directed]
        direction = shortfall.relu() + _EXCESS_WEIGHT * (-shortfall - _MAX_FREE_EXCESS).relu()

        single_effects = _effects(normal, absent, network.partners(real_vectors))[variants.ordered]
        # Every window is tried with every other's normal results, and keeps the worst of each test.
        partners = mixed_partners(normal.vectors, absent.vectors, variants.ordered, 1)
        main_changes = (normal.main_effects - absent.main_effects)[:, None]
        cross_effects = main_changes + partners @ (normal.vectors - absent.vectors).mT
        joint_effects = cross_effects[variants.ordered].amax(dim=2).relu().sum(dim=0)
        ordering = (single_effects.abs() - ORDERING_LIMIT).relu().sum(dim=0)
        ordering += (joint_effects - _JOINT_ORDERING_LIMIT).relu()

        penalty = self._direction_weight * direction.sum(dim=0) / max(len(variants.directed), 1)
        penalty += _ORDERING_WEIGHT * ordering / max(len(variants.ordered), 1)
        return network.combine(real), penalty.mean()


def _effects(after: VariableTerms, before: VariableTerms, partners: Tensor) -> Tensor:
    """Return what changing each variable alone does to the logit, as (variable, window)."""
    main_changes = after.main_effects - before.main_effects
    return main_changes + ((after.vectors - before.vectors) * partners).sum(dim=-1)
