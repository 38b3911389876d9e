"""Estimating a method's error from the one data set that it learned from."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.builder import Integers
from bsiwatch_training.comparison.simulated.methods import Method

Estimator = Literal["leave-one-out", "10-fold", "bootstrap", "0.632+"]
TrainTestRows = tuple[Integers, Integers]


def class_errors(wrong: Labels | Scores, labels: Labels) -> Scores:
    """Return the error rates of controls and of cases. NaN in `wrong` is a subject never tested."""
    return np.array([np.nanmean(wrong[~labels]), np.nanmean(wrong[labels])])


class ErrorEstimates:
    """One method's error on one data set, by each resampling estimator.

    `grid_indices` has, for each subject, the index of the parameters that classify them.
    """

    def __init__(self, method: Method, grid_indices: Integers, bootstraps: int, seed: int) -> None:
        self._method = method
        self._grid_indices = grid_indices
        self._labels = method.subjects.labels
        self._bootstraps = bootstraps
        self._seed = seed
        self._rows = np.arange(len(grid_indices))

    def errors(self, estimator: Estimator) -> Scores:
        """Return the estimated error rates of controls and of cases."""
        if estimator == "leave-one-out":
            predicted = self._method.loo_predictions[self._grid_indices, self._rows]
            return class_errors(predicted != self._labels, self._labels)
        if estimator == "10-fold":
            return self._test_errors(self._ten_folds())
        if estimator == "bootstrap":
            return self._out_of_bag_errors
        return plus_632(self._test_errors([(self._rows, self._rows)]), self._out_of_bag_errors)

    @cached_property
    def _out_of_bag_errors(self) -> Scores:
        return self._test_errors(self._resamples())

    def _ten_folds(self) -> Iterator[TrainTestRows]:
        # Subjects are in random order within their group, so this is a stratified random split.
        for fold in range(10):
            yield self._rows[self._rows % 10 != fold], self._rows[fold::10]

    def _resamples(self) -> Iterator[TrainTestRows]:
        """Yield stratified bootstrap samples, each with the subjects that it left out.

        Each group is drawn again until it has two different subjects and leaves one out.
        """
        random = np.random.default_rng(self._seed)

        def resample(group: Integers) -> Integers:
            while True:
                sample = random.choice(group, len(group))
                if 1 < len(set(sample)) < len(group):
                    return sample

        for _ in range(self._bootstraps):
            controls = resample(self._rows[~self._labels])
            cases = resample(self._rows[self._labels])
            train = np.concatenate([controls, cases])
            yield train, np.setdiff1d(self._rows, train)

    def _test_errors(self, splits: Iterable[TrainTestRows]) -> Scores:
        mistakes = np.zeros(len(self._rows))
        tests = np.zeros(len(self._rows))
        for train, test in splits:
            tests[test] += 1
            for grid_index in np.unique(self._grid_indices[test]):
                rows = test[self._grid_indices[test] == grid_index]
                features = self._method.subjects.features[rows]
                predicted = self._method.predict(int(grid_index), train, features)
                mistakes[rows] += predicted != self._labels[rows]
        return class_errors(mistakes / np.where(tests, tests, np.nan), self._labels)


def plus_632(apparent: Scores, out_of_bag: Scores) -> Scores:
    """Return the 0.632+ error of each class, with the weight that the overall error gives.

    This is equation 32 of Efron and Tibshirani (1997). With equal groups, a classifier that knows
    nothing has an error of one half.
    """
    capped = out_of_bag * 0.5 / max(out_of_bag.mean(), 0.5)
    excess = capped.mean() - apparent.mean()
    overfit = excess / (0.5 - apparent.mean()) if excess > 0 else 0.0
    extra_weight = 0.368 * 0.632 * overfit / (1 - 0.368 * overfit)
    errors = 0.368 * apparent + 0.632 * out_of_bag + (capped - apparent) * extra_weight
    return np.asarray(errors).clip(0, 1)
