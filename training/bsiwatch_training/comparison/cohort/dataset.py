"""The data that models are compared on, whether it is time series or the rows of a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
from sklearn.model_selection import StratifiedKFold

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.builder import Floats, Integers


@dataclass(frozen=True)
class Examples:
    """A feature matrix, with each row's label, patient, weight and ICU hour.

    A missing feature is NaN. Where rows are sampled, a row's weight is how many it stands for.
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
    """One split into training and test patients. It can be pickled and sent to a worker."""

    @abstractmethod
    def train_examples(self) -> Examples: ...

    @abstractmethod
    def test_examples(self) -> Examples: ...


class RecipeFold(Fold):
    """A fold of time series, on which the transformer recipes can be fitted too."""

    @abstractmethod
    def recipe_scores(self, recipe: str, seed: int) -> Scores:
        """Fit a recipe on the training patients, and return its scores for `test_examples`."""


class Dataset(ABC):
    """The patients that models are compared on.

    `positive` and `negative` say whether each patient has a row of that kind. `digest` changes
    whenever the data does. `notes` say what was done to the source. A dataset that offers
    `recipes` gives folds that are `RecipeFold`s.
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
    def fold(self, train_patients: Integers, test_patients: Integers, seed: int) -> Fold:
        """Return the fold of these patients. Its test rows must not depend on the model."""


def reported_metrics(hourly: bool) -> tuple[str, ...]:
    return ("auroc", "hour_matched_auroc", "auprc") if hourly else ("auroc", "auprc")


def patient_folds(positive: Labels, count: int, seed: int) -> Iterator[tuple[Integers, Integers]]:
    """Yield each fold's training and test patients, stratified by outcome."""
    # A class that is too rare to reach every fold cannot be stratified.
    stratify = np.bincount(positive, minlength=2).min() >= count
    strata = positive if stratify else np.zeros_like(positive)
    yield from StratifiedKFold(count, shuffle=True, random_state=seed).split(strata, strata)


def sample_rows(
    labels: Labels, max_rows: int, random: np.random.Generator
) -> tuple[Integers, Scores]:
    """Return a sample of up to `max_rows` rows, and their weights.

    The rarer class is kept whole, up to a third of the sample or its own share if that is more.
    """
    rare, common = sorted((np.flatnonzero(labels), np.flatnonzero(~labels)), key=len)
    max_rare = max(max_rows // 3, max_rows * len(rare) // max(len(labels), 1))
    rare_sample = random.permutation(rare)[:max_rare]
    common_sample = random.permutation(common)[: max_rows - len(rare_sample)]
    weights = np.zeros(len(labels))
    weights[rare_sample] = len(rare) / max(len(rare_sample), 1)
    weights[common_sample] = len(common) / max(len(common_sample), 1)
    rows = np.flatnonzero(weights)
    return rows, weights[rows]
