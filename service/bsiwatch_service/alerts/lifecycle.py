"""How one patient's alerts change with scores, time and clinicians' actions, with no I/O."""

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.stays import Stay, open_stay
from bsiwatch.clinical.times import DAY, HOUR, MINUTE
from bsiwatch.scoring.alerts import RuleState, step
from bsiwatch.scoring.drivers import top_drivers
from bsiwatch.scoring.holds import FAULT_HOLD_HOURS, Hold, clinical_hold
from bsiwatch.scoring.results import Result
from bsiwatch_service.alerts.policy import AlertPolicy
from bsiwatch_service.alerts.records import (
    Action,
    ActionRequest,
    ActiveStatus,
    Alert,
    AlertState,
    Ending,
    Notification,
    NotificationKind,
    PatientAlertRecord,
)
from bsiwatch_service.alerts.schemas import AlertEvent
from bsiwatch_service.alerts.storage import BurdenCounts
from bsiwatch_service.errors import Conflict
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import PatientKeys

# On the wall clock, an hour that is scored later than this is past, and raises nothing.
MAX_DELAY_MINUTES = 15
MAX_ALERTS = 60
MAX_ACTIONS = 30
_STATUS_AFTER: dict[str, ActiveStatus] = {
    "acknowledge": "acknowledged",
    "snooze": "snoozed",
    "dismiss": "dismissed",
}


