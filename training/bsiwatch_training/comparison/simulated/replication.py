"""One simulated data set, and every method's errors on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sklearn

from bsiwatch.evaluation.metrics import Labels, Scores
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
    method: str
    tuning: Tuning
    estimators: tuple[Estimator, ...]


class Replication(NamedTuple):
    setting: Setting
    number: int

    def name(self, candidate: Candidate) -> str:
        words = (
            *self.setting,
            self.number,
            candidate.method,
            candidate.tuning,
            *candidate.estimators,
        )
        return " ".join(map(str, words))

    def draw(self, seed: int) -> tuple[SimulatedPopulation, Subjects, tuple[Scores, Labels]]:
        """The data set, and fresh subjects, in its standard units. Scaling uses no label."""
        random = seeded_generator(seed, *self.setting, self.number)
        population = SimulatedPopulation.draw(self.setting, random)
        features, labels = population.sample(self.setting.subjects, random)
        fresh, truth = population.sample(FRESH_SUBJECTS, random)
        mean = features.mean(axis=0)
        deviation = features.std(axis=0)
        deviation[deviation == 0] = 1
        subjects = Subjects((features - mean) / deviation, labels)
        return population, subjects, ((fresh - mean) / deviation, truth)

    def run(self, design: Design, candidates: Sequence[Candidate]) -> dict[str, TaskResult]:
        """Each has the controls' and the cases' error, by each estimator and on fresh ones."""
        population, subjects, (fresh, truth) = self.draw(design.seed)
        seed = int(seeded_generator(design.seed, *self.setting, self.number, "fit").integers(2**31))
        found = {}
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            for candidate in candidates:
                tuned = candidate.tuning != "none"
                method = METHODS[candidate.method](subjects, tuned, design.trees, seed)
                best = method.best() if len(method.candidates) > 1 else 0
                nested = candidate.tuning == "nested"
                chosen = method.nested_choices() if nested else np.full(method.count, best)
                estimates = ErrorEstimates(method, chosen, design.bootstraps, seed)
                called = method.predict(best, np.arange(method.count), fresh)
                errors: TaskResult = {each: estimates.errors(each) for each in candidate.estimators}
                errors["fresh"] = class_errors(called != truth, truth)
                found[self.name(candidate)] = {
                    **{name: pair.round(6).tolist() for name, pair in errors.items()},
                    "bayes": population.bayes_error(),
                }
        return found
