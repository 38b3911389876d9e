"""The package's error table and the paper's findings. Usage: comparison_findings.py FOLDER

It runs both studies into FOLDER, resuming whatever is there.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bsiwatch_cli.output import progress
from bsiwatch_training.comparison.documents import write_study
from bsiwatch_training.comparison.intervals import mean_interval
from bsiwatch_training.comparison.simulated.design import read_design
from bsiwatch_training.comparison.simulated.generator import Setting
from bsiwatch_training.comparison.simulated.study import StudyResults, run_study

STUDIES = Path(__file__).parents[1] / "docs" / "studies"
# The optBiomarker package's errors for forest, svm and knn, by features and subjects.
PUBLISHED = {
    (5, 20): (0.374, 0.391, 0.375),
    (5, 100): (0.307, 0.291, 0.322),
    (30, 20): (0.223, 0.171, 0.182),
    (30, 100): (0.109, 0.075, 0.116),
    (100, 20): (0.102, 0.025, 0.038),
    (100, 100): (0.021, 0.003, 0.013),
}
FOUR = ("plain_lda", "svm", "forest", "knn")


def table(findings: StudyResults) -> None:
    gaps = []
    for row in findings.rows(findings.design.parts[0]):
        place = ("forest", "svm", "knn").index(row["method"])
        theirs = PUBLISHED[row["features"], row["subjects"]][place]
        gaps.append(abs(row["error"] - theirs))
        print(
            "p {features} n {subjects} {method}: {error:.3f} ± {error_se:.3f}".format(**row), theirs
        )
    print(f"The largest difference from the package is {max(gaps):.3f}")


def bayes(*studies: StudyResults) -> None:
    """A count of errors is Poisson at worst, which bounds the noise where none was seen."""
    cells = {}
    for findings in studies:
        for part in findings.design.parts:
            for row in findings.rows(part):
                if row["bayes_error"] is not None and row["tuning"] != "same-data":
                    tested = row["replications"] * row["subjects"]
                    noise = max(row["error_se"], math.sqrt(row["bayes_error"] / tested), 1e-9)
                    name = tuple(
                        row[e] for e in (*Setting._fields, "method", "tuning", "estimator")
                    )
                    cells[name] = (row["bayes_error"] - row["error"]) / noise
    below = {name: round(gap, 1) for name, gap in cells.items() if gap > 0}
    print(f"Of {len(cells)} errors, these are below the Bayes error, by standard errors: {below}")


class Claims:
    """Each counts the settings that clearly agree, are unclear, or clearly disagree."""

    def __init__(self, findings: StudyResults) -> None:
        self._findings = findings
        self.parts = {each.name: each for each in findings.design.parts}

    def errors(self, part: str, setting: Setting, method: str) -> Any:
        values = self._findings.values(self.parts[part], setting, method, "nested", "leave-one-out")
        return values.mean(axis=1)

    def beats(
        self, part: str, method: str, rivals: Sequence[str], where: Callable[[Any], bool] = bool
    ) -> None:
        found: dict[str, list[object]] = {"agree": [], "unclear": [], "disagree": []}
        levels = [name for name, own in self.parts[part].levels().items() if len(own) > 1]
        for setting in filter(where, self.parts[part].settings()):
            ours = self.errors(part, setting, method)
            gaps = [
                mean_interval(self.errors(part, setting, e) - ours) for e in rivals if e != method
            ]
            ahead = all(e.low > 0 for e in gaps)
            behind = any(e.high < 0 for e in gaps)
            verdict = "agree" if ahead else "disagree" if behind else "unclear"
            found[verdict].append(tuple(getattr(setting, name) for name in levels))
        print(
            f"  {part}: {method} beats {', '.join(e for e in rivals if e != method)}, by {levels}"
        )
        for verdict, settings in found.items():
            print(f"    {len(settings)} {verdict}: {settings}")

    def improves(self, part: str, method: str, factor: str) -> None:
        """From the factor's first level to its last. Different settings have different data."""
        first, *_, last = self.parts[part].levels()[factor]
        found = Counter[str]()
        shown = []
        for setting in self.parts[part].settings():
            if getattr(setting, factor) == first:
                before = self.errors(part, setting, method)
                after = self.errors(part, setting._replace(**{factor: last}), method)
                gap = mean_interval(before - after)
                found["agree" if gap.low > 0 else "disagree" if gap.high < 0 else "unclear"] += 1
                shown.append(f"{before.mean():.3f} to {after.mean():.3f}")
        print(f"  {method} improves as {factor} goes from {first} to {last}: {dict(found)} {shown}")


def claims(findings: StudyResults) -> None:
    each = Claims(findings)
    main = "Features and subjects"
    print("LDA is best while features are under half the subjects")
    for part in (main, "Many subjects", "Counts"):
        each.beats(part, "plain_lda", FOUR, lambda s: s.features < s.subjects / 2)
    print("SVM is best with more features, from 20 subjects on")
    for part in (main, "Counts"):
        each.beats(part, "svm", FOUR, lambda s: s.subjects >= 20 and s.features >= s.subjects / 2)
    print("And with LDA's shrinkage tuned")
    each.beats(main, "lda", FOUR[1:])
    print("kNN improves with features")
    each.improves(main, "knn", "features")
    print("kNN beats LDA and the forest, unless noise is high or effects are small")
    for part in ("Biological variation", "Effect size"):
        each.beats(part, "knn", ("plain_lda", "forest"))
    for rival in ("plain_lda", "forest"):
        each.beats(main, "knn", [rival], lambda s: s.features >= s.subjects / 2)
    print("All improve with correlation")
    for method in (*FOUR, "lda"):
        each.improves("Correlation", method, "correlation")
    print("Each estimator, less the error on fresh subjects")
    for row in findings.rows(each.parts["Estimators"]):
        print("  {tuning} {estimator} {method}: {bias:+.3f} ± {bias_se:.3f}".format(**row))


def main(folder: Path) -> None:
    studies = []
    for name in ("package-table", "findings"):
        design = read_design(STUDIES / f"{name}.toml")
        studies.append(run_study(design, folder / name, progress=progress))
        write_study(studies[-1], folder / name)
    table(studies[0])
    bayes(*studies)
    claims(studies[1])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
