"""Which variables a model takes, and how much recent data it needs to give a score."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bsiwatch.clinical.catalogue import RECENT_HOURS, Catalogue, variable_code
from bsiwatch.clinical.charts import Chart
from bsiwatch.scoring.manifest import Input, Sufficiency
from bsiwatch_training.errors import TrainingError

_MIN_PATIENT_SHARE = 0.02
# Peng et al. keep a lab only if over 60% of patients have it, and look back 48 hours in all.
_PAPER_LAB_SHARE = 0.6
_PAPER_CARRY_HOURS = 24
PAPER_VARIABLES = (
    "heart_rate",
    "sbp",
    "dbp",
    "map",
    "respiratory_rate",
    "temperature",
    "spo2",
    "hematocrit",
    "glucose",
    "bun",
    "creatinine",
    "calcium",
    "wbc",
    "platelets",
    "hemoglobin",
    "anion_gap",
    "bicarbonate",
    "chloride",
    "sodium",
    "potassium",
    "lactate",
    "pt",
    "ptt",
)


def choose_inputs(
    charts: Sequence[Chart], catalogue: Catalogue, recipe: str, inherited: Sequence[Input] = ()
) -> list[Input]:
    """Return the variables that enough of the training patients' `charts` have.

    The `inherited` inputs of a bundle that is being fine-tuned are always kept, and come first.
    """
    counts = Counter(code for chart in charts for code in np.unique(chart.changes["code"]).tolist())
    inputs = {variable.name: variable for variable in inherited}
    for variable in catalogue:
        name = variable.name
        share = counts[variable_code(name)] / max(len(charts), 1)
        carry_hours = RECENT_HOURS[variable.kind]
        include = share >= _MIN_PATIENT_SHARE and name not in catalogue.unavailable
        if recipe == "paper":
            carry_hours = _PAPER_CARRY_HOURS
            include &= name in PAPER_VARIABLES
            include &= variable.kind != "lab" or share > _PAPER_LAB_SHARE
        if include:
            inputs.setdefault(name, Input(name=name, unit=variable.unit, carry_hours=carry_hours))
    if not inputs:
        raise TrainingError(
            "no variable is measured often enough to train on: see bsiwatch inspect"
        )
    return list(inputs.values())


def never_measured(charts: Sequence[Chart], inputs: Sequence[Input]) -> list[str]:
    """Return the names of the inputs that no chart has a value of."""
    unseen = {variable_code(variable.name): variable.name for variable in inputs}
    for chart in charts:
        for code in np.unique(chart.changes["code"]).tolist():
            unseen.pop(code, None)
        if not unseen:
            break
    return list(unseen.values())


def choose_sufficiency(
    inputs: Sequence[Input], catalogue: Catalogue, latest_only: bool
) -> Sufficiency:
    """Return how much recent data a window needs to be scored.

    That is three vital signs in 6 hours or, for a model that has too few, five inputs in 24.
    """
    names = [variable.name for variable in inputs]
    vitals = [name for name in names if catalogue[name].kind == "vital"]
    if len(vitals) >= 3 and not latest_only:
        return Sufficiency(variables=vitals, at_least=3, within_hours=6)
    return Sufficiency(variables=names, at_least=min(5, (len(names) + 1) // 2), within_hours=24)
