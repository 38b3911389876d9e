"""The package's error table and the paper's findings. Usage: comparison_findings.py FOLDER

It runs both studies into FOLDER, resuming whatever is there.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from bsiwatch.evaluation.metrics import Scores
from bsiwatch_cli.output import progress
from bsiwatch_training.comparison.documents import write_study
from bsiwatch_training.comparison.intervals import MeanInterval, mean_interval
from bsiwatch_training.comparison.simulated.design import read_design
from bsiwatch_training.comparison.simulated.generator import Setting
from bsiwatch_training.comparison.simulated.study import StudyResults, run_study

STUDIES = Path(__file__).parents[1] / "docs" / "studies"
# These are the optBiomarker package's errors for each method, by features and subjects.
PUBLISHED_METHODS = ("forest", "svm", "knn")
PUBLISHED_ERRORS = {
    (5, 20): (0.374, 0.391, 0.375),
    (5, 100): (0.307, 0.291, 0.322),
    (30, 20): (0.223, 0.171, 0.182),
    (30, 100): (0.109, 0.075, 0.116),
    (100, 20): (0.102, 0.025, 0.038),
    (100, 100): (0.021, 0.003, 0.013),
}
PAPER_METHODS = ("plain_lda", "svm", "forest", "knn")


def check_published_table(results: StudyResults) -> None:
    gaps = []
    for row in results.rows(results.design.parts[0]):
        column = PUBLISHED_METHODS.index(row["method"])
        published = PUBLISHED_ERRORS[row["features"], row["subjects"]][column]
        gaps.append(abs(row["error"] - published))
        line = "p {features} n {subjects} {method}: {error:.3f} ± {error_se:.3f}".format(**row)
        print(line, published)
    print(f"The largest difference from the package is {max(gaps):.3f}")


def check_bayes_bound(studies: Sequence[StudyResults]) -> None:
    """Print the errors that are below the Bayes error, and by how many standard errors."""
    gaps = {}
    for results in studies:
        for part in results.design.parts:
            for row in results.rows(part):
                if row["bayes_error"] is not None and row["tuning"] != "same-data":
                    # A count of errors is Poisson at worst, which bounds the noise if none is seen.
                    tests = row["replications"] * row["subjects"]
                    noise = max(row["error_se"], math.sqrt(row["bayes_error"] / tests), 1e-9)
                    key = tuple(
                        row[name] for name in (*Setting._fields, "method", "tuning", "estimator")
                    )
                    gaps[key] = (row["bayes_error"] - row["error"]) / noise
    below = {key: round(gap, 1) for key, gap in gaps.items() if gap > 0}
    print(f"Of {len(gaps)} errors, these are below the Bayes error, by standard errors: {below}")


def verdict_of(gaps: Sequence[MeanInterval]) -> str:
    """Return whether the intervals bear out a claim that every gap is positive."""
    if all(gap.low > 0 for gap in gaps):
        return "agree"
    return "disagree" if any(gap.high < 0 for gap in gaps) else "unclear"


class ClaimChecker:
    """A test of the paper's claims, which counts the settings that bear each one out."""

    def __init__(self, results: StudyResults) -> None:
        self._results = results
        self.parts = {part.name: part for part in results.design.parts}

    def errors(self, part: str, setting: Setting, method: str) -> Scores:
        values = self._results.values(self.parts[part], setting, method, "nested", "leave-one-out")
        return values.mean(axis=1)

    def beats(
        self,
        part: str,
        method: str,
        rivals: Sequence[str],
        where: Callable[[Setting], bool] = lambda setting: True,
    ) -> None:
        rivals = [rival for rival in rivals if rival != method]
        by_verdict: dict[str, list[object]] = {"agree": [], "unclear": [], "disagree": []}
        factors = [name for name, levels in self.parts[part].levels().items() if len(levels) > 1]
        for setting in filter(where, self.parts[part].settings()):
            errors = self.errors(part, setting, method)
            gaps = [mean_interval(self.errors(part, setting, rival) - errors) for rival in rivals]
            by_verdict[verdict_of(gaps)].append(tuple(getattr(setting, name) for name in factors))
        print(f"  {part}: {method} beats {', '.join(rivals)}, by {factors}")
        for verdict, settings in by_verdict.items():
            print(f"    {len(settings)} {verdict}: {settings}")

    def improves(self, part: str, method: str, factor: str) -> None:
        """Compare the factor's first level with its last. Each setting has different data."""
        first, *_, last = self.parts[part].levels()[factor]
        counts: Counter[str] = Counter()
        changes = []
        for setting in self.parts[part].settings():
            if getattr(setting, factor) == first:
                before = self.errors(part, setting, method)
                after = self.errors(part, setting._replace(**{factor: last}), method)
                counts[verdict_of([mean_interval(before - after)])] += 1
                changes.append(f"{before.mean():.3f} to {after.mean():.3f}")
        claim = f"{method} improves as {factor} goes from {first} to {last}"
        print(f"  {claim}: {dict(counts)} {changes}")


def has_few_features(setting: Setting) -> bool:
    return setting.features < setting.subjects / 2


def has_many_features(setting: Setting) -> bool:
    return not has_few_features(setting)


def check_claims(results: StudyResults) -> None:
    checker = ClaimChecker(results)
    main_part = "Features and subjects"
    print("LDA is best while features are under half the subjects")
    for part in (main_part, "Many subjects", "Counts"):
        checker.beats(part, "plain_lda", PAPER_METHODS, has_few_features)
    print("SVM is best with more features, from 20 subjects on")
    for part in (main_part, "Counts"):
        checker.beats(
            part,
            "svm",
            PAPER_METHODS,
            lambda setting: setting.subjects >= 20 and has_many_features(setting),
        )
    print("And with LDA's shrinkage tuned")
    checker.beats(main_part, "lda", ("svm", "forest", "knn"))
    print("kNN improves with features")
    checker.improves(main_part, "knn", "features")
    print("kNN beats LDA and the forest, unless noise is high or effects are small")
    for part in ("Biological variation", "Effect size"):
        checker.beats(part, "knn", ("plain_lda", "forest"))
    for rival in ("plain_lda", "forest"):
        checker.beats(main_part, "knn", [rival], has_many_features)
    print("All improve with correlation")
    for method in (*PAPER_METHODS, "lda"):
        checker.improves("Correlation", method, "correlation")
    print("Each estimator, less the error on fresh subjects")
    for row in results.rows(checker.parts["Estimators"]):
        print("  {tuning} {estimator} {method}: {bias:+.3f} ± {bias_se:.3f}".format(**row))


def main(folder: Path) -> None:
    studies = []
    for name in ("package-table", "findings"):
        design = read_design(STUDIES / f"{name}.toml")
        studies.append(run_study(design, folder / name, progress=progress))
        write_study(studies[-1], folder / name)
    check_published_table(studies[0])
    check_bayes_bound(studies)
    check_claims(studies[1])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
