"""One patient's alerts through time, with no Redis."""

import pytest

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Admission, Culture, Discharge, Patient
from bsiwatch.clinical.stays import resolve_stays
from bsiwatch.clinical.times import HOUR, MINUTE, end_of_hour
from bsiwatch.scoring.alerts import AlertRule
from bsiwatch.scoring.results import ModelMetadata, Result
from bsiwatch_service.alerts.lifecycle import MAX_ALERTS, AlertLifecycle, AlertPolicy
from bsiwatch_service.alerts.records import ActionRequest, PatientAlertRecord
from bsiwatch_service.alerts.wording import describe
from bsiwatch_service.errors import Conflict, Unprocessable
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import PatientKeys

PATIENT = Patient("", "p")
LEGEND = ModelMetadata("m@1", "an outcome", False, None, (), (None,))
LIVE = AlertPolicy(
    AlertRule(0.5), Labeller(CultureRule()), 10, LEGEND, "live", True, False, 30 * MINUTE
)


class Bedside:
    """Hour 0 is the admission's. Every step goes through the stored form."""

    def __init__(self, policy=LIVE):
        self.policy, self.packed, self.hour, self.events = policy, b"", 0, []
        self.moves, self.cultures = [Admission(PATIENT, 0, "s1", "male", age=70, location="A")], []

    def at(self, now, hourly=(), work=lambda review: None):
        dossier, stays = PatientAlertRecord.unpack(self.packed), resolve_stays(self.moves)
        review = AlertLifecycle(self.policy, PatientKeys(PATIENT), dossier, stays, self.cultures)
        review.catch_up(hourly, round(now * HOUR))
        work(review)
        self.packed = dossier.pack()
        self.events += [body["event"] for _, body in review.records]
        return review.state()

    def scores(self, count, risk=0.9, model="m@1"):
        first, self.hour = self.hour, self.hour + count
        results = (
            Result(self.moves[-1].stay, end_of_hour(hour), 1, 0, risk, b"", b"")
            for hour in range(first, self.hour)
        )
        return [StoredScore(1, model, self.policy.mode, each) for each in results]

    def hours(self, count, **how):
        return [self.at(each.result.at / HOUR, [each]) for each in self.scores(count, **how)][-1]

    def action_request(self, now, kind, **more):
        action_request = ActionRequest(kind, "Dr A", **more)
        if "mute" in kind:
            return self.at(now, work=lambda review: review.mute(action_request))
        return self.at(
            now, work=lambda review: review.act(review.record.alerts[-1], action_request)
        )

    @property
    def alerts(self):
        return PatientAlertRecord.unpack(self.packed).alerts


@pytest.fixture
def alerted():
    bedside = Bedside()
    assert bedside.hours(2).status == "open"
    return bedside


def test_an_unanswered_alert_escalates_once_and_is_repeated_the_next_day(alerted):
    assert [alerted.at(now).status for now in (2.49, 2.5)] == ["open", "escalated"]
    assert alerted.hours(24).alert.repeat
    assert alerted.events == ["raised", "escalated", "ended", "raised"]
    first = alerted.alerts[0]
    assert (first.ending, [each.kind for each in first.pending_notifications]) == (
        "lapsed",
        ["raised", "escalated"],
    )


def test_an_acknowledged_alert_does_not_escalate_and_a_second_click_adds_nothing(alerted):
    alerted.action_request(2.1, "acknowledge")
    alerted.action_request(2.2, "acknowledge")
    assert "acknowledged by Dr A" in describe(alerted.hours(3))
    assert alerted.events == ["raised", "acknowledge"]


def test_a_snoozed_alert_opens_again_and_can_then_escalate(alerted):
    alerted.action_request(2.1, "snooze", hours=2)
    statuses = [alerted.at(now).status for now in (4, 4.2, 4.7)]
    assert statuses == ["snoozed", "open", "escalated"]
    assert len({each.id for each in alerted.alerts[0].pending_notifications}) == 3


def test_a_dismissal_is_final_but_does_not_stop_the_next_days_alert(alerted):
    alerted.action_request(2.1, "dismiss", reason="other_cause")
    with pytest.raises(Conflict, match="dismissed"):
        alerted.action_request(2.2, "snooze", hours=1)
    assert [alerted.hours(count).status for count in (23, 1)] == ["dismissed", "open"]


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        ("dismiss", {}, "give a reason"),
        ("mute", {"reason": "wrong_data"}, "comfort_care"),
        ("dismiss", {"reason": "other", "note": " "}, "other reason"),
        ("snooze", {"hours": float("nan")}, "0.25 to 8"),
        ("snooze", {"hours": 9}, "0.25 to 8"),
        ("acknowledge", {"note": "x" * 501}, "too long"),
    ],
)
def test_a_wish_that_cannot_be_granted_names_the_cause(kind, fields, cause):
    with pytest.raises(Unprocessable, match=cause):
        ActionRequest(kind, "Dr A", **fields)


def test_a_mute_outlasts_a_transfer_and_unmuting_alerts_at_the_next_hour(alerted):
    assert alerted.action_request(2.1, "mute", reason="comfort_care").status == "muted"
    alerted.moves.append(Admission(PATIENT, round(2.5 * HOUR), "s2", "male", age=70, location="B"))
    assert alerted.hours(5).status == "muted"
    alerted.action_request(7.1, "unmute")
    assert alerted.hours(1).alert.location == "B"
    assert alerted.events == ["raised", "ended", "mute", "unmute", "raised"]


