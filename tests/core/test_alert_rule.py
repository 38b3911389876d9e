import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Culture, Patient
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.evaluation.performance import Outcomes
from bsiwatch.evaluation.thresholds import alert_rate, choose_thresholds, threshold_table
from bsiwatch.scoring.alerts import AlertRule, HourlyCourse, RuleState, alert_rows, rule_for, step
from bsiwatch.scoring.holds import after_cultures, clinical_hold
from bsiwatch.scoring.manifest import Threshold

RULE = AlertRule(0.5)
RISKS = {".": 0.1, "?": None, "H": 0.5, "c": 0.9, "f": 0.9}
MARKS = {"quiet": ".", "raise": "!", "repeat": "r", "held": "-"}


def verdicts(hours, first=1000):
    """A letter an hour: . low, ? no score, H high, c and f high under a culture or a fault."""
    watch, marks = RuleState(), ""
    for hour, letter in enumerate(hours, first):
        watch, verdict = step(RULE, watch, hour, RISKS[letter], letter == "c", letter == "f")
        marks += MARKS[verdict]
    return marks


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        ("H.H?H.", "......"),
        (".HHHH", "..!.."),
        ("HH.HHH", ".!...."),
        ("H" * 50, ".!" + "." * 23 + "r" + "." * 23 + "r"),
        ("HH" + "." * 30 + "HH", ".!" + "." * 30 + ".!"),
        ("cccHH", ".--!."),
        ("ccc.H", ".--.."),
        ("ffffffff", ".----!.."),
        ("fff.fff.ff", ".--..--..!"),
    ],
)
def test_the_rule(hours, expected):
    assert verdicts(hours) == expected


def test_a_missing_hour_ends_a_run():
    watch, _ = step(RULE, RuleState(), 7, 0.9)
    assert [step(RULE, watch, hour, 0.9)[1] for hour in (8, 9)] == ["raise", "quiet"]


@given(st.lists(st.text(".?HHHc", max_size=80), min_size=1, max_size=4), st.integers(0, 10**6))
def test_a_replay_equals_stepping_through_every_hour_whenever_the_stay_began(stays, first):
    letters = "".join(stays)
    course = HourlyCourse(
        np.repeat(np.arange(len(stays)), list(map(len, stays))),
        np.concatenate([first + np.arange(len(each)) for each in stays]),
        np.array([each == "c" for each in letters], bool),
    )
    rows = alert_rows(RULE, course, np.array([RISKS[each] for each in letters], float))
    assert rows.tolist() == [n for n, m in enumerate("".join(map(verdicts, stays))) if m in "!r"]


def wandering(seed, stays=1500, hours=60):
    random = np.random.default_rng(seed)
    logits = random.normal(-4, 1, (stays, 1)) + random.normal(0, 0.2, (stays, hours)).cumsum(1)
    clock = np.tile(np.arange(hours), stays)
    return HourlyCourse(np.arange(stays).repeat(hours), clock, clock < 0), 1 / (
        1 + np.exp(-logits.ravel())
    )


def test_a_budget_is_met_on_other_stays():
    course, risk = wandering(0)
    thresholds = choose_thresholds(risk, course)
    course, risk = wandering(1)
    for budget in (5, 10, 30):
        alerts = alert_rows(rule_for(thresholds, budget), course, risk)
        assert alert_rate(len(alerts), len(risk)) == pytest.approx(budget, rel=0.2)
    assert rule_for(thresholds, 1e-3).threshold == pytest.approx(thresholds[0].risk)
    assert rule_for(choose_thresholds(risk), 10) is None


def test_the_shipped_stand_in_has_a_rule_that_a_larger_budget_loosens(scorer):
    few, many = (rule_for(scorer.bundle.manifest.thresholds, budget) for budget in (5, 20))
    assert few.threshold > many.threshold > scorer.bundle.manifest.base_rate


def test_the_threshold_table_counts_events_and_daily_alerts():
    # Six patients of 48 hours. All are high from hour 10, and five are cultured at hour 40.5.
    hours, patients = np.tile(np.arange(48), 6), np.arange(6).repeat(48)
    labels = (patients < 5) & (hours >= 16) & (hours < 40)
    truth, course = Outcomes(labels, patients, hours, hours, hours * 0 + 40.5), (patients, hours)
    (row,) = threshold_table(
        truth,
        (hours >= 10) * 0.5,
        [Threshold(flagged=0.1, risk=0.5)],
        HourlyCourse(*course, hours < 0),
    )
    assert (row["sensitivity"], row["ppv"]) == (1, round(5 / 12, 4))
    assert (row["alerts_per_100_patient_days"], row["median_lead_hours"]) == (100, 4.5)


def culture(status, known, *organisms):
    return Culture(Patient("", "p"), 10 * HOUR, "bc", status, organisms, known * HOUR)


def test_a_culture_holds_from_when_it_is_known_until_a_day_after_its_draw():
    ats = np.array([11, 12, 33, 34]) * HOUR
    assert (
        after_cultures(Labeller(CultureRule()), [culture("pending", 12)], ats) // HOUR
    ).tolist() == [0, 34, 34, 0]
    cancelled = [culture("pending", 12), culture("cancelled", 20)]
    assert (after_cultures(Labeller(CultureRule()), cancelled, ats) // HOUR).tolist() == [
        0,
        34,
        0,
        0,
    ]


def test_a_known_infection_holds_for_its_episode():
    versions = [culture("pending", 10), culture("final", 40, "Escherichia coli")]
    holds = [
        clinical_hold(Labeller(CultureRule()), versions, at * HOUR) for at in (11, 39, 40, 346)
    ]
    episode = ("known_bsi", 10 * HOUR + 14 * DAY)
    assert holds == [("culture_drawn", 34 * HOUR), None, episode, None]
