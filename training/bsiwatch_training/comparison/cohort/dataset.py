"""What is compared on: patients, whether they come with time series or as rows of a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
from sklearn.model_selection import StratifiedKFold

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.builder import Floats, Integers


@dataclass(frozen=True)
class Examples:
    """A missing feature is NaN. A row's weight is how many it stands for, where rows are sampled.

    `icu_hours` is zero throughout unless the question is hourly.
    """

    features: Floats
    labels: Labels
    patients: Integers
    weights: Scores
    icu_hours: Integers

    def __getitem__(self, rows: Integers | Labels) -> "Examples":
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))


class Fold(ABC):
    """Some patients to learn from and others to test on. It can be sent to a process."""

    @abstractmethod
    def train_examples(self) -> Examples: ...

    @abstractmethod
    def test_examples(self) -> Examples: ...

    def recipe_scores(self, recipe: str, seed: int) -> Scores:
        """A transformer's scores for the test examples. Only time series have them."""
        raise NotImplementedError


class Dataset(ABC):
    """`positive` and `negative` say whether each patient has a row of that kind.

    `digest` changes whenever the data does. `notes` say what was done to the source.
    """

    positive: Labels
    negative: Labels
    digest: str
    outcome: str
    credit: str
    notes: list[str]
    hourly = False
    recipes: tuple[str, ...] = ()

    @abstractmethod
    def fold(self, learned: Integers, tested: Integers, seed: int) -> Fold:
        """Both are patients. Which rows are tested must not depend on the model."""


def patient_folds(positive: Labels, count: int, seed: int) -> Iterator[tuple[Integers, Integers]]:
    """Patients to learn from and to test on, with the positive ones shared out evenly."""
    # If one kind is too rare to reach every fold, there is nothing to even out.
    kinds = positive & (np.bincount(positive, minlength=2).min() >= count)
    yield from StratifiedKFold(count, shuffle=True, random_state=seed).split(kinds, kinds)


def sample_rows(labels: Labels, most: int, random: np.random.Generator) -> tuple[Integers, Scores]:
    """Up to `most` rows and their weights. The rarer class is kept whole, up to a third of them."""
    rare, common = sorted((np.flatnonzero(labels), np.flatnonzero(~labels)), key=len)
    few = random.permutation(rare)[: max(most // 3, most * len(rare) // max(len(labels), 1))]
    many = random.permutation(common)[: most - len(few)]
    weights = np.zeros(len(labels))
    for kept, every in ((few, rare), (many, common)):
        weights[kept] = len(every) / max(len(kept), 1)
    rows = np.flatnonzero(weights)
    return rows, weights[rows]
