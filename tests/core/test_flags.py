import pytest

import bsiwatch
from bsiwatch.errors import BsiwatchError
from tests.support.events import admission, at, observation, vitals


def flags(scorer, *events, hours=None):
    return scorer.score([admission(), *events], None if hours is None else at(hours)).flags


def culture(organisms, status="preliminary", reported=20):
    drawn = {"type": "culture", "patient": "p1", "specimen": "bc", "time": at(1)}
    return drawn | {"status": status, "organisms": organisms, "recorded_at": at(reported)}


def with_site(tmp_path, text):
    (tmp_path / "site.toml").write_text(text)
    return bsiwatch.load(site_map=tmp_path / "site.toml")


@pytest.mark.parametrize(
    ("variable", "critical", "borderline"),
    [
        ("temperature", 34.9, 35),
        ("temperature", 39.5, 39.4),
        ("map", 54, 55),
        ("heart_rate", 140, 139),
        ("lactate", 4, 3.9),
        ("wbc", 0.9, 1),
        ("wbc", 30, 29.9),
    ],
)
def test_each_limit(scorer, variable, critical, borderline):
    sent = observation(time=at(1.25), variable=variable, value=critical)
    expected = {name: sent[name] for name in ("variable", "value", "unit", "time")}
    assert flags(scorer, sent) == [{"kind": "critical_value", **expected}]
    assert flags(scorer, sent | {"value": borderline}) == []


@pytest.mark.parametrize("bundle", ["sepsis-stand-in", "bacteremia-labs"])
def test_a_critical_value_is_not_averaged_away_by_its_hour(bundle):
    pressures = [observation(time=at(n / 10), variable="map", value=90) for n in range(1, 5)]
    fallen = observation(time=at(0.5), variable="map", value=45)
    (flag,) = flags(bsiwatch.load(bundle), *pressures, fallen)
    assert (flag["value"], flag["time"]) == (45, at(0.5))


def test_a_flag_lasts_until_a_later_hour_has_a_value_or_it_is_too_old(scorer):
    lactate = observation(variable="lactate", value=8)
    fever = observation(variable="temperature", value=104, unit="[degF]")
    shown = {
        h: [f["value"] for f in flags(scorer, lactate, fever, hours=h)] for h in (12, 13, 48, 49)
    }
    assert shown == {12: [40, 8], 13: [8], 48: [8], 49: []}
    assert flags(scorer, lactate, observation(time=at(3), variable="lactate", value=2)) == []


def test_a_correction_counts_from_when_it_is_known(scorer):
    wrong = observation(variable="lactate", value=11, id="a")
    for change in ({"status": "corrected", "value": 1.1}, {"status": "retracted"}):
        events = (wrong, wrong | change | {"recorded_at": at(2)})
        assert [len(flags(scorer, *events, hours=hours)) for hours in (1, 2)] == [1, 0]


@pytest.mark.parametrize(
    "words", ["Gram positive cocci in clusters", "Staphylococcus epidermidis", "E. coli", "Other"]
)
def test_any_growth_is_flagged_in_the_laboratorys_words(scorer, words):
    expected = [{"kind": "growth", "specimen": "bc", "organisms": [words], "time": at(1)}]
    shown = [flags(scorer, culture([words]), hours=hours) for hours in (19, 20, 336, 337)]
    assert shown == [[], expected, expected, []]
    assert flags(scorer, culture([words]), culture([], "retracted", 21)) == []


def test_no_growth_is_no_flag(scorer):
    assert flags(scorer, *vitals(), culture(["No growth"], "final")) == []


def test_a_site_changes_adds_and_removes_limits(tmp_path):
    scorer = with_site(
        tmp_path,
        "[flags]\ntemperature = {from = 38.5}\nmap = {under = false}\nsodium = {under = 120}",
    )
    sodium = observation(variable="sodium", value=115, unit="mmol/L")
    found = flags(scorer, *vitals(temperature=38.6, map=40), sodium)
    assert [flag["variable"] for flag in found] == ["temperature", "sodium"]
    assert len(flags(scorer, *vitals(temperature=34))) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("flags.temperature.from = 103", "give it in Cel"),
        ("flags.temperature.under = 40", "would flag every value"),
        ("flags.temperature.over = 40", "unknown field"),
        ("flags.pulse.from = 150", "unknown variable 'pulse'"),
        ('unavailable = ["FiO2"]', "unknown variable 'FiO2'"),
    ],
)
def test_a_mistaken_site_map_is_refused(tmp_path, text, words):
    with pytest.raises(BsiwatchError, match=words):
        with_site(tmp_path, text)
