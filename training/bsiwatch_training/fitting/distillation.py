"""Fitting and calibrating the served network from its teachers' risks."""

import numpy as np

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.scoring.manifest import Calibration
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.fitting import network
from bsiwatch_training.fitting.calibration import calibrate
from bsiwatch_training.fitting.constraints import Penalties
from bsiwatch_training.fitting.targets import negative_sampling_rate
from bsiwatch_training.fitting.teachers import Teachers
from bsiwatch_training.progress import Progress
from bsiwatch_training.recipes.pairwise import PairwiseTransformer

# However few the rows, the constraints take this many steps to learn.
MIN_STEPS = 1500
_MAX_STEPS = 24_000
_MAX_CALIBRATION_ROWS = 300_000
_MAX_BACKGROUND_ROWS = 100_000


def distil(
    cohort: Cohort,
    rows: Integers,
    initialisation: network.Initialisation,
    catalogue: Catalogue,
    seed: int,
    progress: Progress,
) -> tuple[PairwiseTransformer, Calibration]:
    """Fit the `default` recipe on these rows, and return its network and calibration."""
    random = np.random.default_rng(seed)
    risks = Teachers(cohort, rows, initialisation, random).risks(progress)

    # Risky rows are drawn more often. That shifts the logit by a constant; calibration undoes it.
    sampling_rates = risks + negative_sampling_rate(cohort) * (1 - risks)
    training_set = network.TrainingSet(rows, risks / sampling_rates, sampling_rates)
    steps = int(np.clip(len(rows) / 40, MIN_STEPS, _MAX_STEPS))
    schedule = network.Schedule(steps, 4e-3, weight_decay=0.05)
    penalties = Penalties(cohort.builder, catalogue, steps)
    student = network.new_network(cohort, rows, initialisation, random)
    student.timed[penalties.variants.vitals] = 0
    with progress("Fitting the transformer", schedule.steps) as advance:
        network.fit(student, cohort, training_set, schedule, random, advance, penalties)

    # Against the labels, the student's own training rows would overstate its slope. The teachers'
    # risks are out of fold and calibrated, so they stand for the labels of unseen patients.
    sample = random.permutation(len(rows))[:_MAX_CALIBRATION_ROWS]
    calibration = calibrate(risks[sample], network.predict(student, cohort, rows[sample]))

    # The mean logit of all windows gives half their mean risk. With these weights it gives the mean
    # risk, so averaging a variable out does not make every patient look safer.
    weights = np.sqrt(risks) / np.sqrt(risks).sum()
    background = random.choice(rows, min(_MAX_BACKGROUND_ROWS, 2 * len(rows)), p=weights)
    student.set_background(network.tensor_batches(cohort, background))
    return student.cpu(), calibration
