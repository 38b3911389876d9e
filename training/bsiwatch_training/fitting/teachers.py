"""Out-of-fold risks from an ensemble of trees and networks.

A network fitted to the labels overfits within a minute: there are few positive patients, and each
one's hours are alike. So the served network learns from these risks instead. Each comes from
models that never saw its patient.
"""

from collections.abc import Callable

import numpy as np
import torch
from catboost import CatBoostClassifier
from numpy.typing import NDArray

from bsiwatch.evaluation.metrics import Scores, sigmoid
from bsiwatch.windows.builder import Floats, Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.fitting import network
from bsiwatch_training.fitting.calibration import calibrate
from bsiwatch_training.fitting.targets import soft_targets
from bsiwatch_training.progress import Advance, Progress
from bsiwatch_training.recipes.features import teacher_features

FOLDS = 5
_MAX_EPOCHS = 8
Mask = NDArray[np.bool_]
# Given which rows to learn from and which to predict, gives the latter's logits.
Teacher = Callable[[Mask, Mask], Scores]


class Teachers:
    def __init__(
        self,
        cohort: Cohort,
        rows: Integers,
        origin: network.Initialisation,
        random: np.random.Generator,
    ) -> None:
        self._cohort = cohort
        self._rows = rows
        self._origin = origin
        self._random = random
        self._targets, self._chances = soft_targets(cohort, rows)
        positives = cohort.truth[rows].count()[1]
        self._trees_count = min(1800, 150 + 4 * positives)
        self._steps = min(
            3000,
            60 + 2 * positives,
            int(_MAX_EPOCHS * self._chances.sum() / network.BATCH_SIZE) + 30,
        )

    def risks(self, progress: Progress) -> Scores:
        """Each row's calibrated chance of being positive."""
        cohort = self._cohort
        rows = self._rows
        # A network that begins as another site's is worth more than one that begins as nothing.
        trees = 0.3 if self._origin.start else 0.375
        with progress("Fitting teachers", 1 + 4 * FOLDS) as advance:
            features = self._features(rows)
            advance(1)
            labels = cohort.truth.labels[rows].astype(np.float64)
            logits = trees * self._out_of_fold(self._trees(features, self._targets, 0.35), advance)
            logits += trees * self._out_of_fold(self._trees(features, labels, 0.0), advance)
            del features
            for _ in range(2):
                logits += (0.5 - trees) * self._out_of_fold(self._network, advance)
        if self._origin.start is not None:
            # What was learned elsewhere, untouched, steadies teachers that had few positives.
            start = network.new_network(cohort, rows, self._origin, self._random)
            logits += network.predict(start, cohort, rows) / 3
        line = calibrate(cohort.truth.labels[rows], logits)
        return sigmoid(line.slope * logits + line.intercept)

    def _out_of_fold(self, teacher: Teacher, advance: Advance) -> Scores:
        folds = self._cohort.folds(FOLDS, self._random)[self._rows]
        logits = np.empty(len(self._rows))
        for fold in range(FOLDS):
            logits[folds == fold] = teacher(folds != fold, folds == fold)
            advance(1)
        return logits

    def _trees(self, features: Floats, targets: Scores, shift: float) -> Teacher:
        drawn = np.flatnonzero(self._random.random(len(self._rows)) < self._chances)
        examples = self._features(self._rows[drawn], shift) if shift else features[drawn]

        def teacher(learn: Mask, predict: Mask) -> Scores:
            model = CatBoostClassifier(
                iterations=self._trees_count,
                learning_rate=0.03,
                depth=6,
                rsm=0.05,
                border_count=32,
                l2_leaf_reg=200,
                loss_function="CrossEntropy",
                random_seed=int(self._random.integers(2**31)),
                verbose=False,
                allow_writing_files=False,
                thread_count=torch.get_num_threads(),
            )
            model.fit(examples[learn[drawn]], targets[drawn][learn[drawn]])
            return np.asarray(model.predict(features[predict], prediction_type="RawFormulaVal"))

        return teacher

    def _network(self, learn: Mask, predict: Mask) -> Scores:
        cohort = self._cohort
        rows = self._rows
        model = network.new_network(cohort, rows[learn], self._origin, self._random)
        lessons = network.TrainingSet(rows[learn], self._targets[learn], self._chances[learn])
        rate = 1e-3 if self._origin.start else 3e-3
        schedule = network.Schedule(self._steps, rate, weight_decay=0.3, shift=0.7, hidden=0.05)
        network.fit(model, cohort, lessons, schedule, self._random, lambda amount: None)
        return network.predict(model, cohort, rows[predict])

    def _features(self, rows: Integers, shift: float = 0.0) -> Floats:
        sizes = shift * network.scaling(self._cohort, rows, self._random)[1]
        parts = []
        for _, windows in self._cohort.batches(rows, 256):
            if shift:
                network.shift_levels(windows.values, sizes, self._random)
            parts.append(teacher_features(windows, self._cohort.builder.variables))
        return np.concatenate(parts)
