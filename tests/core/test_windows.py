from itertools import permutations

import numpy as np
import pytest

from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.events import parse_event
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.windows.builder import WindowBuilder
from bsiwatch.windows.timeline import Span, Timeline
from tests.support.events import admission, at, observation

NAN = np.nan
BUILDER = WindowBuilder({"heart_rate": 2, "lactate": 48})
FIRST = parse_time(at(0)) // HOUR


@pytest.fixture
def windows(catalogue):
    def build(events, hours=6, first=0, **person):
        (chart,) = build_charts(parse_event(e, catalogue) for e in [admission(**person), *events])
        span = Span(chart, chart.stays[0], range(FIRST + first, FIRST + hours))
        return Timeline(BUILDER, [span]).windows(np.arange(hours - first))

    return build


def lactate(hour, value, **fields):
    return observation(time=at(hour), variable="lactate", value=value, **fields)


def latest_lactate(result):
    return result.values[:, 1, -1].tolist()


def test_hourly_means_carry_forward_for_a_bounded_time(windows):
    rates = [(0.1, 80), (0.9, 90), (1, 100), (5.5, 70)]
    result = windows([observation(time=at(hour), value=value) for hour, value in rates])
    np.testing.assert_array_equal(result.values[-1, 0, -7:], [NAN, 85, 100, 100, 100, NAN, 70])
    np.testing.assert_array_equal(result.ages[-1, 0, -7:], [NAN, 0, 0, 1, 2, NAN, 0])
    assert np.isnan(result.values[:, 1]).all()


def test_a_value_from_before_the_window_and_the_admission_is_carried_in(windows):
    result = windows([lactate(-47, 3)], hours=3)
    np.testing.assert_array_equal(result.ages[:, 1, -1], [47, 48, NAN])
    np.testing.assert_array_equal(result.ages[0, 1, :2], [24, 25])


def test_a_result_is_absent_until_recorded_and_then_lies_at_its_own_hour(windows):
    result = windows([lactate(1, 4, recorded_at=at(3.5))])
    np.testing.assert_array_equal(latest_lactate(result), [NAN, NAN, NAN, 4, 4, 4])
    np.testing.assert_array_equal(result.ages[3, 1, -4:], [NAN, 0, 1, 2])


def test_each_hour_sees_the_version_then_in_force_whatever_the_delivery(windows):
    versions = [
        lactate(0, 9, id="a", status="preliminary", recorded_at=at(1)),
        lactate(0, 5, id="a", recorded_at=at(2)),
        lactate(0, 2, id="a", status="corrected", recorded_at=at(3)),
        lactate(0, 7, id="a", recorded_at=at(4)),
        lactate(0, 2, id="a", status="retracted", recorded_at=at(5)),
    ]
    for order in permutations(versions):
        np.testing.assert_array_equal(latest_lactate(windows(order)), [NAN, 9, 5, 2, 7, NAN])


def test_without_recorded_at_the_later_arrival_wins_and_a_resend_does_not(windows):
    first, second = lactate(0, 2, id="a"), lactate(0, 6, id="a")
    assert latest_lactate(windows([first, second, first]))[-1] == 6
    assert latest_lactate(windows([second, first, second]))[-1] == 2


def test_identity(windows):
    two_senders = [lactate(0, 2, id="a", sender="lab"), lactate(0, 6, id="a", sender="gas")]
    assert latest_lactate(windows(two_senders))[-1] == 4
    assert latest_lactate(windows([lactate(0, 2), lactate(0, 2), lactate(0, 5)]))[-1] == 3.5
    withdrawn = [lactate(0, 2), lactate(0, 5), lactate(0, 5, status="retracted")]
    assert latest_lactate(windows(withdrawn))[-1] == 2


def test_a_correction_can_move_a_value_to_another_hour(windows):
    moved = lactate(1, 3, id="a", status="corrected", recorded_at=at(4))
    result = windows([lactate(3, 3, id="a"), moved])
    np.testing.assert_array_equal(result.ages[:, 1, -1], [NAN, NAN, NAN, 0, 3, 4])


def test_a_span_that_starts_late_gives_the_same_windows(windows):
    events = [lactate(0, 9, id="a", recorded_at=at(1)), lactate(0, 5, id="a", recorded_at=at(4))]
    np.testing.assert_array_equal(windows(events, first=3).values, windows(events).values[3:])


def test_age_follows_a_birthday_and_unknown_sex_is_missing(windows):
    result = windows([], hours=18, birth_date="1960-03-03", sex="unknown")
    assert result.values[15:17, 2, -1].tolist() == [65, 66]
    assert np.isnan(result.values[:, 3]).all()


def test_no_spans_is_no_rows():
    assert len(Timeline(BUILDER, [])) == 0
