"""Fitting and calibrating the served network from its teachers' risks."""

import numpy as np

from bsiwatch.evaluation.metrics import calibration_line
from bsiwatch.scoring.manifest import Calibration
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.fitting import network
from bsiwatch_training.fitting.targets import NEGATIVE_SHARE
from bsiwatch_training.fitting.teachers import Teachers
from bsiwatch_training.progress import Progress
from bsiwatch_training.recipes.pairwise import PairwiseTransformer

_CALIBRATION_ROWS = 300_000
_BACKGROUND_ROWS = 100_000


def distil(
    cohort: Cohort, rows: Integers, seed: int, progress: Progress
) -> tuple[PairwiseTransformer, Calibration]:
    random = np.random.default_rng(seed)
    risks = Teachers(cohort, rows, random).risks(progress)

    # Risky rows are drawn more often. That shifts the logit by a constant; calibration undoes it.
    chances = risks + NEGATIVE_SHARE * (1 - risks)
    lessons = network.Lessons(rows, risks / chances, chances)
    schedule = network.Schedule(int(np.clip(len(rows) / 40, 300, 24_000)), 2e-3, weight_decay=0.05)
    student = network.new_network(cohort, rows, random)
    with progress("Fitting the transformer", schedule.steps) as advance:
        network.fit(student, cohort, lessons, schedule, random, advance)

    # Against the labels, the student's own training rows would flatter its slope. The teachers'
    # risks are out of fold and calibrated, so they stand for the labels of unseen patients.
    some = random.permutation(len(rows))[:_CALIBRATION_ROWS]
    slope, intercept = calibration_line(risks[some], network.predict(student, cohort, rows[some]))
    student.set_background(network.tensors(cohort, rows[some[:_BACKGROUND_ROWS]]))
    return student.cpu(), Calibration(slope=slope, intercept=intercept)
