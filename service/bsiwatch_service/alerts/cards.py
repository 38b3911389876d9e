"""CDS Hooks cards, and what an EHR's feedback on one means."""

import re
import textwrap
import uuid
from datetime import UTC, tzinfo
from typing import Any

from bsiwatch.clinical.catalogue import variable_code
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.flags import Flag
from bsiwatch.clinical.times import parse_time
from bsiwatch.clinical.wording import Wording
from bsiwatch_service.alerts.records import (
    DISMISS_REASONS,
    MAX_NOTE_LENGTH,
    MUTE_REASONS,
    ActionRequest,
    Alert,
    AlertState,
)
from bsiwatch_service.alerts.wording import describe, patient_url
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.store.codec import unpack_readings

SERVICE = "bsi-risk"
REASON_SYSTEM = "urn:bsiwatch:override-reason"
_OVERRIDES = DISMISS_REASONS | {"comfort_care": f"{MUTE_REASONS['comfort_care']}: mute this stay"}
_INDICATORS = {"escalated": "critical", "open": "warning", "acknowledged": "info", "held": "info"}
_MAX_SUMMARY_LENGTH = 139  # CDS Hooks asks for fewer than 140 characters.
_CAUTION = "A low risk, or no card, never rules out infection. This is not a diagnosis."


class CardBuilder:
    """Builds the CDS Hooks card for a patient."""

    def __init__(
        self, snapshot: PatientSnapshot, zone: tzinfo | None, public_url: str | None
    ) -> None:
        scorer = snapshot.scorer
        self._manifest = scorer.bundle.manifest
        self._readings = unpack_readings(snapshot.readings)
        self._zone = zone or UTC
        self._public_url = public_url
        self._words = Wording(scorer.catalogue, self._zone)

    def of(self, patient: Patient, state: AlertState, score: dict[str, Any]) -> list[Any]:
        """Return at most one card for a patient in an ICU, from their current score.

        No card ever says that a risk is low.
        """
        alert = state.alert
        if state.status == "muted":
            return []
        shown = score["flags"]
        put_aside = alert is not None and state.status in ("snoozed", "dismissed")
        if put_aside:
            # Whoever answered the alert saw the values known by then. Growth is always news.
            answered = alert.actions[-1].at if alert else 0
            readings = self._readings[self._readings["known"] > answered]
            reported_since = set(readings[["code", "time"]].tolist())
            shown = [
                flag
                for flag in shown
                if flag["kind"] == "growth"
                or (time := parse_time(flag["time"])) > answered
                or (variable_code(flag["variable"]), time) in reported_since
            ]
        flags = [self._words.flag(flag) for flag in shown]
        if alert and alert.mode == "live" and not put_aside:
            card = self._alert_card(alert, state, score, flags)
        elif state.status == "held":
            summary = "Bloodstream infection risk is high; the alert is held"
            card = _card(summary, describe(state, self._zone), *flags)
        elif flags:
            unscored = [self._unscored(score)] if score["risk"] is None else []
            card = _card(self._flag_summary(shown), *flags, *unscored)
        elif score["status"] == "insufficient_data" and not put_aside:
            card = _card(
                "Bloodstream infection risk is unknown: too little data", self._unscored(score)
            )
        else:
            return []
        if url := patient_url(self._public_url, patient):
            card["links"] = [{"label": "See why in bsiwatch", "url": url, "type": "absolute"}]
        return [card | {"indicator": _INDICATORS.get(state.status, "info")}]

    def _unscored(self, score: dict[str, Any]) -> str:
        return f"There is no score now. {self._words.reason(score['reason'])}"

    def _flag_summary(self, flags: list[Flag]) -> str:
        names = dict.fromkeys(
            "Growth in a blood culture"
            if flag["kind"] == "growth"
            else self._words.label(flag["variable"])
            for flag in flags
        )
        return textwrap.shorten(f"Flagged by bsiwatch: {'; '.join(names)}", _MAX_SUMMARY_LENGTH)

    def _alert_card(
        self, alert: Alert, state: AlertState, score: dict[str, Any], flags: list[str]
    ) -> dict[str, Any]:
        usual = self._manifest.base_rate
        lines = [
            describe(state, self._zone),
            f"The {alert.risk:.1%} was the risk of: {alert.outcome}.",
        ]
        if drivers := [self._words.label(name) for name, _ in alert.drivers]:
            lines.append(f"Raised most by: {', '.join(drivers)}.")
        if alert.input_fault:
            lines.append("The unit's data had a feed or drift alarm. Check the values.")
        if score["risk"] is None:
            lines.append(self._unscored(score))
        else:
            lines.append(f"The risk now is {score['risk']:.1%}.")
        summary = f"Bloodstream infection alert: risk {alert.risk:.1%}, against a usual {usual:.1%}"
        card = _card(summary, *lines, *flags) | {"uuid": alert.id}
        card["overrideReasons"] = [
            {"system": REASON_SYSTEM, "code": code, "display": words}
            for code, words in _OVERRIDES.items()
        ]
        if alert.status != "acknowledged":
            suggestion = {"label": "Acknowledge", "uuid": _suggestion_id(alert.id)}
            card |= {"suggestions": [suggestion], "selectionBehavior": "at-most-one"}
        return card


def action_request_of(
    by: str, accepted: bool, code: str | None, comment: str | None
) -> ActionRequest:
    """Return the action that an EHR's feedback asks for.

    An override with no reason, or with one of the EHR's own, is a dismissal for "other".
    """
    note = (comment or "").strip()
    if accepted:
        return ActionRequest("acknowledge", by)
    if code == "comfort_care":
        return ActionRequest("mute", by, code, note[:MAX_NOTE_LENGTH] or None)
    if code not in DISMISS_REASONS or code == "other":
        override = f"Overridden in the EHR ({code or 'no reason given'})"
        code = "other"
        note = f"{override}: {note}" if note else override
    return ActionRequest("dismiss", by, code, note[:MAX_NOTE_LENGTH] or None)


def markdown_text(text: str) -> str:
    """Escape text, so that GitHub Flavored Markdown shows no markup or automatic link in it."""
    return re.sub(
        r"([\\`*_\[\]<>&|~#!@$]|:(?=//)|(?i:(?<=www))\.)", r"\\\1", " ".join(text.split())
    )


def _card(summary: str, *lines: str) -> dict[str, Any]:
    detail = "\n\n".join(map(markdown_text, (*lines, _CAUTION)))
    return {"summary": summary, "detail": detail, "source": {"label": "bsiwatch"}}


def _suggestion_id(alert_id: str) -> str:
    return str(uuid.uuid5(uuid.UUID(alert_id), "acknowledge"))