def test_a_mute_does_not_reach_a_readmission(alerted):
    alerted.action_request(2.1, "mute", reason="comfort_care")
    alerted.moves.append(Discharge(PATIENT, 3 * HOUR, "s1"))
    alerted.moves.append(Admission(PATIENT, 28 * HOUR, "s2", "male", age=70))
    alerted.hour = 28
    assert alerted.hours(2).status == "open"


def test_a_discharge_ends_an_alert_when_it_happened_and_before_it_can_escalate(alerted):
    alerted.moves.append(Discharge(PATIENT, round(2.25 * HOUR), "s1"))
    assert alerted.at(3).status == "none"
    (alert,) = alerted.alerts
    assert (alert.ending, alert.ended_at, alert.escalated_at) == ("discharged", 2.25 * HOUR, None)


def test_a_discharge_sent_in_error_does_not_silence_the_patient_for_a_day(alerted):
    alerted.moves.append(Discharge(PATIENT, round(2.25 * HOUR), "s1"))
    alerted.at(2.3)
    alerted.moves.pop()
    assert alerted.at(2.4).status == "open"
    assert alerted.hours(1).status == "escalated"


@pytest.mark.parametrize(
    ("kind", "more", "status"),
    [
        ("acknowledge", {}, "acknowledged"),
        ("snooze", {"hours": 8}, "snoozed"),
        ("dismiss", {"reason": "other", "note": "seen"}, "dismissed"),
        ("mute", {"reason": "comfort_care"}, "muted"),
    ],
)
def test_an_alert_or_a_mute_goes_on_after_a_trip_to_theatre(alerted, kind, more, status):
    alerted.action_request(2.1, kind, **more)
    alerted.moves.append(Discharge(PATIENT, round(2.25 * HOUR), "s1"))
    assert alerted.at(3).status == "none"
    alerted.moves.append(Admission(PATIENT, 5 * HOUR, "s2", "male", age=70))
    alerted.hour = 5
    assert alerted.hours(4).status == status
    assert alerted.events.count("raised") == len(alerted.alerts) == 1


def test_a_culture_holds_an_alert_visibly_and_for_a_day():
    bedside = Bedside()
    bedside.cultures.append(Culture(PATIENT, HOUR // 2, "bc", "pending", ()))
    state = bedside.hours(24)
    assert (state.status, state.hold) == ("held", ("culture_drawn", 24.5 * HOUR))
    assert "until 00:30 UTC on 2 Jan, because a blood culture" in describe(state)
    assert bedside.hours(1).status == "open"
    assert bedside.events == ["held", "raised"]


def test_a_culture_drawn_in_answer_stops_the_escalation(alerted):
    alerted.cultures.append(Culture(PATIENT, round(2.2 * HOUR), "bc", "pending", ()))
    state = alerted.hours(3)
    assert (state.status, state.hold.reason) == ("open", "culture_drawn")


def test_an_input_fault_holds_until_the_time_that_it_states():
    bedside = Bedside(LIVE._replace(faulty_units={"A"}))
    holds = {bedside.hours(count).hold for count in (2, 1, 1, 1)}
    assert holds == {("input_fault", 6 * HOUR)}
    alert = bedside.hours(1).alert
    assert (alert.at, alert.input_fault) == (6 * HOUR - 1, True)
    assert Bedside(LIVE._replace(faulty_units={"B"})).hours(2).status == "open"


def test_a_catch_up_raises_nothing_on_the_wall_clock_but_does_in_a_replay():
    bedside = Bedside()
    assert bedside.at(30.5, bedside.scores(30)).status == "none"
    assert bedside.hours(1).status == "open"
    replay = Bedside(LIVE._replace(mode="shadow", sending=False, replaying=True))
    replay.at(30.5, replay.scores(30))
    assert [each.at // HOUR for each in replay.alerts] == [1, 25]


def test_a_shadow_alert_is_never_sent_and_does_not_keep_a_live_one_waiting():
    bedside = Bedside(LIVE._replace(mode="shadow", sending=False))
    bedside.hours(2)
    bedside.policy = LIVE
    bedside.at(2.9)
    bedside.hours(1)
    old, new = bedside.alerts
    assert (old.ending, old.pending_notifications, new.mode, len(new.pending_notifications)) == (
        "went_live",
        (),
        "live",
        1,
    )


def test_another_bundles_scores_are_not_held_to_this_ones_threshold():
    assert Bedside().hours(3, model="other@2").status == "none"


def test_merging_keeps_the_more_urgent_alert_in_view_and_can_be_repeated(alerted):
    survivor = Bedside()
    survivor.hours(2)
    survivor.action_request(2.1, "dismiss", reason="assessed")
    for _ in range(2):
        state = survivor.at(
            2.2, work=lambda review: review.absorb(PatientAlertRecord.unpack(alerted.packed))
        )
    assert (state.alert.id, len(survivor.alerts)) == (alerted.alerts[0].id, 2)
    assert survivor.hours(5).alert.id == state.alert.id


def test_a_long_stay_keeps_a_bounded_number_of_alerts():
    bedside = Bedside(LIVE._replace(sending=False, replaying=True))
    bedside.at(24 * 70, bedside.scores(24 * 70))
    assert (bedside.events.count("raised"), len(bedside.alerts)) == (70, MAX_ALERTS)
