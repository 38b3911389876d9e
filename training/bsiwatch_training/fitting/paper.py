"""Fitting the `paper` recipe: SMOTE, a Bayesian search, and calibration to the true prevalence."""

from typing import NamedTuple

import numpy as np
import optuna
import torch
from imblearn.over_sampling import SMOTE
from torch import Tensor

from bsiwatch.evaluation.metrics import Labels, Ranking
from bsiwatch.scoring.manifest import Calibration
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.fitting.calibration import calibrate
from bsiwatch_training.fitting.network import device, predict, seeded
from bsiwatch_training.progress import Progress
from bsiwatch_training.recipes.paper import PREPARATION_BUFFERS, PaperSizes, PaperTransformer

TRIALS = 10
FOLDS = 4
BATCH_SIZE = 128
POSITIVES_PER_NEGATIVE = 0.5
# An hourly cohort has a million windows. A sample keeps SMOTE and the search to minutes.
_MAX_POSITIVES = 5000
_MAX_NEGATIVES = 15_000
_MAX_STEPS = 600
_MAX_CALIBRATION_ROWS = 200_000


class PaperHyperparameters(NamedTuple):
    """The layer sizes and optimiser settings that the search tunes."""

    sizes: PaperSizes
    learning_rate: float
    weight_decay: float
    epochs: int


def oversample(prepared: Tensor, labels: Labels, seed: int) -> tuple[Tensor, Tensor]:
    """Add synthetic positives by SMOTE, and return all the examples and their labels.

    It must be given only training patients, since its new windows lie between real ones.
    """
    flat = prepared.flatten(1).numpy()
    positives = int(labels.sum())
    if 1 < positives < int(POSITIVES_PER_NEGATIVE * (len(labels) - positives)):
        neighbours = min(5, positives - 1)
        smote = SMOTE(
            sampling_strategy=POSITIVES_PER_NEGATIVE, k_neighbors=neighbours, random_state=seed
        )
        flat, labels = smote.fit_resample(flat, labels)
    return torch.as_tensor(flat).view(-1, *prepared.shape[1:]), torch.as_tensor(labels).float()


def fit_examples(
    network: PaperTransformer, examples: Tensor, labels: Tensor, parameters: PaperHyperparameters
) -> None:
    """Train the network in place on windows that are already prepared."""
    network.to(device()).train()
    optimiser = torch.optim.Adam(
        network.parameters(), parameters.learning_rate, weight_decay=parameters.weight_decay
    )
    order = torch.cat([torch.randperm(len(labels)) for _ in range(parameters.epochs)])
    for batch in order.split(BATCH_SIZE)[:_MAX_STEPS]:  # type: ignore[no-untyped-call]
        logits = network.classify(examples[batch].to(device()))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, labels[batch].to(device())
        )
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
    network.eval()


class _OversampledRows:
    """A sample of training rows, scaled by their own statistics and then oversampled."""

    def __init__(self, cohort: Cohort, rows: Integers, random: np.random.Generator) -> None:
        rows = _subsample(cohort, rows, random)
        values = torch.from_numpy(cohort.timeline.windows(rows).values)
        self._random = random
        self._scaler = PaperTransformer(values.shape[1], PaperSizes())
        self._scaler.fit_preparation(values)
        seed = int(random.integers(2**31))
        prepared = self._scaler.prepare(values)
        self._examples, self._labels = oversample(prepared, cohort.truth.labels[rows], seed)

    def fit(self, parameters: PaperHyperparameters) -> PaperTransformer:
        with seeded(self._random):
            network = PaperTransformer(len(self._scaler.mean), parameters.sizes)
            for name in PREPARATION_BUFFERS:
                setattr(network, name, getattr(self._scaler, name).clone())
            fit_examples(network, self._examples, self._labels, parameters)
        return network


def fit_paper(
    cohort: Cohort, rows: Integers, seed: int, progress: Progress
) -> tuple[PaperTransformer, Calibration]:
    """Fit the `paper` recipe on these rows, and return its network and calibration."""
    random = np.random.default_rng(seed)
    labels = cohort.truth.labels
    folds = cohort.folds(FOLDS, random)[rows]
    with progress("Searching and fitting", TRIALS + FOLDS + 1) as advance:
        search_set = _OversampledRows(cohort, rows[folds != 0], random)
        validation_rows = _subsample(cohort, rows[folds == 0], random)

        def objective(trial: optuna.Trial) -> float:
            logits = predict(search_set.fit(_suggest(trial)), cohort, validation_rows)
            advance(1)
            return Ranking(labels[validation_rows], logits).auroc()

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=TRIALS // 2)
        search = optuna.create_study(direction="maximize", sampler=sampler)
        search.optimize(objective, n_trials=TRIALS)
        best = _suggest(optuna.trial.FixedTrial(search.best_params))

        # SMOTE inflates the risks, so they are calibrated on real, out-of-fold windows.
        sampled = random.random(len(rows)) < _MAX_CALIBRATION_ROWS / len(rows)
        logits = np.zeros(len(rows))
        for fold in range(FOLDS):
            network = _OversampledRows(cohort, rows[folds != fold], random).fit(best)
            held_out = sampled & (folds == fold)
            logits[held_out] = predict(network, cohort, rows[held_out])
            advance(1)
        network = _OversampledRows(cohort, rows, random).fit(best)
        advance(1)
    return network.cpu(), calibrate(labels[rows[sampled]], logits[sampled])


def _suggest(trial: optuna.trial.BaseTrial) -> PaperHyperparameters:
    sizes = PaperSizes(
        width=trial.suggest_int("width", 16, 48, step=16),
        heads=trial.suggest_int("heads", 2, 4, step=2),
        layers=trial.suggest_int("layers", 1, 2),
        dropout=trial.suggest_float("dropout", 0, 0.3, step=0.1),
    )
    return PaperHyperparameters(
        sizes,
        trial.suggest_float("learning_rate", 3e-4, 3e-3, log=True),
        trial.suggest_float("decay", 1e-5, 1e-2, log=True),
        trial.suggest_int("epochs", 1, 6, log=True),
    )


def _subsample(cohort: Cohort, rows: Integers, random: np.random.Generator) -> Integers:
    rows = random.permutation(rows)
    positive = cohort.truth.labels[rows]
    return np.concatenate([rows[positive][:_MAX_POSITIVES], rows[~positive][:_MAX_NEGATIVES]])
