"""Evidently's default verdicts on the tables in a folder. Run in Evidently's own environment."""

import json
import os
import sys
import warnings
from pathlib import Path

os.environ["DO_NOT_TRACK"] = "1"

import numpy as np
import pandas as pd
from evidently import Report
from evidently.legacy.calculations.stattests import get_stattest
from evidently.legacy.core import ColumnType
from evidently.presets import DataDriftPreset


def drifted(reference: pd.DataFrame, current: pd.DataFrame) -> list[str]:
    """The tests that `DataDriftPreset` chooses, without its plots, which take seconds.

    It refuses an empty column. That counts as a flag here.
    """
    flagged = []
    for name in reference:
        then = reference[name].dropna()
        now = current[name].dropna()
        kind = ColumnType.Categorical if name == "sex" else ColumnType.Numerical
        if now.empty or get_stattest(then, now, kind, None)(then, now, kind, None).drifted:
            flagged.append(name)
    return flagged


def check_against_the_preset(reference: pd.DataFrame, current: pd.DataFrame) -> None:
    names = current.columns[current.notna().any()].intersection(reference.columns)
    report = Report([DataDriftPreset()]).run(current[names], reference[names]).dict()
    assert report["metrics"][0]["value"]["count"] == len(drifted(reference[names], current[names]))


def main(folder: Path) -> None:
    verdicts = {}
    for file in sorted(folder.glob("*.npz")):
        arrays = dict(np.load(file))
        names = arrays.pop("variables")
        tables = {key: pd.DataFrame(each, columns=names) for key, each in arrays.items()}
        reference = tables.pop("reference").dropna(axis=1, how="all")
        if not verdicts:
            check_against_the_preset(reference, next(iter(tables.values())))
        verdicts[file.stem] = {
            "variables": reference.shape[1],
            "flagged": {key: drifted(reference, table) for key, table in tables.items()},
        }
    json.dump(verdicts, sys.stdout)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
