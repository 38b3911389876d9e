"""Alarms and findings on a simulated unit, whose labs are drawn at 05:00 and known at 07:00."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from bsiwatch.clinical.events import Patient
from bsiwatch.evaluation.drift.assessment import assess_drift
from bsiwatch.evaluation.drift.baseline import DriftError, freeze_baseline, read_baseline
from bsiwatch.evaluation.drift.histograms import training_reference
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.eligibility import TOO_LITTLE_DATA

VARIABLES = ("heart_rate", "temperature", "glucose", "crp", "age", "sex")
MONDAY = 20_514 * 24
# Faults begin at a Tuesday's midnight.
ONSET = MONDAY + 36 * 24


@cache
def ward(beds=20, stay_hours=(20, 90), seed=0):
    """Return sixty days of charting as (patients, hours, values). CRP is drawn only on weekdays."""
    random = np.random.default_rng(seed)
    patients = []
    hours = []
    for _ in range(beds):
        hour = MONDAY - int(random.integers(stay_hours[1]))
        while hour < MONDAY + 60 * 24:
            length = int(random.integers(*stay_hours))
            patients.append(np.full(length, len(patients)))
            hours.append(np.arange(hour, hour + length))
            hour += length + int(random.integers(12))
    patients = np.concatenate(patients)
    hours = np.concatenate(hours)
    patient_means = random.normal(
        [85, 37, 130, 80, 62, 0], [12, 0.4, 25, 20, 12, 1], (patients[-1] + 1, 6)
    )
    values = patient_means[patients] + random.normal(0, [6, 0.3, 15, 8, 0, 0], (len(hours), 6))
    values[:, 5] = values[:, 5] > 0
    values[(hours + patients) % 4 > 0, 1] = np.nan
    values[hours % 24 != 7, 2:4] = np.nan
    values[(hours - MONDAY) // 24 % 7 > 4, 3] = np.nan
    return patients, hours, values


def hourly_rows(charted=None, fault=None, until=np.inf):
    """Score a ward. `fault` is a variable and a function that changes its values from ONSET on."""
    patients, hours, values = charted or ward()
    if fault:
        values = values.copy()
        column = VARIABLES.index(fault[0])
        during = (hours >= ONSET) & (hours < until)
        values[during, column] = fault[1](values[during, column])
    rows = np.arange(len(hours))[:, None]
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, rows))
    ages = rows - latest + [0, 0, 2, 2, 0, 0]
    values = np.take_along_axis(values, latest, 0)
    stale = (patients[latest] != patients[:, None]) | (ages > [12, 12, 48, 48, 0, 0])
    values[stale] = np.nan
    withheld = stale[:, 0] | (ages[:, 0] >= 6)
    attributions = np.nan_to_num((values - [85, 37, 130, 80, 62, 0]) * [0.02, 0.8, 0, 0, 0, 0])
    attributions[withheld] = np.nan
    return HourlyRows(
        model="m@1",
        variables=VARIABLES,
        identities=[Patient("", f"secret-{number}") for number in range(patients[-1] + 1)],
        patients=patients,
        hours=hours,
        icu_hours=hours * 0,
        stays=np.full(len(hours), "secret-stay", object),
        locations=np.full(len(hours), "MICU", object),
        champion=np.ones(len(hours), bool),
        verdicts=(withheld * TOO_LITTLE_DATA).astype(np.int8),
        risk=1 / (1 + np.exp(4 - attributions.sum(axis=1))),
        values=values.astype(np.float32),
        data_ages=np.where(np.isnan(values), 255, ages).astype(np.uint8),
        attributions=attributions.astype(np.float32),
    )


def first_days(rows, days=30):
    return rows[(rows.hours >= MONDAY) & (rows.hours < MONDAY + days * 24)]


def active_alarms(rows, after_hours, baseline, training=None):
    report = assess_drift(rows, ONSET + after_hours - 1, baseline, training)
    return {(alarm.kind, alarm.variable) for alarm in report.alarms}


def lost(values):
    return values * np.nan


@pytest.fixture(scope="module")
def baseline():
    return read_baseline(freeze_baseline(first_days(hourly_rows())).model_dump_json())


@pytest.mark.parametrize("stay_hours", [(20, 90), (100, 500)])
def test_nights_weekends_and_long_stays_raise_nothing(stay_hours):
    rows = hourly_rows(ward(stay_hours=stay_hours))
    frozen = freeze_baseline(first_days(rows))
    for after in range(0, 14 * 24, 25):
        assert active_alarms(rows, after, frozen) == active_alarms(rows, after, None) == set()


def test_one_very_ill_patient_is_one_piece_of_evidence(baseline):
    rows = hourly_rows()
    ill = rows.patients == rows.patients[rows.hours == ONSET][0]
    rows.values[ill, :3] = [190, 41.5, 900]
    assert active_alarms(rows, 24, baseline) == set()


def test_a_late_round_of_labs_raises_nothing(baseline):
    patients, hours, values = ward()
    late = values.copy()
    late[hours >= ONSET, 2:4] = np.roll(values[:, 2:4], 2, axis=0)[hours >= ONSET]
    rows = hourly_rows((patients, hours, late))
    assert [active_alarms(rows, after, baseline) for after in (8, 9, 10)] == [set()] * 3


@pytest.mark.parametrize("missing", [range(7, 8), range(-30, 30), range(-96, 72, 5)])
def test_hours_that_were_never_scored_raise_nothing(baseline, missing):
    rows = hourly_rows()
    rows = rows[~np.isin(rows.hours - ONSET, missing)]
    assert [active_alarms(rows, after, baseline) for after in (12, 33, 72)] == [set()] * 3


@pytest.mark.parametrize(
    ("fault", "within", "kind", "words"),
    [
        (("glucose", lost), 12, "vanished", "0 of "),
        (("glucose", lambda values: values / 18), 12, "vanished", "only results outside it"),
        (("temperature", lambda values: values + 1), 24, "values", "temperature was higher"),
        (("temperature", lambda values: values - 0.5), 72, "values", "temperature was lower"),
        (
            ("heart_rate", lambda values: np.where(np.arange(len(values)) % 2, values, np.nan)),
            72,
            "measurement_rate",
            "rate of heart_rate results was lower",
        ),
    ],
)
def test_a_fault_is_named(baseline, fault, within, kind, words):
    report = assess_drift(hourly_rows(fault=fault), ONSET + within - 1, baseline, None)
    assert {alarm.variable for alarm in report.alarms} - {None} == {fault[0]}
    (alarm,) = (alarm for alarm in report.alarms if alarm.kind == kind)
    assert alarm.unit == "MICU"
    assert words in alarm.message
    compared = report.units[0].baseline
    finding = getattr(compared.variables[fault[0]], kind.replace("vanished", "measurement_rate"))
    assert (compared.state, finding.state) == ("drift", "drift")
    assert compared.variables["age"].values.state == "ok"


def test_a_result_that_only_new_patients_lack_is_noticed_within_a_day(baseline):
    patients, hours, values = ward()
    unsexed = values * [1, 1, 1, 1, 1, np.nan]
    values = np.where(np.isin(patients, patients[hours < ONSET])[:, None], values, unsexed)
    (alarm,) = assess_drift(
        hourly_rows((patients, hours, values)), ONSET + 23, baseline, None
    ).alarms
    assert (alarm.kind, alarm.variable) == ("vanished", "sex")
    assert "new patients" in alarm.message


def test_an_alarm_stays_up_through_the_nights_and_clears_after_repair(baseline):
    rows = hourly_rows(fault=("glucose", lost), until=ONSET + 16 * 24)
    alarm = ("vanished", "glucose")
    assert all(alarm in active_alarms(rows, after, baseline) for after in range(12, 16 * 24, 17))
    assert active_alarms(rows, 22 * 24, baseline) == set()


def test_feed_alarms_need_no_baseline_and_shifts_do():
    rows = hourly_rows(fault=("heart_rate", lost))
    expected = {("vanished", "heart_rate"), ("insufficient_data", None)}
    assert active_alarms(rows, 9, None) == active_alarms(rows, 5 * 24, None) == expected
    assert active_alarms(rows[rows.hours >= ONSET - 48], 9, None) == expected
    assert (
        active_alarms(hourly_rows(fault=("temperature", lambda values: values + 1)), 48, None)
        == set()
    )


def test_units_are_judged_apart_and_one_that_the_baseline_lacks_is_still_watched(baseline):
    sound = hourly_rows()
    broken = hourly_rows(ward(seed=1), ("glucose", lost))
    broken = replace(broken, patients=broken.patients + 10_000, locations=broken.locations * 2)
    arrays = {
        name: np.concatenate([column, getattr(broken, name)])
        for name, column in vars(sound).items()
        if isinstance(column, np.ndarray)
    }
    report = assess_drift(replace(sound, **arrays), ONSET + 11, baseline, None)
    assert [(alarm.unit, alarm.kind) for alarm in report.alarms] == [("MICUMICU", "vanished")]
    assert "the unit's earlier days" in report.alarms[0].message
    assert [unit.baseline and unit.baseline.state for unit in report.units] == ["ok", None]


def test_after_a_promotion_variables_compare_by_name_and_scores_do_not(baseline):
    rows = hourly_rows(fault=("temperature", lambda values: values + 1))
    assert {("scores", None), ("attributions", None)} < active_alarms(rows, 72, baseline)
    order = [3, 1, 0, 4, 5]
    promoted = replace(
        rows,
        model="other@2",
        variables=("new", "temperature", "heart_rate", "age", "sex"),
        values=rows.values[:, order],
        data_ages=rows.data_ages[:, order],
        attributions=rows.attributions[:, :0],
    )
    assert active_alarms(promoted, 72, baseline) == {("values", "temperature")}
    compared = assess_drift(promoted, ONSET + 71, baseline, None).units[0].baseline
    assert compared.scores.state == compared.variables["new"].values.state == "no_reference"
    assert compared.variables["heart_rate"].values.state == "ok"


def test_training_data_shows_a_misfit_and_never_raises_an_alarm():
    training = training_reference(first_days(hourly_rows(ward(seed=1))))
    report = assess_drift(
        hourly_rows(fault=("temperature", lambda values: values + 1)), ONSET + 99, None, training
    )
    variables = report.units[0].training.variables
    assert (variables["temperature"].values.state, variables["heart_rate"].values.state) == (
        "drift",
        "ok",
    )
    assert variables["temperature"].values.wasserstein == pytest.approx(1, abs=0.2)
    assert variables["glucose"].measurement_rate.mean == pytest.approx(1, abs=0.1)
    assert report.alarms == []


def test_few_patients_give_no_figures_and_none_give_no_units(baseline):
    rows = hourly_rows(ward(beds=2), ("temperature", lambda values: values + 2))
    report = assess_drift(rows, ONSET + 23, baseline, None)
    finding = report.units[0].baseline.variables["temperature"].values
    assert (finding.state, finding.mean, finding.psi) == ("too_few_patients", None, None)
    assert report.units[0].baseline.state == "too_few_patients"
    assert assess_drift(rows[:0], ONSET, baseline, None).units == []


def test_a_baseline_needs_a_week_and_a_known_version(baseline):
    with pytest.raises(DriftError, match=r"needs 7 days .* the largest has 6 and \d+"):
        freeze_baseline(first_days(hourly_rows(), 6))
    with pytest.raises(DriftError, match="the largest has 0 and 0"):
        freeze_baseline(hourly_rows()[:0])
    with pytest.raises(DriftError, match="format_version"):
        read_baseline(baseline.model_copy(update={"format_version": 2}).model_dump_json())


def test_nothing_stored_or_shown_gives_a_patient_away(baseline):
    rows = first_days(hourly_rows())
    rows.values[rows.patients == rows.patients[500], 4] = 118.25
    stored = freeze_baseline(rows).model_dump_json()
    shown = assess_drift(rows, rows.hours[500], baseline, None).model_dump_json()
    assert [word for word in ("secret", "118.2") if word in stored + shown] == []
