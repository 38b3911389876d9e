"""Estimating a method's error from the one data set that it learned from."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.builder import Integers
from bsiwatch_training.comparison.simulated.methods import Method

Estimator = Literal["leave-one-out", "10-fold", "bootstrap", "0.632+"]
TrainTestRows = tuple[Integers, Integers]


def class_errors(wrong: Labels | Scores, labels: Labels) -> Scores:
    """The share of controls, and of cases, that are called wrongly. NaN is one never tested."""
    return np.array([np.nanmean(wrong[~labels]), np.nanmean(wrong[labels])])


class ErrorEstimates:
    """`chosen` has the candidate that each subject is classed by."""

    def __init__(self, method: Method, chosen: Integers, bootstraps: int, seed: int) -> None:
        self._method = method
        self._chosen = chosen
        self._labels = method.subjects.labels
        self._bootstraps = bootstraps
        self._seed = seed
        self._rows = np.arange(len(chosen))
        self._out_of_bag: Scores | None = None

    def errors(self, estimator: Estimator) -> Scores:
        if estimator == "leave-one-out":
            called = self._method.loo_predictions[self._chosen, self._rows]
            return class_errors(called != self._labels, self._labels)
        if estimator == "10-fold":
            return self._tested(self._ten_folds())
        if self._out_of_bag is None:
            self._out_of_bag = self._tested(self._resamples())
        if estimator == "bootstrap":
            return self._out_of_bag
        return plus_632(self._tested([(self._rows, self._rows)]), self._out_of_bag)

    def _ten_folds(self) -> Iterator[TrainTestRows]:
        # Subjects are in random order within their group, so this is a stratified random split.
        for fold in range(10):
            yield self._rows[self._rows % 10 != fold], self._rows[fold::10]

    def _resamples(self) -> Iterator[TrainTestRows]:
        """Each group is resampled alone, until it has two different subjects and leaves one out."""
        random = np.random.default_rng(self._seed)

        def resample(group: Integers) -> Integers:
            while not 1 < len(set(drawn := random.choice(group, len(group)))) < len(group):
                pass
            return drawn

        for _ in range(self._bootstraps):
            drawn = np.concatenate([resample(self._rows[self._labels == each]) for each in (0, 1)])
            yield drawn, np.setdiff1d(self._rows, drawn)

    def _tested(self, splits: Iterable[TrainTestRows]) -> Scores:
        wrong, times = np.zeros((2, len(self._rows)))
        for learned, tested in splits:
            times[tested] += 1
            for candidate in np.unique(self._chosen[tested]):
                rows = tested[self._chosen[tested] == candidate]
                features = self._method.subjects.features[rows]
                called = self._method.predict(int(candidate), learned, features)
                wrong[rows] += called != self._labels[rows]
        return class_errors(wrong / np.where(times, times, np.nan), self._labels)


def plus_632(apparent: Scores, out_of_bag: Scores) -> Scores:
    """Efron and Tibshirani (1997), equation 32, for each class, with the overall error's weight.

    With equal groups, a classifier that knows nothing has an error of one half.
    """
    capped = out_of_bag * 0.5 / max(out_of_bag.mean(), 0.5)
    excess = capped.mean() - apparent.mean()
    overfit = excess / (0.5 - apparent.mean()) if excess > 0 else 0.0
    extra = 0.368 * 0.632 * overfit / (1 - 0.368 * overfit)
    return np.asarray(0.368 * apparent + 0.632 * out_of_bag + (capped - apparent) * extra).clip(
        0, 1
    )
