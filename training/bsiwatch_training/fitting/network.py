"""The training loop of the pairwise transformer, on CUDA where there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.windows.builder import Floats, Integers, Windows
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.fitting.constraints import Penalties
from bsiwatch_training.progress import Advance
from bsiwatch_training.recipes.pairwise import PairwiseSizes, PairwiseTransformer
from bsiwatch_training.recipes.paper import PaperTransformer

Network = PairwiseTransformer | PaperTransformer
BATCH_SIZE = 128
_MAX_SCALING_ROWS = 20_000
# Sex is sometimes masked, so that an unknown sex is an input that the network has seen.
_SEX_MASK_RATE = 0.02


class Schedule(NamedTuple):
    """The optimiser's settings and the data augmentation for one fit.

    `level_shift` is the size of `shift_levels`, in each variable's spreads. `mask_rate` is the
    probability that a variable is left out of a window.
    """

    steps: int
    learning_rate: float
    weight_decay: float
    level_shift: float = 0.0
    mask_rate: float = 0.0


class Initialisation(NamedTuple):
    """How a new network starts: from a pretrained network's weights, or else from random ones."""

    pretrained: PairwiseTransformer | None = None
    latest_only: bool = False


class TrainingSet(NamedTuple):
    """A cohort's rows, each with a soft target and a relative rate at which it is drawn."""

    rows: Integers
    targets: Scores
    sampling_rates: Scores


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def scaling(cohort: Cohort, rows: Integers, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Return each variable's median and spread in a sample of these rows, as columns."""
    sample = random.choice(rows, min(len(rows), _MAX_SCALING_ROWS), replace=False)
    latest = torch.from_numpy(cohort.timeline.windows(sample).values[:, :, -1:])
    low, centre, high = latest.nanquantile(torch.tensor([0.16, 0.5, 0.84]), dim=0).nan_to_num()
    spread = torch.where(high > low, (high - low) / 2, centre.abs().clamp(min=1) / 4)
    # The last variable is sex. An unknown one is scaled to zero, which must lie between the two.
    centre[-1] = 0.5
    spread[-1] = 0.5
    return centre.numpy(), spread.numpy()


@contextmanager
def seeded(random: np.random.Generator) -> Iterator[None]:
    """Seed torch from `random` inside the block, and restore its CPU generator afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(random.integers(2**31)))
        yield


def new_network(
    cohort: Cohort, rows: Integers, initialisation: Initialisation, random: np.random.Generator
) -> PairwiseTransformer:
    pretrained, latest_only = initialisation
    centre, spread = scaling(cohort, rows, random)
    sizes = pretrained.sizes if pretrained else PairwiseSizes()
    with seeded(random):
        network = PairwiseTransformer(len(centre), sizes._replace(latest_only=latest_only))
    network.centre = torch.from_numpy(centre)
    network.scale = torch.from_numpy(spread)
    if pretrained:
        network.inherit(pretrained)
    return network


def shift_levels(values: Floats, deviations: Floats, random: np.random.Generator) -> None:
    """Move each variable's whole trace by a random amount, in place.

    Models overfit here by recognising a patient from their levels, and this prevents it.
    """
    values += deviations * random.standard_normal((*values.shape[:2], 1), np.float32)


def fit(
    network: PairwiseTransformer,
    cohort: Cohort,
    training_set: TrainingSet,
    schedule: Schedule,
    random: np.random.Generator,
    advance: Advance,
    penalties: Penalties | None = None,
) -> None:
    """Train the network in place with AdamW, with a warm-up and then a linear decay."""
    network.to(device()).train()
    optimiser = torch.optim.AdamW(
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    warm_up_steps = max(schedule.steps // 10, 1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / warm_up_steps, 1 - step / schedule.steps)
    )
    spreads = network.scale.cpu().numpy()
    probabilities = training_set.sampling_rates / training_set.sampling_rates.sum()
    batches = random.choice(len(training_set.rows), (schedule.steps, BATCH_SIZE), p=probabilities)
    for step, batch in enumerate(batches):
        values, ages = cohort.timeline.windows(training_set.rows[batch])
        if schedule.level_shift:
            shift_levels(values, schedule.level_shift * spreads, random)
        values[random.random(values.shape[:2]) < schedule.mask_rate] = np.nan
        values[random.random(BATCH_SIZE) < _SEX_MASK_RATE, -1] = np.nan
        if penalties is None:
            logits = network.logit(_tensor(values), _tensor(ages))
            penalty = logits.new_zeros(())
        else:
            logits, penalty = penalties.logits_and_penalty(network, Windows(values, ages), random)
        loss = binary_cross_entropy_with_logits(logits, _tensor(training_set.targets[batch]))
        # A penalty that grows from nothing costs less accuracy than a constant one.
        loss += penalty * step / schedule.steps
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        scheduler.step()
        advance(1)
    network.eval()


@torch.no_grad()
def predict(network: Network, cohort: Cohort, rows: Integers) -> Scores:
    """Return each row's uncalibrated logit.

    The network is left on the device where it was, since exporting needs it on the CPU.
    """
    original_device = next(network.parameters()).device
    network.to(device())
    logits = [network.logit(*batch).cpu().numpy() for batch in tensor_batches(cohort, rows)]
    network.to(original_device)
    return np.concatenate(logits, dtype=np.float64)


def tensor_batches(cohort: Cohort, rows: Integers) -> Iterator[tuple[Tensor, Tensor]]:
    for _, (values, ages) in cohort.batches(rows, BATCH_SIZE):
        yield _tensor(values), _tensor(ages)


def _tensor(array: Floats | Scores) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32, device=device())
