"""The cohort table, and attributions in bins."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.evaluation.performance import MIN_PATIENTS, Figures, number
from bsiwatch.windows.builder import Integers


def cohort_table(names: Sequence[str], values: Scores, positive: Labels) -> list[Figures]:
    """`values` is (patient, variable). Skewed variables get medians and a rank test."""
    table = []
    for name, column in zip(names, values.T, strict=True):
        groups = [column[side & ~np.isnan(column)] for side in (~positive, positive)]
        row: Figures = {"variable": name, "measured": number(1 - np.isnan(column).mean(), 2)}
        if min(map(len, groups)) < MIN_PATIENTS or np.ptp(np.concatenate(groups)) == 0:
            table.append(row | dict.fromkeys(["negative", "positive", "test", "p"]))
        else:
            table.append(
                row | (_compare_sex(groups) if name == "sex" else _compare_continuous(groups))
            )
    return table


def _compare_sex(groups: list[Scores]) -> Figures:
    cells = np.array([[each.sum(), len(each) - each.sum()] for each in groups], np.int64)
    if stats.contingency.expected_freq(cells).min() < 5:
        test = "Fisher"
        p = stats.fisher_exact(cells).pvalue
    else:
        test = "chi-square"
        p = stats.chi2_contingency(cells).pvalue
    if cells.min() < MIN_PATIENTS:
        return _comparison_cells([None, None], test, p)
    return _comparison_cells(
        [f"{men} male ({men / (men + women):.0%})" for men, women in cells], test, p
    )


def _compare_continuous(groups: list[Scores]) -> Figures:
    if all(np.ptp(each) > 0 and abs(stats.skew(each)) < 1 for each in groups):
        texts = [f"{each.mean():.3g} ± {each.std(ddof=1):.3g}" for each in groups]
        return _comparison_cells(texts, "t-test", stats.ttest_ind(*groups, equal_var=False).pvalue)
    quartiles = [np.percentile(each, [50, 25, 75]) for each in groups]
    texts = ["{:.3g} ({:.3g} to {:.3g})".format(*each) for each in quartiles]
    return _comparison_cells(texts, "Mann-Whitney", stats.mannwhitneyu(*groups).pvalue)


def _comparison_cells(texts: Sequence[str | None], test: str, p: float) -> Figures:
    return {"negative": texts[0], "positive": texts[1], "test": test, "p": number(p)}


def attribution_summary(
    names: Sequence[str], attributions: Scores, latest: Scores, patients: Integers
) -> list[Figures]:
    """The 20 largest variables, with attribution quantiles by the level of the latest value."""
    summary = []
    for column in np.argsort(-np.abs(attributions).mean(axis=0))[:20]:
        own = attributions[:, column]
        value = latest[:, column]
        missing = np.isnan(value)
        low, high = np.quantile(value[~missing], [1 / 3, 2 / 3]) if not missing.all() else (0, 0)
        below = (value <= low) & (value < high)
        above = (value >= high) & (value > low)
        levels = {
            "missing": missing,
            "middle": ~(missing | below | above),
            "low": below,
            "high": above,
        }
        dots = {}
        for level, rows in levels.items():
            if (people := len(np.unique(patients[rows]))) >= MIN_PATIENTS:
                count = int(np.clip(round(90 * rows.mean()), 1, people // 3))
                quantiles = np.quantile(own[rows], (np.arange(count) + 0.5) / count)
                dots[level] = [number(each, 3) for each in quantiles]
        summary.append(
            {
                "variable": names[column],
                "mean_absolute": number(np.abs(own).mean()),
                "quantiles": dots,
            }
        )
    return summary
