"""The pages' words, geometry and sharing, each small enough to check by hand."""

import asyncio
import math
from zoneinfo import ZoneInfo

import pytest

from bsiwatch.clinical.times import HOUR, end_of_hour, parse_time
from bsiwatch.clinical.wording import Wording, percent
from bsiwatch_service.shared_result import SharedResult
from bsiwatch_service.web.charts import Frame, trace

NAN = math.nan


@pytest.fixture
def words(catalogue):
    return Wording(catalogue, ZoneInfo("Europe/Vienna"))


def test_a_risk_is_never_rounded_to_none_or_to_certainty():
    assert list(map(percent, (1e-6, 0.0412, 0.9999))) == ["<0.1%", "4.1%", ">99%"]


def test_values_are_spelled_with_their_units(words):
    given = {"map": 64.6, "temperature": 37, "creatinine": 2, "ph": 7.284, "spo2": 95, "sex": 0}
    assert [words.value(*each) for each in given.items()] == [
        *("65 mmHg", "37.0 °C", "2.0 mg/dL", "7.28", "95%", "female")
    ]
    assert words.value("lactate", NAN) == "no recent value"


def test_the_hour_that_comes_twice_is_told_apart_by_its_zone(words):
    first = parse_time("2026-10-25T00:30:00Z")
    assert [words.when(first), words.when(first + HOUR)] == [
        *("25 Oct, 02:30 CEST", "25 Oct, 02:30 CET")
    ]
    ticks = Frame(first - 72 * HOUR, first + 72 * HOUR, 0.01, 1).time_ticks(words)
    midnights = {text: x for x, text in ticks}
    assert midnights["26 Oct"] - midnights["25 Oct"] == pytest.approx(100 * 25 / 144, abs=0.02)


def test_a_line_never_bridges_an_hour_with_no_score():
    risks = {0: 0.01, 1: 0.1, 2: None, 3: 0.1, 6: 1.0, 7: 0.1}
    points = [(end_of_hour(hour), risk) for hour, risk in risks.items()]
    frame = Frame(0, 10 * HOUR, 0.01, 1)
    assert frame.line(points) == "M10 100h0L20 50M40 50h0M70 0h0L80 50"
    assert frame.gaps(points) == [(20, 10), (40, 20), (80, 20)]


def test_a_trace_tells_measured_hours_from_carried_ones(catalogue):
    drawn = trace(catalogue["wbc"], [8, 8, NAN, 12, 10, 10], [3, 4, NAN, 0, 0, 1])
    assert (drawn.value, drawn.age, drawn.low, drawn.high) == (10, 1, 8, 12)
    assert drawn.dots == "M60.0 0h0M80.0 50h0"
    assert drawn.line == "M60.0 0L80.0 50"
    assert drawn.carried == "M0.0 100H0.0H20.0M80.0 50H100.0"
    assert (drawn.abnormal.count("M"), drawn.side) == (1, None)
    assert trace(catalogue["wbc"], [NAN, NAN], [NAN, NAN]) is None


def test_viewers_share_one_computation_but_never_a_failure():
    calls = []

    async def work():
        calls.append(1)
        await asyncio.sleep(0)
        if len(calls) == 1:
            raise OSError
        return len(calls)

    async def viewers():
        shared = SharedResult(work, 3600)
        with pytest.raises(OSError, match=r"^$"):
            await shared.get()
        leaving, *staying = [asyncio.create_task(shared.get()) for _ in range(50)]
        await asyncio.sleep(0)
        leaving.cancel()
        assert {*await asyncio.gather(*staying), await shared.get()} == {2}
        shared.seconds = -1
        assert await shared.get() == 3

    asyncio.run(viewers())
