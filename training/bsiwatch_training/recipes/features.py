"""Summaries of a window, for models that take a flat table."""

import numpy as np

from bsiwatch.windows.builder import DEMOGRAPHICS, LONGEST_CARRY_HOURS, Floats, Windows

_RECENT_HOURS = 6


def trend_features(windows: Windows) -> Floats:
    """Each variable's last value and age, means, range, trend, and how often it was taken."""
    # With hours first, each reduction runs over long contiguous rows.
    values, ages = (
        np.ascontiguousarray(each[:, : -len(DEMOGRAPHICS)].transpose(2, 0, 1)) for each in windows
    )
    present, measured = ~np.isnan(values), ages == 0
    zeroed = np.where(present, values, np.float32(0))
    with np.errstate(invalid="ignore"):
        mean = zeroed.sum(axis=0) / present.sum(axis=0)
        recent = zeroed[-_RECENT_HOURS:].sum(axis=0) / present[-_RECENT_HOURS:].sum(axis=0)
    columns = [
        values[-1],
        np.fmin(ages[-1], LONGEST_CARRY_HOURS + 1),
        mean,
        recent,
        np.fmin.reduce(values),
        np.fmax.reduce(values),
        values[-1] - mean,
        present.sum(axis=0),
        measured.sum(axis=0),
        measured[-_RECENT_HOURS:].sum(axis=0),
        windows.values[:, -len(DEMOGRAPHICS) :, -1],
    ]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def mean_features(windows: Windows) -> Floats:
    """Each variable's mean over the window, as Peng et al.'s comparator takes."""
    present = ~np.isnan(windows.values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(windows.values, axis=2) / present.sum(axis=2), np.float32)


def timing_features(windows: Windows) -> Floats:
    """When and how often each variable was measured, and no value."""
    ages = windows.ages[:, : -len(DEMOGRAPHICS)]
    latest, measured = np.fmin(ages[:, :, -1], LONGEST_CARRY_HOURS + 1), ages == 0
    counts = (measured.sum(axis=2), measured[:, :, -_RECENT_HOURS:].sum(axis=2))
    return np.concatenate([latest, *counts], axis=1, dtype=np.float32)
