import math
from datetime import date, datetime

import pytest

from bsiwatch.clinical.catalogue import variable_code
from bsiwatch.clinical.events import parse_event
from bsiwatch.clinical.stays import open_stay, resolve_stays
from bsiwatch.clinical.times import DAY, parse_time
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.errors import EventError
from bsiwatch.simulation.ward import simulate_ward
from tests.support.events import START, admission, at, discharge, observation


@pytest.mark.parametrize(
    ("variable", "value", "unit", "expected"),
    [
        ("glucose", 10, "mmol/L", 180.16),
        ("temperature", 102.2, "[degF]", 39),
        ("temperature", 98.6, "DEG F", 37),
        ("creatinine", 176.8, "\u03bcmol/L", 2),
        ("creatinine", 176.8, "\u00b5mol/l", 2),
        ("hemoglobin", 120, "g/L", 12),
        ("hemoglobin", 10, "mmol/L", 16.11),
        ("bun", 10, "mmol/L", 28.01),
        ("wbc", 11.5, "G/l", 11.5),
        ("wbc", 11500, "/uL", 11.5),
        ("hematocrit", 0.41, "L/L", 41),
        ("map", 10, "kPa", 75.0062),
        ("calcium", 2.5, "mmol/L", 10.02),
        ("fio2", 0.4, "1", 40),
    ],
)
def test_values_convert_by_their_unit(catalogue, variable, value, unit, expected):
    event = parse_event(observation(variable=variable, value=value, unit=unit), catalogue)
    assert event.millionths == round(expected * 1e6)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (observation(variable="mood"), "unknown variable 'mood'"),
        (observation(unit="mg/dL"), "unknown unit 'mg/dL' for heart_rate"),
        (observation(variable="wbc", unit="g/l"), "unknown unit"),
        (observation(unit=None), "unit: required"),
        (observation(value=10_000_000), "outside the plausible range"),
        (observation(value=-999), "outside the plausible range"),
        (observation(value=1e308, variable="glucose", unit="g/L"), "outside the plausible range"),
        (observation(variable="temperature", value=98.6), "check the value and its unit"),
        (observation(variable="temperature", value=37, unit="[degF]"), "plausible range"),
        (observation(variable="glucose", value=6.5), "plausible range"),
        (observation(variable="hematocrit", value=0.41, unit="%"), "plausible range"),
        (observation(variable="calcium", value=1.15, unit="mg/dL"), "plausible range"),
        (observation(value=math.nan), "value: .*finite"),
        (observation(value=math.inf), "value: .*finite"),
        (observation(value=10**400), "value: "),
        (observation(value="82"), "value: .*number"),
        (observation(value=True), "value: .*number"),
        (observation() | {"value": None}, "value: a number is required"),
        (observation(time="2026-03-02T08:00:00"), "time: .*no UTC offset"),
        (observation(time="2026-03-02"), "time: .*no UTC offset"),
        (observation(time=datetime(2026, 3, 2)), "no UTC offset"),  # noqa: DTZ001
        (observation(time=1772438400), "time: .*ISO 8601"),
        (observation(time="02/03/2026 08:00"), "time: .*ISO 8601"),
        (observation(time="0001-01-01T00:00:00+05:00"), "year 1 is outside"),
        (observation(recorded_at="2026-03-02T08:00:00"), "recorded_at: .*no UTC offset"),
        (observation(recordedAt=at(0)), "recordedAt: unknown field"),
        (observation(status="amended"), "status: "),
        (observation(patient=""), "patient: "),
        (observation(patient=7), "patient: .*string"),
        (observation(patient="p" * 201), "patient: .*200"),
        (observation(id="a\x00b"), "id: .*control characters"),
        (observation(id="a\n"), "id: .*control characters"),
        (admission(birth_date="14/03/1958"), "birth_date: .*not a date"),
        (admission(birth_date="1958-02-30"), "birth_date: .*not a date"),
        (admission(birth_date="2058-03-14"), "after the admission"),
        (admission(birth_date=None), "either birth_date or age"),
        (admission(age=67), "not both"),
        (admission(sex="F"), "sex: "),
        ({"type": "transfer"}, "type: must be one of admission"),
        (None, "dictionary"),
    ],
)
def test_a_bad_event_gets_its_reason(catalogue, event, reason):
    with pytest.raises(EventError, match=reason):
        parse_event(event, catalogue)


def test_offsets_and_python_objects_mean_the_same_as_utc_text(catalogue):
    expected = parse_event(admission(), catalogue)
    assert parse_event(admission(time="2026-03-02T03:00:00-05:00"), catalogue) == expected
    assert parse_event(admission(time=START, birth_date=date(1958, 3, 14)), catalogue) == expected


def test_an_impossible_value_can_be_retracted_by_id(catalogue):
    event = observation(value=9999, id="a", status="retracted")
    assert parse_event(event, catalogue).status == "retracted"


def test_simulated_events_are_valid_and_survive_json(catalogue):
    events = simulate_ward(catalogue, 12, 20_000 * DAY, 20_010 * DAY)
    assert len({type(event) for event in events}) == 4
    assert [parse_event(event_to_json(event, catalogue), catalogue) for event in events] == events


def test_every_variable_has_its_own_code_and_takes_its_own_unit(catalogue):
    assert len({variable_code(each.name) for each in catalogue}) == len(list(catalogue))
    assert all(each.conversion(each.unit).apply(7.0) == 7 for each in catalogue)


def stays_of(catalogue, *events):
    return resolve_stays(parse_event(event, catalogue) for event in events)


def test_a_stay_is_open_from_admission_up_to_discharge_in_either_order(catalogue):
    stays = stays_of(catalogue, discharge("p1", at(5)), admission())
    is_open = [open_stay(stays, parse_time(at(hour))) is not None for hour in (-0.1, 0, 4.9, 5)]
    assert is_open == [False, True, True, False]


def test_a_new_admission_ends_the_stay_before_it(catalogue):
    first, second = stays_of(catalogue, admission(time=at(9), stay="s2"), admission())
    assert (first.end, second.end) == (parse_time(at(9)), None)


def test_a_return_to_an_earlier_bed_is_no_resend(catalogue):
    (stay,) = stays_of(catalogue, admission(bed="1"), admission(bed="2"), admission(bed="1"))
    assert stay.admission.bed == "1"


def test_age_is_in_completed_years(catalogue):
    (stay,) = stays_of(catalogue, admission())
    assert stay.age_years(parse_time("2026-03-13T23:59:59Z")) == 67
    assert stay.age_years(parse_time("2026-03-14T00:00:00Z")) == 68
