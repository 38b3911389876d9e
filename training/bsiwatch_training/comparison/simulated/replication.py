"""One simulated data set, and every method's errors on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sklearn

from bsiwatch_training.comparison.ledger import TaskResult, seeded_generator
from bsiwatch_training.comparison.simulated.design import Design, Tuning
from bsiwatch_training.comparison.simulated.estimators import (
    ErrorEstimates,
    Estimator,
    class_errors,
)
from bsiwatch_training.comparison.simulated.generator import Setting, SimulatedPopulation
from bsiwatch_training.comparison.simulated.methods import METHODS, Subjects

FRESH_SUBJECTS = 400


class Candidate(NamedTuple):
    """A method to evaluate, with how it is tuned and how its error is estimated."""

    method: str
    tuning: Tuning
    estimators: tuple[Estimator, ...]


class Replication(NamedTuple):
    """One of a setting's data sets, which its number and the study's seed determine."""

    setting: Setting
    number: int

    def name(self, candidate: Candidate) -> str:
        """Return the name of a candidate's result for this data set in the ledger."""
        method, tuning, estimators = candidate
        return " ".join(map(str, (*self.setting, self.number, method, tuning, *estimators)))

    def draw(self, seed: int) -> tuple[SimulatedPopulation, Subjects, Subjects]:
        """Return the population, the data set, and fresh subjects to measure the true error on.

        Both samples are standardised by the data set's means and deviations, without its labels.
        """
        random = seeded_generator(seed, *self.setting, self.number)
        population = SimulatedPopulation.draw(self.setting, random)
        features, labels = population.sample(self.setting.subjects, random)
        fresh_features, fresh_labels = population.sample(FRESH_SUBJECTS, random)
        mean = features.mean(axis=0)
        deviation = features.std(axis=0)
        deviation[deviation == 0] = 1
        subjects = Subjects((features - mean) / deviation, labels)
        return population, subjects, Subjects((fresh_features - mean) / deviation, fresh_labels)

    def run(self, design: Design, candidates: Sequence[Candidate]) -> dict[str, TaskResult]:
        """Return each candidate's errors in controls and cases, by estimator and on fresh data."""
        population, subjects, fresh = self.draw(design.seed)
        seed = int(seeded_generator(design.seed, *self.setting, self.number, "fit").integers(2**31))
        results = {}
        # At these sizes, scikit-learn's checks take longer than its fits.
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            for candidate in candidates:
                tuned = candidate.tuning != "none"
                method = METHODS[candidate.method](subjects, tuned, design.trees, seed)
                best_index = method.best_index() if len(method.grid) > 1 else 0
                if candidate.tuning == "nested":
                    grid_indices = method.nested_choices()
                else:
                    grid_indices = np.full(method.subject_count, best_index)
                estimates = ErrorEstimates(method, grid_indices, design.bootstraps, seed)
                predicted = method.predict(
                    best_index, np.arange(method.subject_count), fresh.features
                )
                errors: TaskResult = {name: estimates.errors(name) for name in candidate.estimators}
                errors["fresh"] = class_errors(predicted != fresh.labels, fresh.labels)
                results[self.name(candidate)] = {
                    **{name: pair.round(6).tolist() for name, pair in errors.items()},
                    "bayes": population.bayes_error(),
                }
        return results
