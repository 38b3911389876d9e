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
_SEX_HIDDEN = 0.02  # so that a sex of unknown is an input that the network has seen


class Schedule(NamedTuple):
    """`shift` is the size of `shift_levels`, in each variable's spreads.

    `hidden` is the chance that a variable is left out of a window.
    """

    steps: int
    learning_rate: float
    weight_decay: float
    shift: float = 0.0
    hidden: float = 0.0


class Initialisation(NamedTuple):
    """What each new network begins as."""

    start: PairwiseTransformer | None = None
    latest_only: bool = False


class TrainingSet(NamedTuple):
    rows: Integers
    targets: Scores
    chances: Scores


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def scaling(cohort: Cohort, rows: Integers, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Each variable's median and spread in these rows, as columns."""
    sample = cohort.timeline.windows(random.choice(rows, min(len(rows), 20_000), replace=False))
    latest = torch.from_numpy(sample.values[:, :, -1:])
    low, centre, high = latest.nanquantile(torch.tensor([0.16, 0.5, 0.84]), dim=0).nan_to_num()
    spread = torch.where(high > low, (high - low) / 2, centre.abs().clamp(min=1) / 4)
    centre[-1] = spread[-1] = 0.5  # sex: unknown, which is scaled to zero, lies between the two
    return centre.numpy(), spread.numpy()


@contextmanager
def seeded(random: np.random.Generator) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(random.integers(2**31)))
        yield


def new_network(
    cohort: Cohort, rows: Integers, origin: Initialisation, random: np.random.Generator
) -> PairwiseTransformer:
    centre, spread = scaling(cohort, rows, random)
    sizes = origin.start.sizes if origin.start else PairwiseSizes()
    with seeded(random):
        network = PairwiseTransformer(len(centre), sizes._replace(latest_only=origin.latest_only))
    network.centre = torch.from_numpy(centre)
    network.scale = torch.from_numpy(spread)
    if origin.start:
        network.inherit(origin.start)
    return network


def shift_levels(values: Floats, sizes: Floats, random: np.random.Generator) -> None:
    """Move each variable's whole trace by a random amount, in place.

    A patient's own levels then cannot identify them, which is how models overfit here.
    """
    values += sizes * random.standard_normal((*values.shape[:2], 1), np.float32)


def fit(
    network: PairwiseTransformer,
    cohort: Cohort,
    lessons: TrainingSet,
    schedule: Schedule,
    random: np.random.Generator,
    advance: Advance,
    penalties: Penalties | None = None,
) -> None:
    network.to(device()).train()
    optimiser = torch.optim.AdamW(
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    warm_up = max(schedule.steps // 10, 1)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / warm_up, 1 - step / schedule.steps)
    )
    spreads = network.scale.cpu().numpy()
    chances = lessons.chances / lessons.chances.sum()
    batches = random.choice(len(lessons.rows), (schedule.steps, BATCH_SIZE), p=chances)
    for step, drawn in enumerate(batches):
        values, ages = cohort.timeline.windows(lessons.rows[drawn])
        if schedule.shift:
            shift_levels(values, schedule.shift * spreads, random)
        values[random.random(values.shape[:2]) < schedule.hidden] = np.nan
        values[random.random(BATCH_SIZE) < _SEX_HIDDEN, -1] = np.nan
        if penalties is None:
            logits = network.logit(_tensor(values), _tensor(ages))
            penalty = logits.new_zeros(())
        else:
            logits, penalty = penalties.logits_and_penalty(network, Windows(values, ages), random)
        loss = binary_cross_entropy_with_logits(logits, _tensor(lessons.targets[drawn]))
        # A penalty that grows from nothing costs less accuracy than a constant one.
        loss += penalty * step / schedule.steps
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        rates.step()
        advance(1)
    network.eval()


@torch.no_grad()
def predict(network: Network, cohort: Cohort, rows: Integers) -> Scores:
    """The network is left on the device where it was, since exporting needs it on the CPU."""
    home = next(network.parameters()).device
    network.to(device())
    logits = [network.logit(*batch).cpu().numpy() for batch in tensors(cohort, rows)]
    network.to(home)
    return np.concatenate(logits, dtype=np.float64)


def tensors(cohort: Cohort, rows: Integers) -> Iterator[tuple[Tensor, Tensor]]:
    for _, (values, ages) in cohort.batches(rows, BATCH_SIZE):
        yield _tensor(values), _tensor(ages)


def _tensor(array: Floats | Scores) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32, device=device())
