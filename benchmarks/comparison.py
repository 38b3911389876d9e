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
TREES = 100  # scikit-learn's default, on both sides


def main() -> None:
    design = Design(trees=TREES, parts=[Part(subjects=[10], features=[1])])
    total: Counter[str] = Counter()
    for name in ("lda", "svm", "knn", "forest"):
        own: Counter[str] = Counter()
        for setting in SETTINGS:
            replication = Replication(setting, 0)
            subjects = replication.draw(design.seed)[1]
            method = METHODS[name](subjects, True, TREES, 0)
            started = time.process_time()
            theirs, best = grid_search(method)
            own["plain"] += time.process_time() - started
            # Ours is all of a study's work: it also draws the data, and tests on fresh subjects.
            for tuning in ("same-data", "nested"):
                started = time.process_time()
                replication.run(design, [Candidate(name, tuning, ("leave-one-out",))])
                own[tuning] += time.process_time() - started
            own["answers"] += theirs.size
            own["same"] += int((method.loo_predictions == theirs).sum())
            own["choices"] += method.best() == best
            if name == "forest":
                again, other = grid_search(METHODS[name](subjects, True, TREES, 1))
                own["rechosen"] += other == best
                own["reseeded"] += int(np.sum(again == theirs))
        total.update(own)
        print(
            f"{name}: {ratios(own)}; {own['same']} of {own['answers']} answers and "
            f"{own['choices']} of {len(SETTINGS)} choices are the same",
            flush=True,
        )
    print(
        f"scikit-learn's forest with another seed shares {own['reseeded']} of its own answers, "
        f"and {own['rechosen']} of its choices"
    )
    print(f"The whole study: {ratios(total)}")


def ratios(seconds: Counter[str]) -> str:
    plain, same, nested = (seconds[each] for each in ("plain", "same-data", "nested"))
    return (
        f"GridSearchCV {plain:.2f} s, ours {same:.3f} s, ratio {plain / same:.0f} "
        f"(with nested tuning {nested:.3f} s, ratio {plain / nested:.0f})"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
