"""The outer loop: every model on the same folds of patients, at each number of positives."""

import itertools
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
from bsiwatch_training.comparison.cohort.dataset import Dataset, Fold, patient_folds
from bsiwatch_training.comparison.cohort.flat import MODELS, Tuner
from bsiwatch_training.comparison.ledger import Task, TaskResult, open_ledger, seeded_generator
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.progress import Progress, silent


@dataclass(frozen=True)
class ValidationPlan:
    """With no `models`, all take part. `positives` are the positive patients to learn from.

    With none given, they are a quarter, a half and all of what a fold leaves.
    """

    models: Sequence[str] = ()
    positives: Sequence[int] = ()
    folds: int = 5
    repeats: int = 2
    seed: int = 0


class FoldKey(NamedTuple):
    positives: int
    repeat: int
    fold: int

    def name(self, model: str) -> str:
        return f"{self.positives} {self.repeat} {self.fold} {model}"


class CrossValidation:
    def __init__(self, dataset: Dataset, protocol: ValidationPlan) -> None:
        self.dataset = dataset
        self.protocol = protocol
        offered = [*MODELS, *dataset.recipes]
        self.models = list(dict.fromkeys(protocol.models)) or offered
        if unknown := [each for each in self.models if each not in offered]:
            raise TrainingError(
                f"--models cannot take {unknown[0]!r} here: choose among {', '.join(offered)}. "
                "On a table the recipes need --catalogue, and fine_tuned always needs --from"
            )
        self.sizes = self._sizes()

    def cells(self, positives: int) -> list[FoldKey]:
        places = itertools.product(range(self.protocol.repeats), range(self.protocol.folds))
        return [FoldKey(positives, *each) for each in places]

    def run(
        self, out: Path, jobs: int | None = None, progress: Progress = silent
    ) -> Mapping[str, TaskResult]:
        """Do whatever `out` does not hold yet. Models, sizes and repeats can be added."""
        protocol = self.protocol
        conditions = {"data": self.dataset.digest, "seed": protocol.seed, "folds": protocol.folds}
        with open_ledger(out, {"kind": "cohort", **conditions}) as ledger:
            # The largest go first in each repeat, so that no core is left alone with one.
            cells = (cell for size in reversed(self.sizes) for cell in self.cells(size))
            waiting = {
                cell: [each for each in self.models if cell.name(each) not in ledger.results]
                for cell in sorted(cells, key=lambda cell: cell.repeat)
            }
            with progress("Fitting and testing", sum(map(len, waiting.values()))) as advance:
                ledger.run(self._tasks(waiting), jobs, advance)
        return ledger.results

    def patients(self, cell: FoldKey) -> tuple[Integers, Integers]:
        """Those learned from and tested on. A smaller size is part of a larger, as prevalent."""
        positive = self.dataset.positive
        protocol = self.protocol
        folds = patient_folds(positive, protocol.folds, self._seed(cell.repeat))
        learned, tested = list(folds)[cell.fold]
        learned = seeded_generator(protocol.seed, cell.repeat, cell.fold, "order").permutation(
            learned
        )
        cases = learned[positive[learned]]
        controls = learned[~positive[learned]]
        count = round(len(controls) * cell.positives / len(cases))
        kept = [cases[: cell.positives], controls[: max(count, MIN_PATIENTS)]]
        return np.sort(np.concatenate(kept)), tested

    def _tasks(self, waiting: Mapping[FoldKey, list[str]]) -> Iterator[Task]:
        for cell, models in waiting.items():
            groups = [[each] for each in models if each not in MODELS]
            for group in filter(None, [*groups, [each for each in models if each in MODELS]]):
                fold = self.dataset.fold(*self.patients(cell), self._seed(cell.repeat, cell.fold))
                yield partial(_judge, fold, cell, group, self._seed(*cell, "fit"))

    def _seed(self, *name: object) -> int:
        return int(seeded_generator(self.protocol.seed, *name).integers(2**31))

    def _sizes(self) -> list[int]:
        dataset = self.dataset
        folds = self.protocol.folds
        fewest = MIN_PATIENTS if set(self.models) <= set(MODELS) else MIN_POSITIVES_TO_FIT
        needed = max(-(-fewest * folds // (folds - 1)), 2 * folds)
        for kind, has in (("positive", dataset.positive), ("negative", dataset.negative)):
            if has.sum() < needed:
                raise TrainingError(
                    f"too few {kind}s: the cohort has {has.sum()} {kind} patients, and comparing "
                    f"these models in {folds} folds takes {needed}"
                )
        most = int(dataset.positive.sum()) * (folds - 1) // folds
        for size in self.protocol.positives:
            if not fewest <= size <= most:
                raise TrainingError(
                    f"--positives takes {fewest} to {most} here, which is what {folds} folds leave "
                    f"to learn from, and not {size}"
                )
        usual = [size for size in (most // 4, most // 2, most) if size >= fewest]
        return sorted(set(self.protocol.positives)) or usual


def _judge(fold: Fold, cell: FoldKey, models: list[str], seed: int) -> dict[str, TaskResult]:
    tested = fold.test_examples()
    found = {}
    if len(set(tested.labels)) < 2:
        raise TrainingError("a fold has only one outcome to test on: use fewer --folds")
    tuner = Tuner(fold.train_examples(), tested, seed) if models[0] in MODELS else None
    for model in models:
        started = time.process_time()
        scores, chosen = tuner.scores(model) if tuner else (fold.recipe_scores(model, seed), None)
        ranking = Ranking(tested.labels, scores)
        matched = MatchedRanking(tested.labels, scores, tested.icu_hours)
        found[cell.name(model)] = {
            "auroc": number(ranking.auroc(), 6),
            "hour_matched_auroc": number(matched.auroc(), 6),
            "auprc": number(ranking.auprc(tested.weights), 6),
            "chosen": chosen,
            "tested": [len(scores), int(tested.labels.sum())],
            "cpu_seconds": round(time.process_time() - started, 1),
        }
    return found
