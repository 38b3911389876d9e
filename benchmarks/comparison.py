"""A tuned leave-one-out study beside GridSearchCV with LeaveOneOut: CPU time, on one thread."""

import time
from collections import Counter

import numpy as np
from threadpoolctl import threadpool_limits

from bsiwatch_training.comparison.simulated.design import Design, Part
from bsiwatch_training.comparison.simulated.generator import Setting
from bsiwatch_training.comparison.simulated.methods import METHODS
from bsiwatch_training.comparison.simulated.replication import Candidate, Replication
from tests.support.searching import grid_search

SETTINGS = (Setting(20, 50), Setting(50, 25), Setting(100, 50))
TREES = 100  # Both sides use scikit-learn's default.


def main() -> None:
    design = Design(trees=TREES, parts=[Part(subjects=[10], features=[1])])
    totals: Counter[str] = Counter()
    for name in ("lda", "svm", "knn", "forest"):
        counts: Counter[str] = Counter()
        for setting in SETTINGS:
            replication = Replication(setting, 0)
            _, subjects, _ = replication.draw(design.seed)
            method = METHODS[name](subjects, True, TREES, 0)
            started = time.process_time()
            expected, expected_index = grid_search(method)
            counts["grid_search"] += time.process_time() - started
            # Ours is all of a study's work: it also draws the data, and tests on fresh subjects.
            for tuning in ("same-data", "nested"):
                started = time.process_time()
                replication.run(design, [Candidate(name, tuning, ("leave-one-out",))])
                counts[tuning] += time.process_time() - started
            counts["answers"] += expected.size
            counts["same_answers"] += int((method.loo_predictions == expected).sum())
            counts["same_choices"] += method.best_index() == expected_index
            if name == "forest":
                reseeded, reseeded_index = grid_search(METHODS[name](subjects, True, TREES, 1))
                counts["reseeded_choices"] += reseeded_index == expected_index
                counts["reseeded_answers"] += int(np.sum(reseeded == expected))
        totals.update(counts)
        print(
            f"{name}: {ratios(counts)}; {counts['same_answers']} of {counts['answers']} answers "
            f"and {counts['same_choices']} of {len(SETTINGS)} choices are the same",
            flush=True,
        )
    print(
        f"scikit-learn's forest with another seed shares {totals['reseeded_answers']} of its own "
        f"answers, and {totals['reseeded_choices']} of its choices"
    )
    print(f"The whole study: {ratios(totals)}")


def ratios(seconds: Counter[str]) -> str:
    baseline = seconds["grid_search"]
    same_data = seconds["same-data"]
    nested = seconds["nested"]
    return (
        f"GridSearchCV {baseline:.2f} s, ours {same_data:.3f} s, ratio {baseline / same_data:.0f} "
        f"(with nested tuning {nested:.3f} s, ratio {baseline / nested:.0f})"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
