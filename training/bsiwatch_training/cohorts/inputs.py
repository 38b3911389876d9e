"""Which variables a model takes, and how much recent data it needs to give a score."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bsiwatch.clinical.catalogue import RECENT_HOURS, Catalogue, variable_code
from bsiwatch.clinical.charts import Chart
from bsiwatch.scoring.manifest import Input, Sufficiency
from bsiwatch_training.errors import TrainingError

_MIN_SHARE = 0.02
# Peng et al. keep a lab only if over 60% of patients have it, and look back 48 hours in all.
_PAPER_LAB_SHARE = 0.6
_PAPER_CARRY_HOURS = 24
PAPER_VARIABLES = (
    *("heart_rate", "sbp", "dbp", "map", "respiratory_rate", "temperature", "spo2", "hematocrit"),
    *("glucose", "bun", "creatinine", "calcium", "wbc", "platelets", "hemoglobin", "anion_gap"),
    *("bicarbonate", "chloride", "sodium", "potassium", "lactate", "pt", "ptt"),
)


def choose_inputs(
    charts: Sequence[Chart], catalogue: Catalogue, recipe: str, kept: Sequence[Input] = ()
) -> list[Input]:
    """`charts` are the training patients'. `kept` are a starting bundle's, and come first."""
    counts = Counter(code for chart in charts for code in np.unique(chart.changes["code"]).tolist())
    inputs = {each.name: each for each in kept}
    for each in catalogue:
        share = counts[variable_code(each.name)] / max(len(charts), 1)
        carry = RECENT_HOURS[each.kind]
        wanted = share >= _MIN_SHARE and each.name not in catalogue.unavailable
        if recipe == "paper":
            carry = _PAPER_CARRY_HOURS
            wanted &= each.name in PAPER_VARIABLES and (
                each.kind != "lab" or share > _PAPER_LAB_SHARE
            )
        if wanted:
            inputs.setdefault(each.name, Input(name=each.name, unit=each.unit, carry_hours=carry))
    if not inputs:
        raise TrainingError(
            "no variable is measured often enough to train on: see bsiwatch inspect"
        )
    return list(inputs.values())


def never_measured(charts: Sequence[Chart], inputs: Sequence[Input]) -> list[str]:
    """The inputs that no chart has a value of."""
    lacking = {variable_code(variable.name): variable.name for variable in inputs}
    for chart in charts:
        for code in np.unique(chart.changes["code"]).tolist():
            lacking.pop(code, None)
        if not lacking:
            break
    return list(lacking.values())


def choose_sufficiency(
    inputs: Sequence[Input], catalogue: Catalogue, latest_only: bool
) -> Sufficiency:
    """Three vital signs in 6 hours or, for a model that has too few, five of its inputs in 24."""
    vitals = [each.name for each in inputs if catalogue[each.name].kind == "vital"]
    if len(vitals) >= 3 and not latest_only:
        return Sufficiency(variables=vitals, at_least=3, within_hours=6)
    names = [each.name for each in inputs]
    return Sufficiency(variables=names, at_least=min(5, (len(names) + 1) // 2), within_hours=24)
