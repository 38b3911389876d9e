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
from bsiwatch_training.recipes.features import FEATURE_BATCH_SIZE, teacher_features

FOLDS = 5
_MAX_EPOCHS = 8
Mask = NDArray[np.bool_]
# A teacher takes masks of the training and the held-out rows, and returns the held-out logits.
Teacher = Callable[[Mask, Mask], Scores]


class Teachers:
    """The ensemble that the served network is distilled from: two CatBoosts and two networks."""

    def __init__(
        self,
        cohort: Cohort,
        rows: Integers,
        initialisation: network.Initialisation,
        random: np.random.Generator,
    ) -> None:
        self._cohort = cohort
        self._rows = rows
        self._initialisation = initialisation
        self._random = random
        self._targets, self._sampling_rates = soft_targets(cohort, rows)
        positives = cohort.truth[rows].count()[1]
        self._tree_count = min(1800, 150 + 4 * positives)
        self._steps = min(
            3000,
            60 + 2 * positives,
            int(_MAX_EPOCHS * self._sampling_rates.sum() / network.BATCH_SIZE) + 30,
        )

    def risks(self, progress: Progress) -> Scores:
        """Return each row's calibrated, out-of-fold probability of being positive."""
        cohort = self._cohort
        rows = self._rows
        # A pretrained network is more accurate than a new one, so the trees then weigh less.
        tree_weight = 0.3 if self._initialisation.pretrained else 0.375
        with progress("Fitting teachers", 1 + 4 * FOLDS) as advance:
            features = self._features(rows)
            advance(1)
            labels = cohort.truth.labels[rows].astype(np.float64)
            logits = tree_weight * self._out_of_fold(
                self._tree_teacher(features, self._targets, 0.35), advance
            )
            logits += tree_weight * self._out_of_fold(
                self._tree_teacher(features, labels, 0.0), advance
            )
            del features
            for _ in range(2):
                logits += (0.5 - tree_weight) * self._out_of_fold(self._network_teacher, advance)
        if self._initialisation.pretrained is not None:
            # The pretrained network, without fine-tuning, steadies teachers that had few positives.
            pretrained = network.new_network(cohort, rows, self._initialisation, self._random)
            logits += network.predict(pretrained, cohort, rows) / 3
        calibration = calibrate(cohort.truth.labels[rows], logits)
        return sigmoid(calibration.slope * logits + calibration.intercept)

    def _out_of_fold(self, teacher: Teacher, advance: Advance) -> Scores:
        folds = self._cohort.folds(FOLDS, self._random)[self._rows]
        logits = np.empty(len(self._rows))
        for fold in range(FOLDS):
            logits[folds == fold] = teacher(folds != fold, folds == fold)
            advance(1)
        return logits

    def _tree_teacher(self, features: Floats, targets: Scores, shift: float) -> Teacher:
        sampled = np.flatnonzero(self._random.random(len(self._rows)) < self._sampling_rates)
        examples = self._features(self._rows[sampled], shift) if shift else features[sampled]

        def teacher(train: Mask, held_out: Mask) -> Scores:
            model = CatBoostClassifier(
                iterations=self._tree_count,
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
            model.fit(examples[train[sampled]], targets[sampled][train[sampled]])
            return np.asarray(model.predict(features[held_out], prediction_type="RawFormulaVal"))

        return teacher

    def _network_teacher(self, train: Mask, held_out: Mask) -> Scores:
        cohort = self._cohort
        rows = self._rows
        model = network.new_network(cohort, rows[train], self._initialisation, self._random)
        training_set = network.TrainingSet(
            rows[train], self._targets[train], self._sampling_rates[train]
        )
        learning_rate = 1e-3 if self._initialisation.pretrained else 3e-3
        schedule = network.Schedule(
            self._steps, learning_rate, weight_decay=0.3, level_shift=0.7, mask_rate=0.05
        )
        network.fit(model, cohort, training_set, schedule, self._random, lambda amount: None)
        return network.predict(model, cohort, rows[held_out])

    def _features(self, rows: Integers, shift: float = 0.0) -> Floats:
        deviations = shift * network.scaling(self._cohort, rows, self._random)[1]
        batches = []
        for _, windows in self._cohort.batches(rows, FEATURE_BATCH_SIZE):
            if shift:
                network.shift_levels(windows.values, deviations, self._random)
            batches.append(teacher_features(windows, self._cohort.builder.variables))
        return np.concatenate(batches)