class AlertLifecycle:
    """The state machine of one patient's alerts.

    It changes `record`, lists what happened in `records`, and counts that by day and unit in
    `counts`.
    """

    def __init__(
        self,
        policy: AlertPolicy,
        patient_keys: PatientKeys,
        record: PatientAlertRecord,
        stays: Sequence[Stay],
        cultures: Sequence[Culture],
    ) -> None:
        self.patient_keys = patient_keys
        self.record = record
        self.at = 0
        self._policy = policy
        self._stays = stays
        self._cultures = cultures
        self.records: list[tuple[int, dict[str, Any]]] = []
        self.counts: BurdenCounts = Counter()

    def catch_up(self, hourly: Sequence[StoredScore], now: int) -> None:
        """Take in the new official scores, oldest first, and the time until `now`."""
        for stored_score in hourly:
            self._pass_time(stored_score.result.at)
            timely = self._policy.replaying or now - self.at <= MAX_DELAY_MINUTES * MINUTE
            self._apply_score(
                stored_score, timely, self.at if self._policy.replaying else max(now, self.at)
            )
        self._pass_time(max(now, self.at))

    def state(self) -> AlertState:
        record = self.record
        if self.stay() is None:
            return AlertState("none")
        held = record.held if record.held and self.at < record.held.until else None
        hold = self._hold(self.at) or held
        for status in get_args(ActiveStatus):
            for alert in reversed(record.active_alerts()):
                if alert.status == status:
                    return AlertState(status, alert, hold, record.mute)
        return AlertState(
            "muted" if record.mute else "held" if held else "none", None, hold, record.mute
        )

    def suspended_alert(self) -> Alert | None:
        """Return the alert that ended as the patient left, while their return would resume it."""
        last = self.record.alerts[-1] if self.record.alerts else None
        waits = last and last.ending == "discharged" and self.at < last.lapses_at
        return last if waits and not self.record.mute else None

    def stay(self) -> Stay | None:
        return open_stay(self._stays, self.at)

    def act(self, alert: Alert, request: ActionRequest) -> None:
        """Apply a clinician's action to an alert.

        Repeating a request changes nothing, and an ended alert cannot mute a later stay.
        """
        if alert.status == "ended":
            raise Conflict(f"this alert has already ended ({alert.ending})")
        if request.kind == "mute":
            self.mute(request)
            return
        until = (
            self.at + round(request.hours * HOUR)
            if request.kind == "snooze" and request.hours
            else None
        )
        action = Action(
            request.kind,
            request.by,
            self.at,
            request.reason,
            request.note,
            until,
        )
        if alert.status == _STATUS_AFTER[request.kind] and _repeats(action, alert.actions[-1]):
            return
        if alert.status == "dismissed":
            raise Conflict("this alert has already been dismissed")
        if len(alert.actions) >= MAX_ACTIONS and request.kind != "dismiss":
            raise Conflict(f"this alert already has {MAX_ACTIONS} actions: it can be dismissed")
        if all(earlier.kind != request.kind for earlier in alert.actions):
            self._count(alert.at, alert.location, _STATUS_AFTER[request.kind])
        if request.kind == "dismiss":
            self._count(alert.at, alert.location, f"reason:{request.reason}")
        alert.status = _STATUS_AFTER[request.kind]
        alert.wake_at = until
        alert.actions += (action,)
        self._record(request.kind, self.at, alert=alert, action=action)

    def mute(self, request: ActionRequest) -> None:
        """Mute or unmute. A mute lasts as long as ICU care does, so also across a short absence."""
        if (stay := self.stay()) is None:
            raise Conflict("the patient has no open ICU stay")
        action = Action(
            request.kind,
            request.by,
            self.at,
            request.reason,
            request.note,
        )
        muting = False
        if request.kind == "mute":
            muting = self.record.mute is None
            for alert in self.record.active_alerts():
                alert.actions += (action,)
                self._end(alert, "muted", self.at)
                muting = True
        if muting:
            self._count(self.at, stay.admission.location, "muted")
            self.record.mute = action
            self.record.held = None
        elif request.kind == "unmute" and self.record.mute:
            self.record.mute = None
        else:
            return
        self._record(request.kind, self.at, action=action)

    def delivered(self, notification: Notification) -> None:
        for alert in self.record.alerts:
            if notification in alert.pending_notifications:
                alert.pending_notifications = tuple(
                    pending for pending in alert.pending_notifications if pending != notification
                )
                if notification.kind == "raised":
                    alert.delivered_at = self.at
                self._record("delivered", self.at, alert=alert, notification=notification.id)

    def absorb(self, other: PatientAlertRecord) -> None:
        """Take over a merged patient's alerts and mute. Doing it again changes nothing."""
        record = self.record
        alerts = {alert.id: alert for alert in record.alerts}
        for alert in other.alerts:
            if alert.id not in alerts or len(alert.actions) > len(alerts[alert.id].actions):
                alert.patient = self.patient_keys.patient
                alerts[alert.id] = alert
        record.alerts = sorted(alerts.values(), key=lambda alert: alert.at)
        record.mute = max(
            filter(None, (record.mute, other.mute)), key=lambda action: action.at, default=None
        )
        rule_states = (record.rule_state, other.rule_state)
        alerted = [state.alerted_hour for state in rule_states if state.alerted_hour is not None]
        latest = max(rule_states, key=lambda state: (state.hour or 0, state.high_hours))
        record.rule_state = latest._replace(alerted_hour=max(alerted, default=None))
        record.held = record.held or other.held

    def _apply_score(self, stored_score: StoredScore, timely: bool, raised_at: int) -> None:
        policy = self._policy
        record = self.record
        result = stored_score.result
        hour = result.at // HOUR
        stay = self.stay()
        was_held = record.held
        location = stay.admission.location if stay else None
        self._count(result.at, location, "hours")
        rule_state = self._rule_state_for(result, stay)
        record.held = None
        # A threshold means nothing for another bundle's score.
        if policy.rule is None or stored_score.model != policy.metadata.model or stay is None:
            record.rule_state = rule_state._replace(hour=hour, high_hours=0)
            return
        hold = self._hold(result.at)
        silent = record.mute is not None or not timely
        fault = (location or "") in policy.faulty_units
        record.rule_state, verdict = step(
            policy.rule, rule_state, hour, result.risk, silent or hold is not None, fault
        )
        if verdict == "held" and not silent:
            left = FAULT_HOLD_HOURS - record.rule_state.fault_hours
            record.held = hold or Hold("input_fault", (hour + left + 2) * HOUR)
            if was_held is None or was_held.reason != record.held.reason:
                self._count(result.at, location, "held")
                self._record("held", result.at, hold=record.held, risk=result.risk)
        elif verdict in ("raise", "repeat"):
            self._raise(self._alert(stored_score, stay, verdict == "repeat", fault, raised_at))

    def _rule_state_for(self, result: Result, stay: Stay | None) -> RuleState:
        record = self.record
        rule_state = record.rule_state
        if stay and (rule_state.hour or 0) < stay.in_care_since() // HOUR:
            rule_state = RuleState()  # It is from an earlier period of ICU care.
        # An alert that was cut short must not keep the next one waiting for a day.
        cut_short = ("discharged", "muted", "went_live")
        last = record.alerts[-1] if record.alerts else None
        if last and last.ending in cut_short and (last.ended_at or 0) <= result.at:
            return rule_state._replace(alerted_hour=None)
        return rule_state

    def _alert(
        self, stored_score: StoredScore, stay: Stay, repeat: bool, fault: bool, now: int
    ) -> Alert:
        policy = self._policy
        result = stored_score.result
        score = policy.metadata.to_dict(self.patient_keys.patient, result)
        assert policy.rule is not None
        return Alert(
            id=new_alert_id(self.patient_keys),
            patient=self.patient_keys.patient,
            stay=stay.admission.stay,
            location=stay.admission.location,
            bed=stay.admission.bed,
            at=result.at,
            risk=score["risk"],
            threshold=policy.rule.threshold,
            budget=policy.budget,
            model=stored_score.model,
            outcome=policy.metadata.outcome,
            stand_in=policy.metadata.stand_in,
            mode="live" if stored_score.mode == policy.mode == "live" else "shadow",
            repeat=repeat,
            input_fault=fault,
            drivers=tuple(
                (name, round(value, 4)) for name, value in top_drivers(score["attributions"])
            ),
            lapses_at=result.at + policy.rule.repeat_hours * HOUR,
            wake_at=now + policy.escalate_after,
        )

    def _raise(self, alert: Alert) -> None:
        for earlier in self.record.active_alerts():
            self._end(earlier, "replaced", alert.at)
        existing = self.record.alerts
        self.record.alerts = [
            earlier
            for n, earlier in enumerate(existing)
            if earlier.pending_notifications or len(existing) - n < MAX_ALERTS
        ] + [alert]
        self._count(alert.at, alert.location, "alerts")
        if alert.repeat:
            self._count(alert.at, alert.location, "repeats")
        self._announce(alert, "raised", alert.at)

    def _pass_time(self, until: int) -> None:
        self.at = until
        record = self.record
        stay = self.stay()
        if record.mute and stay and stay.in_care_since() > record.mute.at:
            record.mute = None
        if stay is None:
            record.held = None
        elif (suspended := self.suspended_alert()) and stay.in_care_since() <= suspended.at:
            self._resume(suspended, max(stay.admission.time, suspended.ended_at or 0))
        for alert in record.active_alerts():
            endings: list[tuple[int, Ending]] = [(alert.lapses_at, "lapsed")]
            if stay and stay.in_care_since() <= alert.at:
                here = stay.admission
                alert.stay = here.stay
                alert.location = here.location
                alert.bed = here.bed
            else:
                endings.append((self._care_ended_at(alert.at, until), "discharged"))
            if alert.mode == "shadow" and self._policy.mode == "live":
                endings.append((until, "went_live"))
            end, ending = min(endings)
            while alert.wake_at is not None and alert.wake_at <= until and alert.wake_at < end:
                self._wake(alert, alert.wake_at)
            if end <= until:
                self._end(alert, ending, end)

    def _resume(self, alert: Alert, at: int) -> None:
        """Let an alert stand again as it did, with no new notification."""
        last = alert.actions[-1] if alert.actions else None
        alert.ending = None
        alert.ended_at = None
        if last is not None:
            alert.status = _STATUS_AFTER[last.kind]
            alert.wake_at = last.until and max(last.until, at)
        elif alert.escalated_at is not None:
            alert.status = "escalated"
        else:
            alert.status = "open"
            alert.wake_at = at + self._policy.escalate_after
        self._record("resumed", at, alert=alert)

    def _care_ended_at(self, since: int, until: int) -> int:
        """Return when the spell of ICU care that included `since` ended, as far as is known."""
        ends = [
            stay.end
            for stay in self._stays
            if stay.end is not None and stay.in_care_since() <= since
        ]
        return min(until, max([since, *ends]))

    def _wake(self, alert: Alert, at: int) -> None:
        snoozed = alert.status == "snoozed"
        alert.status = "open"
        if hold := self._hold(at):  # Whoever drew that culture has already responded.
            alert.wake_at = hold.until
        elif snoozed:
            alert.wake_at = at + self._policy.escalate_after
            self._announce(alert, "reopened", at)
        else:
            if alert.escalated_at is None:
                self._count(alert.at, alert.location, "escalated")
            alert.status = "escalated"
            alert.escalated_at = at
            alert.wake_at = None
            self._announce(alert, "escalated", at)

    def _end(self, alert: Alert, ending: Ending, at: int) -> None:
        alert.status = "ended"
        alert.ending = ending
        alert.ended_at = at
        alert.wake_at = None
        self._record("ended", at, alert=alert)

    def _announce(self, alert: Alert, kind: NotificationKind, at: int) -> None:
        if self._policy.sending and alert.mode == "live":
            name = alert.id if kind == "raised" else f"{alert.id}-{kind}-{at}"
            alert.pending_notifications += (Notification(name, kind, at),)
        self._record(kind, at, alert=alert)

    def _hold(self, at: int) -> Hold | None:
        return clinical_hold(self._policy.labeller, self._cultures, at)

    def _record(self, event: str, at: int, **parts: object) -> None:
        body = AlertEvent.model_validate({"event": event, "at": at, **parts})
        self.records.append((at, body.model_dump(exclude_unset=True)))

    def _count(self, at: int, location: str | None, name: str) -> None:
        self.counts[at // DAY, location or "", name] += 1


def new_alert_id(patient_keys: PatientKeys) -> str:
    """Return a random UUID whose first byte says in which partition to look for it first."""
    return str(uuid.UUID(bytes=bytes([patient_keys.partition.number]) + uuid.uuid4().bytes[1:]))


def _repeats(action: Action, last: Action) -> bool:
    """Return whether an action repeats the last. Snoozes that end within a minute are the same."""
    same_end = abs((action.until or 0) - (last.until or 0)) < MINUTE
    return same_end and action._replace(at=0, until=None) == last._replace(at=0, until=None)
