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
from bsiwatch_training.comparison.simulated.design import Design, Part
from bsiwatch_training.comparison.simulated.generator import Setting
from bsiwatch_training.comparison.simulated.replication import Candidate, Replication
from bsiwatch_training.progress import Progress, silent

ResultRow = dict[str, Any]


def run_study(
    design: Design, out: Path, jobs: int | None = None, progress: Progress = silent
) -> "StudyResults":
    """Do whatever `out` does not hold yet. Settings and replications can be added between runs."""
    with open_ledger(out, {"kind": "study"} | design.model_dump(exclude={"parts"})) as ledger:
        waiting: dict[Replication, dict[Candidate, None]] = {}
        for part in design.parts:
            for count, setting in itertools.product(range(part.replications), part.settings()):
                replication = Replication(setting, count)
                for method, tuning in itertools.product(part.methods, part.tuning):
                    candidate = Candidate(method, tuning, tuple(part.estimators))
                    if replication.name(candidate) not in ledger.results:
                        waiting.setdefault(replication, {})[candidate] = None
        pieces = (partial(each.run, design, list(own)) for each, own in waiting.items())
        with progress("Simulating", sum(map(len, waiting.values()))) as advance:
            ledger.run(pieces, jobs, advance)
    return StudyResults(design, ledger.results)


class StudyResults:
    def __init__(self, design: Design, results: Mapping[str, TaskResult]) -> None:
        self.design = design
        self._results = results

    def values(self, part: Part, setting: Setting, method: str, tuning: Any, name: str) -> Scores:
        """A row for each replication: the controls' and the cases' error, or the Bayes error."""
        candidate = Candidate(method, tuning, tuple(part.estimators))
        names = (Replication(setting, count).name(candidate) for count in range(part.replications))
        return np.array([self._results[each][name] for each in names], np.float64)

    def rows(self, part: Part) -> Iterator[ResultRow]:
        for setting, tuning, estimator in itertools.product(
            part.settings(), part.tuning, part.estimators
        ):
            errors = {e: self.values(part, setting, e, tuning, estimator) for e in part.methods}
            contest = PairedComparison.of({name: -own.mean(axis=1) for name, own in errors.items()})
            for method, own in errors.items():
                fresh = self.values(part, setting, method, tuning, "fresh").mean(axis=1)
                row: ResultRow = {"part": part.name, **setting._asdict(), "tuning": tuning}
                row |= {"estimator": estimator, "method": method, "replications": len(own)}
                for name, values in (
                    ("error", own.mean(axis=1)),
                    ("sensitivity", 1 - own[:, 1]),
                    ("specificity", 1 - own[:, 0]),
                    ("fresh_error", fresh),
                    ("bias", own.mean(axis=1) - fresh),
                ):
                    mean = mean_interval(values)
                    row[name], row[f"{name}_se"] = (number(each, 5) for each in mean[:2])
                bayes = self.values(part, setting, method, tuning, "bayes")
                row["bayes_error"] = number(bayes.mean(), 5)
                row |= contest.behind[method].figures("behind_best")
                yield row | {"winner": contest.winner() or NO_WINNER}
