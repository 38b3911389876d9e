"""One simulated data set, and every method's errors on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sklearn

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch_training.comparison.ledger import Result, generator_for
from bsiwatch_training.comparison.simulated.design import Design, Tuning
from bsiwatch_training.comparison.simulated.estimators import Estimates, Estimator, class_errors
from bsiwatch_training.comparison.simulated.generator import Population, Setting
from bsiwatch_training.comparison.simulated.methods import METHODS, Subjects

FRESH_SUBJECTS = 400


class Candidate(NamedTuple):
    method: str
    tuning: Tuning
    estimators: tuple[Estimator, ...]


class Replication(NamedTuple):
    setting: Setting
    number: int

    def name(self, entrant: Candidate) -> str:
        words = (*self.setting, self.number, entrant.method, entrant.tuning, *entrant.estimators)
        return " ".join(map(str, words))

    def draw(self, seed: int) -> tuple[Population, Subjects, tuple[Scores, Labels]]:
        """The data set, and fresh subjects, in its standard units. Scaling uses no label."""
        random = generator_for(seed, *self.setting, self.number)
        population = Population.draw(self.setting, random)
        features, labels = population.sample(self.setting.subjects, random)
        fresh, truth = population.sample(FRESH_SUBJECTS, random)
        mean = features.mean(axis=0)
        deviation = features.std(axis=0)
        deviation[deviation == 0] = 1
        subjects = Subjects((features - mean) / deviation, labels)
        return population, subjects, ((fresh - mean) / deviation, truth)

    def run(self, design: Design, entrants: Sequence[Candidate]) -> dict[str, Result]:
        """Each has the controls' and the cases' error, by each estimator and on fresh ones."""
        population, subjects, (fresh, truth) = self.draw(design.seed)
        seed = int(generator_for(design.seed, *self.setting, self.number, "fit").integers(2**31))
        found = {}
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            for entrant in entrants:
                tuned = entrant.tuning != "none"
                method = METHODS[entrant.method](subjects, tuned, design.trees, seed)
                best = method.best() if len(method.candidates) > 1 else 0
                nested = entrant.tuning == "nested"
                chosen = method.blind_choices() if nested else np.full(method.count, best)
                estimates = Estimates(method, chosen, design.bootstraps, seed)
                called = method.predict(best, np.arange(method.count), fresh)
                errors: Result = {each: estimates.errors(each) for each in entrant.estimators}
                errors["fresh"] = class_errors(called != truth, truth)
                found[self.name(entrant)] = {
                    **{name: pair.round(6).tolist() for name, pair in errors.items()},
                    "bayes": population.bayes_error(),
                }
        return found
