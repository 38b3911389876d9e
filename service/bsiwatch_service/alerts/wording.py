"""Alerts in words."""

from datetime import UTC, tzinfo
from urllib.parse import quote, urlencode

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import to_datetime
from bsiwatch.scoring.holds import HOLD_WORDS, Hold
from bsiwatch_service.alerts.records import (
    DISMISS_REASONS,
    MUTE_REASONS,
    Alert,
    AlertState,
)


def patient_url(public_url: str | None, patient: Patient) -> str | None:
    if not public_url:
        return None
    query = f"?{urlencode({'authority': patient.authority})}" if patient.authority else ""
    return f"{public_url.rstrip('/')}/patients/{quote(patient.identifier, safe='')}{query}"


def spell_time(instant: int, zone: tzinfo = UTC) -> str:
    """Format an instant for a reader. An hour's last instant is shown as the full hour."""
    moment = to_datetime(instant + 1).astimezone(zone)
    return f"{moment:%H:%M %Z} on {moment.day} {moment:%b}"


def describe_hold(hold: Hold, zone: tzinfo = UTC) -> str:
    return f"until {spell_time(hold.until, zone)}, because {HOLD_WORDS[hold.reason]}"


def describe(state: AlertState, zone: tzinfo = UTC) -> str:
    """Describe a patient's alerts in plain text. It can hold a user's name, so escape it."""
    status, alert, hold, mute = state
    if status == "held" and hold:
        return f"The risk is high. The alert is held {describe_hold(hold, zone)}."
    if alert:
        summary = _describe_alert(alert, zone)
    elif mute:
        summary = (
            f"Muted for this stay by {mute.by}: {MUTE_REASONS[mute.reason or 'other'].lower()}."
        )
    else:
        summary = "No alert."
    return (
        f"{summary} Alerts are held {describe_hold(hold, zone)}." if hold and not mute else summary
    )


def _describe_alert(alert: Alert, zone: tzinfo) -> str:
    raised = f"Alert raised at {spell_time(alert.at, zone)}"
    if alert.status == "open":
        return f"{raised}, not yet acknowledged."
    if alert.status == "escalated":
        return f"{raised}, and escalated because nobody has acknowledged it."
    last = alert.actions[-1]
    if last.until:
        return f"{raised}, snoozed by {last.by} until {spell_time(last.until, zone)}."
    journal_entry = f": {DISMISS_REASONS[last.reason].lower()}" if last.reason else ""
    return f"{raised}, {alert.status} by {last.by}{journal_entry}."
