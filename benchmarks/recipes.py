"""Both recipes on real PhysioNet 2019 stays. Usage: recipes.py PHYSIONET_FOLDER [leads|sites]"""

import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.support.processes import run

STAYS, POSITIVE, DRAWS = 2408, 149, 5
Report = dict[str, Any]


def report(*arguments: object) -> Report:
    started = time.perf_counter()
    done = run(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return {**json.loads(done.stdout), "seconds": time.perf_counter() - started}


def cell(figures: Report, name: str = "auroc") -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(figures[name], *figures[f"{name}_interval"])


def leads(source: Path, folder: Path) -> None:
    for lead in (0, 12, 24):
        asked = ("train", source, "--question", "culture", "--lead-hours", lead)
        default, paper = (
            report(*asked, "--recipe", recipe, "--out", folder / f"{recipe}{lead}")
            for recipe in ("default", "paper")
        )
        test = default["test"]
        print(f"Lead {lead} h: {test['positive_patients']} cases among {test['patients']} tested")
        for name, figures in (
            {"default": test, "paper": paper["test"]} | default["comparators"]
        ).items():
            print(f"  {name}: {cell(figures)}", flush=True)


def sites(source: Path, folder: Path) -> None:
    first, second = source / "training_setA", source / "training_setB"
    for recipe in ("default", "paper"):
        home = report("train", first, "--recipe", recipe, "--out", folder / recipe)
        away = report(
            "recalibrate", second, "--model", folder / recipe, "--out", folder / f"{recipe}-b"
        )
        for name, figures in {
            "at A": home["test"],
            "at B, before": away["comparators"]["Before recalibration"],
            "at B, after": away["test"],
        }.items():
            names = (
                "auroc",
                "hour_matched_auroc",
                "calibration_slope",
                "mean_risk",
                "observed_rate",
            )
            print(f"{recipe} from A, {name}: " + ", ".join(f"{n} {figures[n]}" for n in names))
        matched = {lead: own["This bundle"]["auroc"] for lead, own in away["leads"].items()}
        print(f"{recipe} from A, at B, matched AUROC at each lead: {matched}", flush=True)

    files = sorted(second.rglob("*.psv"))
    septic = {file for file in files if file.read_text().rstrip().endswith("|1")}
    gains = []
    for draw in range(DRAWS):
        site, chooser = folder / f"site{draw}", random.Random(draw)
        site.mkdir()
        chosen = chooser.sample(sorted(septic), POSITIVE)
        for file in chosen + chooser.sample(
            [f for f in files if f not in septic], STAYS - POSITIVE
        ):
            (site / file.name).symlink_to(file.absolute())
        tuned = report(
            "train", site, "--from", folder / "default", "--out", folder / f"tuned{draw}"
        )
        paper = report("train", site, "--recipe", "paper", "--out", folder / f"paper-site{draw}")
        gains.append(tuned["test"]["auroc"] - paper["test"]["auroc"])
        print(
            f"Draw {draw}: fine-tuned {tuned['test']['auroc']} in {tuned['seconds']:.0f} s, "
            f"paper {paper['test']['auroc']} in {paper['seconds']:.0f} s",
            flush=True,
        )
    print(f"Mean gain from fine-tuning: {statistics.mean(gains):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[2:] or ["leads", "sites"]:
            {"leads": leads, "sites": sites}[part](Path(sys.argv[1]), Path(scratch))
