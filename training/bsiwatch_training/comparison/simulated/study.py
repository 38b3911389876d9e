"""Running a factorial study, and its table."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import number
from bsiwatch_training.comparison.intervals import NO_WINNER, PairedComparison, mean_interval
from bsiwatch_training.comparison.ledger import TaskResult, open_ledger
from bsiwatch_training.comparison.simulated.design import Design, Part, Tuning
from bsiwatch_training.comparison.simulated.generator import Setting
from bsiwatch_training.comparison.simulated.replication import Candidate, Replication
from bsiwatch_training.progress import Progress, silent

ResultRow = dict[str, Any]


def run_study(
    design: Design, out: Path, jobs: int | None = None, progress: Progress = silent
) -> "StudyResults":
    """Run whatever `out` does not hold yet. Settings and replications can be added between runs."""
    with open_ledger(out, {"kind": "study"} | design.model_dump(exclude={"parts"})) as ledger:
        # Parts may overlap, so each inner dict serves as an ordered set.
        pending: dict[Replication, dict[Candidate, None]] = {}
        for part in design.parts:
            for index, setting in itertools.product(range(part.replications), part.settings()):
                replication = Replication(setting, index)
                for method, tuning in itertools.product(part.methods, part.tuning):
                    candidate = Candidate(method, tuning, tuple(part.estimators))
                    if replication.name(candidate) not in ledger.results:
                        pending.setdefault(replication, {})[candidate] = None
        tasks = (
            partial(replication.run, design, list(candidates))
            for replication, candidates in pending.items()
        )
        with progress("Simulating", sum(map(len, pending.values()))) as advance:
            ledger.run(tasks, jobs, advance)
    return StudyResults(design, ledger.results)


class StudyResults:
    """The errors from every data set of a finished study, and their summary as a table."""

    def __init__(self, design: Design, results: Mapping[str, TaskResult]) -> None:
        self.design = design
        self._results = results

    def values(self, part: Part, setting: Setting, method: str, tuning: Tuning, key: str) -> Scores:
        """Return a row for each replication: the controls' and the cases' error.

        `key` is an estimator or "fresh". With "bayes", each row is the Bayes error, or NaN.
        """
        candidate = Candidate(method, tuning, tuple(part.estimators))
        names = (Replication(setting, index).name(candidate) for index in range(part.replications))
        return np.array([self._results[name][key] for name in names], np.float64)

    def rows(self, part: Part) -> Iterator[ResultRow]:
        """Yield a row for each combination of setting, tuning, estimator and method."""
        for setting, tuning, estimator in itertools.product(
            part.settings(), part.tuning, part.estimators
        ):
            by_method = {
                method: self.values(part, setting, method, tuning, estimator)
                for method in part.methods
            }
            comparison = PairedComparison.of(
                {method: -errors.mean(axis=1) for method, errors in by_method.items()}
            )
            for method, errors in by_method.items():
                fresh = self.values(part, setting, method, tuning, "fresh").mean(axis=1)
                row: ResultRow = {"part": part.name, **setting._asdict(), "tuning": tuning}
                row |= {"estimator": estimator, "method": method, "replications": len(errors)}
                for name, values in (
                    ("error", errors.mean(axis=1)),
                    ("sensitivity", 1 - errors[:, 1]),
                    ("specificity", 1 - errors[:, 0]),
                    ("fresh_error", fresh),
                    ("bias", errors.mean(axis=1) - fresh),
                ):
                    mean = mean_interval(values)
                    row[name] = number(mean.value, 5)
                    row[f"{name}_se"] = number(mean.standard_error, 5)
                bayes = self.values(part, setting, method, tuning, "bayes")
                row["bayes_error"] = number(bayes.mean(), 5)
                row |= comparison.gaps[method].figures("behind_best")
                yield row | {"winner": comparison.winner() or NO_WINNER}
