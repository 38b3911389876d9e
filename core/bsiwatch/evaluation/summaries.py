"""The cohort table, and attributions in bins."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.evaluation.performance import MIN_PATIENTS, Figures, number
from bsiwatch.windows.builder import Integers


def cohort_table(names: Sequence[str], values: Scores, positive: Labels) -> list[Figures]:
    """Compare each variable between the patients with and without the outcome.

    `values` is (patient, variable), with NaN for a missing value. Skewed variables get medians and
    a rank test.
    """
    table = []
    for name, column in zip(names, values.T, strict=True):
        groups = [column[in_group & ~np.isnan(column)] for in_group in (~positive, positive)]
        row: Figures = {"variable": name, "measured": number(1 - np.isnan(column).mean(), 2)}
        if min(map(len, groups)) < MIN_PATIENTS or np.ptp(np.concatenate(groups)) == 0:
            table.append(row | dict.fromkeys(["negative", "positive", "test", "p"]))
        else:
            table.append(
                row | (_compare_sex(groups) if name == "sex" else _compare_continuous(groups))
            )
    return table


def _compare_sex(groups: list[Scores]) -> Figures:
    cells = np.array([[group.sum(), len(group) - group.sum()] for group in groups], np.int64)
    if stats.contingency.expected_freq(cells).min() < 5:
        test = "Fisher"
        p_value = stats.fisher_exact(cells).pvalue
    else:
        test = "chi-square"
        p_value = stats.chi2_contingency(cells).pvalue
    if cells.min() < MIN_PATIENTS:
        return _comparison_cells([None, None], test, p_value)
    return _comparison_cells(
        [f"{men} male ({men / (men + women):.0%})" for men, women in cells], test, p_value
    )


def _compare_continuous(groups: list[Scores]) -> Figures:
    if all(np.ptp(group) > 0 and abs(stats.skew(group)) < 1 for group in groups):
        texts = [f"{group.mean():.3g} ± {group.std(ddof=1):.3g}" for group in groups]
        return _comparison_cells(texts, "t-test", stats.ttest_ind(*groups, equal_var=False).pvalue)
    quartiles = [np.percentile(group, [25, 50, 75]) for group in groups]
    texts = [f"{median:.3g} ({low:.3g} to {high:.3g})" for low, median, high in quartiles]
    return _comparison_cells(texts, "Mann-Whitney", stats.mannwhitneyu(*groups).pvalue)


def _comparison_cells(texts: Sequence[str | None], test: str, p_value: float) -> Figures:
    return {"negative": texts[0], "positive": texts[1], "test": test, "p": number(p_value)}


def attribution_summary(
    names: Sequence[str], attributions: Scores, latest: Scores, patients: Integers
) -> list[Figures]:
    """Summarise the 20 variables with the largest attributions.

    Each has attribution quantiles for a low, middle, high and missing `latest` value.
    """
    summary = []
    for column in np.argsort(-np.abs(attributions).mean(axis=0))[:20]:
        contributions = attributions[:, column]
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
        by_level = {}
        for level, rows in levels.items():
            patient_count = len(np.unique(patients[rows]))
            if patient_count >= MIN_PATIENTS:
                count = int(np.clip(round(90 * rows.mean()), 1, patient_count // 3))
                quantiles = np.quantile(contributions[rows], (np.arange(count) + 0.5) / count)
                by_level[level] = [number(quantile, 3) for quantile in quantiles]
        summary.append(
            {
                "variable": names[column],
                "mean_absolute": number(np.abs(contributions).mean()),
                "quantiles": by_level,
            }
        )
    return summary
