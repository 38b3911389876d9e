"""Both recipes on real PhysioNet 2019 stays.

`small-sites-from` runs only the `--from` arm of `small-sites`.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tests.support.processes import run

STAYS = 2408
POSITIVE = 149
DRAWS = 5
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


def hospital_a_report(source: Path, folder: Path, recipe: str) -> Report:
    """Return the report of the bundle in `folder / recipe`, training it if it is not there."""
    bundle = folder / recipe
    if not bundle.exists():
        report("train", source / "training_setA", "--recipe", recipe, "--out", bundle)
    return dict(json.loads((bundle / "report.json").read_bytes()))


def sites(source: Path, folder: Path) -> None:
    second = source / "training_setB"
    for recipe in ("default", "paper"):
        home = hospital_a_report(source, folder, recipe)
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


def small_sites(source: Path, folder: Path, arms: Sequence[str] = ("scratch", "from")) -> None:
    """Each draw is tested on its own 30%, and on stays of the same hospital that no draw has."""
    hospital_a_report(source, folder, "default")
    files = sorted((source / "training_setB").rglob("*.psv"))
    others = linked(folder / "others", files[::3])
    pool = sorted(set(files) - set(files[::3]))
    septic = [file for file in pool if file.read_text().rstrip().endswith("|1")]
    controls = sorted(set(pool) - set(septic))
    results: dict[str, list[tuple[float, ...]]] = {name: [] for name in arms}
    for draw in range(DRAWS):
        chooser = random.Random(draw)
        chosen = chooser.sample(septic, POSITIVE) + chooser.sample(controls, STAYS - POSITIVE)
        site = linked(folder / f"site{draw}", chosen)
        for name in arms:
            options = ("--from", folder / "default") if name == "from" else ()
            bundle = folder / f"{name}{draw}"
            own = report("train", site, *options, "--out", bundle)
            wider = report("evaluate", others, "--model", bundle, "--out", f"{bundle}-others")
            found = (own["test"]["auroc"], wider["test"]["auroc"], own["seconds"])
            results[name].append(found)
            passed = own.get("behaviour", {}).get("passed")
            print(f"Draw {draw}, {name}: {found}, behaviour passed: {passed}", flush=True)
    for name, rows in results.items():
        own_mean, wider_mean, seconds = map(statistics.mean, zip(*rows, strict=True))
        print(f"{name}: own test {own_mean:.3f}, other stays {wider_mean:.3f}, {seconds:.0f} s")


def linked(folder: Path, files: list[Path]) -> Path:
    folder.mkdir()
    for file in files:
        (folder / file.name).symlink_to(file.absolute())
    return folder


PARTS: dict[str, Callable[[Path, Path], None]] = {
    "leads": leads,
    "sites": sites,
    "small-sites": small_sites,
    "small-sites-from": partial(small_sites, arms=["from"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("physionet", type=Path, help="the folder of training_setA and B")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}")
    parser.add_argument(
        "--start", type=Path, help="a `default` bundle of hospital A, to save training one"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.start:
            (folder / "default").symlink_to(arguments.start.absolute())
        for part in arguments.parts or ("leads", "sites", "small-sites"):
            PARTS[part](arguments.physionet, folder)


if __name__ == "__main__":
    main()
