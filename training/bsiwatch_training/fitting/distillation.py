"""Fitting and calibrating the served network from its teachers' risks."""

import numpy as np

from bsiwatch.scoring.manifest import Calibration
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.fitting import network
from bsiwatch_training.fitting.calibration import calibrate
from bsiwatch_training.fitting.targets import negative_share
from bsiwatch_training.fitting.teachers import Teachers
from bsiwatch_training.progress import Progress
from bsiwatch_training.recipes.pairwise import PairwiseTransformer

_CALIBRATION_ROWS = 300_000
_BACKGROUND_ROWS = 100_000


def distil(
    cohort: Cohort, rows: Integers, origin: network.Origin, seed: int, progress: Progress
) -> tuple[PairwiseTransformer, Calibration]:
    random = np.random.default_rng(seed)
    risks = Teachers(cohort, rows, origin, random).risks(progress)

    # Risky rows are drawn more often. That shifts the logit by a constant; calibration undoes it.
    chances = risks + negative_share(cohort) * (1 - risks)
    lessons = network.Lessons(rows, risks / chances, chances)
    steps = int(np.clip(len(rows) / 40, np.clip(len(rows) / 8, 200, 1500), 24_000))
    schedule = network.Schedule(steps, 2e-3, weight_decay=0.05)
    student = network.new_network(cohort, rows, origin, random)
    with progress("Fitting the transformer", schedule.steps) as advance:
        network.fit(student, cohort, lessons, schedule, random, advance)

    # Against the labels, the student's own training rows would flatter its slope. The teachers'
    # risks are out of fold and calibrated, so they stand for the labels of unseen patients.
    some = random.permutation(len(rows))[:_CALIBRATION_ROWS]
    calibration = calibrate(risks[some], network.predict(student, cohort, rows[some]))
    student.set_background(network.tensors(cohort, rows[some[:_BACKGROUND_ROWS]]))
    return student.cpu(), calibration
