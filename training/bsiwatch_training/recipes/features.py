"""Summaries of a window, for models that take a flat table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from bsiwatch.windows.builder import (
    DEMOGRAPHICS,
    MAX_CARRY_HOURS,
    WINDOW_HOURS,
    Floats,
    Windows,
)

FEATURE_BATCH_SIZE = 256
_RECENT_HOURS = 6
_VITALS = ("heart_rate", "sbp", "dbp", "map", "respiratory_rate", "temperature", "spo2")


def trend_features(windows: Windows) -> Floats:
    """Return each variable's last value and its age, means, range, trend and measurement counts."""
    # With hours first, each reduction runs over long contiguous rows.
    values, ages = (
        np.ascontiguousarray(array[:, : -len(DEMOGRAPHICS)].transpose(2, 0, 1)) for array in windows
    )
    present = ~np.isnan(values)
    measured = ages == 0
    zeroed = np.where(present, values, np.float32(0))
    with np.errstate(invalid="ignore"):
        mean = zeroed.sum(axis=0) / present.sum(axis=0)
        recent_mean = zeroed[-_RECENT_HOURS:].sum(axis=0) / present[-_RECENT_HOURS:].sum(axis=0)
    columns = [
        values[-1],
        np.fmin(ages[-1], MAX_CARRY_HOURS + 1),
        mean,
        recent_mean,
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
    """Return each variable's mean over the window, which Peng et al.'s comparator takes."""
    return _mean(windows.values)


def timing_features(windows: Windows) -> Floats:
    """Return when and how often each variable was measured, without any of its values."""
    ages = windows.ages[:, : -len(DEMOGRAPHICS)]
    latest_ages = np.fmin(ages[:, :, -1], MAX_CARRY_HOURS + 1)
    measured = ages == 0
    columns = [latest_ages, measured.sum(axis=2), measured[:, :, -_RECENT_HOURS:].sum(axis=2)]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def teacher_features(windows: Windows, names: Sequence[str]) -> Floats:
    """Return `trend_features` with short-term changes, the pace of testing and bedside indices."""
    values, ages = (array[:, : -len(DEMOGRAPHICS)] for array in windows)
    measured = ages == 0
    before_last = np.clip(WINDOW_HOURS - 2 - np.nan_to_num(ages[:, :, -1:], posinf=0), 0, None)
    previous = np.take_along_axis(values, before_last.astype(np.intp), axis=2)[:, :, 0]
    is_vital = np.isin(names[: values.shape[1]], _VITALS)
    vitals = values[:, is_vital]
    recent = vitals[:, :, -_RECENT_HOURS:]
    lab_counts = measured[:, ~is_vital].sum(axis=1)
    labs_present = ~np.isnan(values[:, ~is_vital])
    traces = dict(zip(names, values.transpose(1, 0, 2), strict=False))
    columns = [
        trend_features(windows),
        np.sqrt(_mean((vitals - _mean(vitals)[:, :, None]) ** 2)),
        _mean(np.abs(np.diff(vitals))),
        _mean(vitals[:, :, -3:]),
        _mean(recent) - _mean(vitals[:, :, : WINDOW_HOURS // 2]),
        np.fmax.reduce(recent, axis=2),
        np.fmin.reduce(recent, axis=2),
        (values[:, :, -1] - previous)[:, ~is_vital],
        *(lab_counts[:, -hours:].sum(axis=1) for hours in (1, 3, 6, 12, 24)),
        (lab_counts > 0).sum(axis=1),
        labs_present[:, :, [0, -1]].sum(axis=1),
        measured[:, is_vital].sum(axis=(1, 2)),
        *_bedside_indices(traces, len(values)),
    ]
    return np.column_stack(columns).astype(np.float32)


def _bedside_indices(traces: Mapping[str, Floats], window_count: int) -> list[Floats]:
    """Return ratios, SIRS and the parts of SOFA that a window shows, which trees cannot form.

    A missing variable gives a NaN ratio, and no points.
    """
    trace = defaultdict(lambda: np.full((window_count, WINDOW_HOURS), np.nan, np.float32), traces)
    with np.errstate(divide="ignore", invalid="ignore"):
        shock_index = trace["heart_rate"] / trace["sbp"]
        oxygenation = trace["spo2"] / trace["fio2"]
        urea_ratio = trace["bun"] / trace["creatinine"]
    sirs_signs = [
        (trace["temperature"] > 38) | (trace["temperature"] < 36),
        trace["heart_rate"] > 90,
        trace["respiratory_rate"] > 20,
        (trace["wbc"] > 12) | (trace["wbc"] < 4),
    ]
    sofa_points = [
        *(trace["platelets"] < limit for limit in (150, 100, 50)),
        *(trace["bilirubin"] >= limit for limit in (1.2, 2, 6)),
        *(trace["creatinine"] >= limit for limit in (1.2, 2, 3.5)),
        *(oxygenation < limit for limit in (3, 2.2)),
        trace["map"] < 70,
    ]
    sirs = np.add.reduce(np.array(sirs_signs, np.float32))
    sofa = np.add.reduce(np.array(sofa_points, np.float32))
    return [
        shock_index[:, -1],
        _mean(shock_index[:, -_RECENT_HOURS:]),
        oxygenation[:, -1],
        urea_ratio[:, -1],
        (trace["sbp"] - trace["dbp"])[:, -1],
        sirs[:, -1],
        _mean(sirs[:, -_RECENT_HOURS:]),
        sirs.max(axis=1),
        sofa[:, -1],
        sofa[:, -1] - sofa.min(axis=1),
        sofa[:, -1] - sofa[:, -1 - _RECENT_HOURS],
    ]


def _mean(values: Floats) -> Floats:
    """Return the mean over the last axis, ignoring NaN, and without a warning if all are NaN."""
    counts = (~np.isnan(values)).sum(axis=-1)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / counts, np.float32)
