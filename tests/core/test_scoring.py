import json
import math
import shutil

import pytest

import bsiwatch
from bsiwatch.errors import BundleError, EventError
from tests.support.events import admission, at, discharge, observation, vitals


def day(**last_hours):
    events = [admission()]
    for hour in range(24):
        events += vitals(time=at(hour), **(last_hours if hour >= 18 else {}))
    return events


def test_attributions_add_up_to_the_risk(scorer):
    score = scorer.score([*day(), observation(time=at(14), variable="wbc")])
    assert score.status == "scored"
    total = score.base_logit + sum(score.attributions.values())
    assert math.log(score.risk / (1 - score.risk)) == pytest.approx(total, abs=1e-5)
    assert (score.data_age_hours["wbc"], score["stand_in"], score.icu_hour) == (9, True, 24)
    assert "lactate" in score.missing
    assert "not bloodstream infection" in score.outcome


def test_fever_with_shock_raises_the_risk_and_is_named(scorer):
    well = scorer.score(day())
    ill = scorer.score(day(temperature=39.4, heart_rate=128, respiratory_rate=30, map=58))
    assert ill.risk > 3 * well.risk
    assert max(ill.attributions, key=ill.attributions.get) == "temperature"


def test_later_events_do_not_change_an_earlier_score(scorer):
    late = observation(time=at(3), variable="lactate", value=8, recorded_at=at(20))
    assert scorer.score([*day(temperature=40), late], at(17.5)) == scorer.score(day(), at(17.5))


@pytest.mark.parametrize(
    ("events", "hour", "status", "reason"),
    [
        ([admission()], 1, "insufficient_data", "fewer than 3"),
        ([admission(), *vitals()[:2]], 0.5, "insufficient_data", "fewer than 3"),
        (day(), 29, "insufficient_data", "last 6 hours"),
        (vitals(), 0, "not_eligible", "no open ICU stay"),
        ([*day(), discharge("p1", at(23.5))], 23.5, "not_eligible", "no open ICU stay"),
        ([admission(birth_date="2008-03-03"), *vitals()], 0, "not_eligible", "aged 18"),
    ],
)
def test_a_withheld_score_is_never_a_low_risk(scorer, events, hour, status, reason):
    score = scorer.score(events, at(hour))
    assert (score.status, score.risk, score.attributions) == (status, None, None)
    assert reason in score.reason


def test_the_limits_of_withholding(scorer):
    assert scorer.score([admission(), *vitals()[:3]], at(5.99)).status == "scored"
    assert scorer.score([admission(birth_date="2008-03-02"), *vitals()]).status == "scored"


def test_unknown_sex_is_scored_and_is_neither_sex(scorer):
    risks = {
        sex: scorer.score([admission(sex=sex), *vitals()]) for sex in ("female", "male", "unknown")
    }
    assert "sex" in risks["unknown"].missing
    assert len({score.risk for score in risks.values()}) == 3


def test_a_bad_event_or_a_second_patient_is_refused(scorer):
    with pytest.raises(EventError, match="event 1: unknown unit"):
        scorer.score([admission(), observation(unit="Hz")])
    with pytest.raises(EventError, match="of one patient"):
        scorer.score([admission(), observation(authority="elsewhere")])


@pytest.fixture
def copy(scorer, tmp_path):
    return shutil.copytree(scorer.bundle.folder, tmp_path / "bundle")


def edit_manifest(folder, **fields):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_bundle_opens_by_name_or_folder(scorer, copy):
    assert (
        bsiwatch.load(copy).metadata == bsiwatch.load("sepsis-stand-in").metadata == scorer.metadata
    )
    with pytest.raises(BundleError, match="sepsis-stand-in"):
        bsiwatch.load("no-such-bundle")


@pytest.mark.parametrize("name", ["model.onnx", "weights.npz"])
def test_a_changed_file_is_refused(copy, name):
    content = bytearray((copy / name).read_bytes())
    content[len(content) // 2] ^= 1
    (copy / name).write_bytes(content)
    with pytest.raises(BundleError, match=f"wrong checksum.*{name}"):
        bsiwatch.load(copy)


def test_a_changed_manifest_is_refused(copy):
    edit_manifest(copy, stand_in=False)
    with pytest.raises(BundleError, match="wrong checksum"):
        bsiwatch.load(copy)


def test_an_unknown_format_version_is_refused(copy):
    edit_manifest(copy, format_version=99)
    with pytest.raises(BundleError, match="unknown format version 99"):
        bsiwatch.load(copy)


def test_the_shipped_bundle_is_small_and_its_card_is_frank(scorer):
    folder = scorer.bundle.folder
    assert sum(file.stat().st_size for file in folder.iterdir()) < 5_000_000
    card = (folder / "card.md").read_text()
    for words in (
        scorer.metadata.model,
        "learned sepsis onset, not bloodstream infection",
        "never rules out infection",
        "not a cleared medical device",
        "After hour 48",
        "Reyna",
    ):
        assert words in card
