"""The outer loop: every model on the same folds of patients, at each number of positives."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bsiwatch.evaluation.metrics import MatchedRanking, Ranking
from bsiwatch.evaluation.performance import MIN_PATIENTS, number
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.split import MIN_POSITIVES_TO_FIT
from bsiwatch_training.comparison.cohort.dataset import Dataset, Fold, RecipeFold, patient_folds
from bsiwatch_training.comparison.cohort.flat import MODELS, Tuner
from bsiwatch_training.comparison.ledger import Task, TaskResult, open_ledger, seeded_generator
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.progress import Progress, silent


@dataclass(frozen=True)
class ValidationPlan:
    """The options of a comparison on a cohort.

    With no `models`, all take part. `positives` are the learning curve's sizes, in positive
    training patients. With none given, they are a quarter, a half and all of what a fold leaves.
    """

    models: Sequence[str] = ()
    positives: Sequence[int] = ()
    folds: int = 5
    repeats: int = 2
    seed: int = 0


class FoldKey(NamedTuple):
    """The identity of one fold of one repeat, at one number of positive training patients."""

    positives: int
    repeat: int
    fold: int

    def name(self, model: str) -> str:
        """Return the name of a model's result for this fold in the ledger."""
        return f"{self.positives} {self.repeat} {self.fold} {model}"


class CrossValidation:
    """A repeated cross-validation of several models on one dataset, at each training size."""

    def __init__(self, dataset: Dataset, plan: ValidationPlan) -> None:
        self.dataset = dataset
        self.plan = plan
        available = [*MODELS, *dataset.recipes]
        self.models = list(dict.fromkeys(plan.models)) or available
        for model in self.models:
            if model not in available:
                raise TrainingError(
                    f"--models cannot take {model!r} here: choose among {', '.join(available)}. "
                    "On a table the recipes need --catalogue, and fine_tuned always needs --from"
                )
        self.sizes = self._sizes()

    def fold_keys(self, positives: int) -> list[FoldKey]:
        pairs = itertools.product(range(self.plan.repeats), range(self.plan.folds))
        return [FoldKey(positives, repeat, fold) for repeat, fold in pairs]

    def run(
        self, out: Path, jobs: int | None = None, progress: Progress = silent
    ) -> Mapping[str, TaskResult]:
        """Run whatever `out` does not hold yet. Models, sizes and repeats can be added later."""
        plan = self.plan
        conditions = {"data": self.dataset.digest, "seed": plan.seed, "folds": plan.folds}
        with open_ledger(out, {"kind": "cohort", **conditions}) as ledger:
            # The largest go first in each repeat, so that no core is left alone with one.
            keys = (key for size in reversed(self.sizes) for key in self.fold_keys(size))
            pending = {
                key: [model for model in self.models if key.name(model) not in ledger.results]
                for key in sorted(keys, key=lambda key: key.repeat)
            }
            with progress("Fitting and testing", sum(map(len, pending.values()))) as advance:
                ledger.run(self._tasks(pending), jobs, advance)
        return ledger.results

    def patients(self, key: FoldKey) -> tuple[Integers, Integers]:
        """Return a fold's training and test patients.

        A smaller training set is a subset of a larger one, and has the same prevalence.
        """
        positive = self.dataset.positive
        folds = patient_folds(positive, self.plan.folds, self._seed(key.repeat))
        train, test = list(folds)[key.fold]
        train = seeded_generator(self.plan.seed, key.repeat, key.fold, "order").permutation(train)
        cases = train[positive[train]]
        controls = train[~positive[train]]
        control_count = max(round(len(controls) * key.positives / len(cases)), MIN_PATIENTS)
        return np.sort(np.concatenate([cases[: key.positives], controls[:control_count]])), test

    def _tasks(self, pending: Mapping[FoldKey, list[str]]) -> Iterator[Task]:
        """Yield a task for each recipe, and one for all flat models, which share inner folds."""
        for key, models in pending.items():
            groups = [[model] for model in models if model not in MODELS]
            flat_models = [model for model in models if model in MODELS]
            if flat_models:
                groups.append(flat_models)
            for group in groups:
                fold = self.dataset.fold(*self.patients(key), self._seed(key.repeat, key.fold))
                yield partial(_evaluate, fold, key, group, self._seed(*key, "fit"))

    def _seed(self, *name: object) -> int:
        return int(seeded_generator(self.plan.seed, *name).integers(2**31))

    def _sizes(self) -> list[int]:
        """Return the learning curve's sizes, or raise if the dataset is too small for them."""
        dataset = self.dataset
        folds = self.plan.folds
        min_size = MIN_PATIENTS if set(self.models) <= set(MODELS) else MIN_POSITIVES_TO_FIT
        min_patients = max(math.ceil(min_size * folds / (folds - 1)), 2 * folds)
        for kind, mask in (("positive", dataset.positive), ("negative", dataset.negative)):
            if mask.sum() < min_patients:
                raise TrainingError(
                    f"too few {kind}s: the cohort has {mask.sum()} {kind} patients, and comparing "
                    f"these models in {folds} folds takes {min_patients}"
                )
        max_size = int(dataset.positive.sum()) * (folds - 1) // folds
        for size in self.plan.positives:
            if not min_size <= size <= max_size:
                raise TrainingError(
                    f"--positives takes {min_size} to {max_size} here, which is what {folds} folds "
                    f"leave to learn from, and not {size}"
                )
        defaults = [size for size in (max_size // 4, max_size // 2, max_size) if size >= min_size]
        return sorted(set(self.plan.positives)) or defaults


def _evaluate(fold: Fold, key: FoldKey, models: list[str], seed: int) -> dict[str, TaskResult]:
    """Fit and test either one recipe or several flat models on a fold."""
    test = fold.test_examples()
    if len(set(test.labels)) < 2:
        raise TrainingError("a fold has only one outcome to test on: use fewer --folds")
    tuner = Tuner(fold.train_examples(), test, seed) if models[0] in MODELS else None
    results = {}
    for model in models:
        started = time.process_time()
        if tuner:
            scores, tuned_to = tuner.scores(model)
        else:
            assert isinstance(fold, RecipeFold)
            scores = fold.recipe_scores(model, seed)
            tuned_to = None
        ranking = Ranking(test.labels, scores)
        matched = MatchedRanking(test.labels, scores, test.icu_hours)
        results[key.name(model)] = {
            "auroc": number(ranking.auroc(), 6),
            "hour_matched_auroc": number(matched.auroc(), 6),
            "auprc": number(ranking.auprc(test.weights), 6),
            "chosen": tuned_to,
            "tested": [len(scores), int(test.labels.sum())],
            "cpu_seconds": round(time.process_time() - started, 1),
        }
    return results
