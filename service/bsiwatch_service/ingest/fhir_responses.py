"""The FHIR resources that the service writes."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from uuid import uuid4

from bsiwatch.clinical.times import format_time
from bsiwatch.clinical.wording import Wording
from bsiwatch.formats.fhir.document import Document, Entry
from bsiwatch.formats.fhir.resources import TYPES
from bsiwatch.formats.messages.translation import Note
from bsiwatch.scoring.drivers import largest_attributions

Resource = dict[str, Any]

_MAX_ISSUES = 100
_UCUM = "http://unitsofmeasure.org"
_SEVERITIES = {"rejected": "error", "unmapped": "warning", "assumed": "warning"}
_ISSUE_CODES = {"rejected": "processing", "unmapped": "code-invalid"}
_FAILURE_CODES = {401: "login", 403: "forbidden", 404: "not-found", 413: "too-long"}
_FAILURE_CODES |= {415: "not-supported", 429: "throttled", 500: "exception", 503: "transient"}
SEARCH_PARAMETERS = {"patient": "reference", "subject": "reference"}


def failure(status: int, text: str) -> Resource:
    issue = {
        "severity": "error",
        "code": _FAILURE_CODES.get(status, "invalid"),
        "diagnostics": text,
    }
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def outcome(notes: Sequence[Note], in_bundle: bool = False) -> Resource:
    issues: list[Resource] = [
        {
            "severity": _SEVERITIES.get(note.kind, "information"),
            "code": _ISSUE_CODES.get(note.kind, "informational"),
            "diagnostics": note.full_text(),
            **({"expression": [f"Bundle.entry[{note.part_index}]"]} if in_bundle else {}),
        }
        for note in notes[:_MAX_ISSUES]
    ]
    stored = {"severity": "information", "code": "informational", "diagnostics": "stored"}
    return {"resourceType": "OperationOutcome", "issue": issues or [stored]}


def status_of(entry: Entry, notes: Sequence[Note]) -> int:
    if notes and any(note.kind == "rejected" for note in notes):
        return 400 if entry.fault else 422
    return 200 if entry.put or entry.resource is None else 201


def answer_entries(document: Document, notes: Sequence[Note]) -> Resource:
    by_entry: dict[int, list[Note]] = {}
    for note in notes:
        by_entry.setdefault(note.part_index, []).append(note)
    entries = []
    for index, entry in enumerate(document.entries):
        noted = by_entry.get(index, ())
        status = status_of(entry, noted)
        response: Resource = {"status": _STATUS_LINES[status]}
        if status < 400 and entry.id:
            response["location"] = f"{entry.kind}/{entry.id}"
        if noted:
            response["outcome"] = outcome(noted)
        entries.append({"response": response})
    kind = "transaction" if document.bundle_type == "transaction" else "batch"
    return _bundle(f"{kind}-response", entries)


_STATUS_LINES = {200: "200 OK", 201: "201 Created", 400: "400 Bad Request"}
_STATUS_LINES[422] = "422 Unprocessable Entity"


def _bundle(kind: str, entries: list[Resource]) -> Resource:
    return {"resourceType": "Bundle", "type": kind} | ({"entry": entries} if entries else {})


def search_result(resources: Sequence[Resource]) -> Resource:
    entries = [
        {"fullUrl": f"urn:uuid:{resource['id']}", "resource": resource, "search": {"mode": "match"}}
        for resource in resources
    ]
    return _bundle("searchset", entries) | {"total": len(entries)}


def risk_assessment(score: dict[str, Any], subject: Resource, words: Wording) -> Resource:
    """Return a score as a RiskAssessment.

    A withheld score has no prediction, and a note says why. Each flag is a note too.
    """
    notes = []
    if score["mode"] == "shadow":
        notes.append("Shadow mode: not for clinical decisions.")
    if score["stand_in"]:
        notes.append("A stand-in model: it was not trained on bloodstream infections.")
    resource = {
        "resourceType": "RiskAssessment",
        "id": str(uuid4()),
        "status": "final" if score["mode"] == "live" else "preliminary",
        "method": {"text": f"bsiwatch, model {score['model']}"},
        "subject": subject,
        "occurrenceDateTime": score["at"],
    }
    if score["risk"] is None:
        notes.append(f"No score ({score['status']}): {score['reason']}.")
    else:
        # Readers take R4's `probabilityDecimal` as a fraction or a percentage. A range has a unit.
        percent = {
            "value": round(100 * score["risk"], 6),
            "unit": "%",
            "system": _UCUM,
            "code": "%",
        }
        prediction: Resource = {
            "outcome": {"text": score["outcome"]},
            "probabilityRange": {"low": percent, "high": percent},
        }
        if attributions := score["attributions"]:
            largest = largest_attributions(attributions, 5)
            listed = ", ".join(f"{name} {value:+.2f}" for name, value in largest)
            prediction["rationale"] = f"Largest contributions to the log-odds: {listed}"
        resource["prediction"] = [prediction]
    notes += map(words.flag, score["flags"])
    return resource | ({"note": [{"text": text} for text in notes]} if notes else {})


def capabilities(started: int) -> Resource:
    taken = {
        "interaction": [{"code": "create"}, {"code": "update"}],
        "versioning": "no-version",
        "updateCreate": True,
        "conditionalUpdate": True,
    }
    searched = {
        "type": "RiskAssessment",
        "documentation": "The score now. A patient is required, by id or by `patient:identifier`.",
        "interaction": [{"code": "search-type"}],
        "searchParam": [{"name": name, "type": kind} for name, kind in SEARCH_PARAMETERS.items()],
    }
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": format_time(started),
        "kind": "instance",
        "software": {"name": "bsiwatch", "version": version("bsiwatch")},
        "implementation": {"description": "Turns resources into events. It does not serve them."},
        "fhirVersion": "4.0.1",
        "format": ["application/fhir+json"],
        "rest": [
            {
                "mode": "server",
                "security": {"description": "Send `Authorization: Bearer KEY`."},
                "resource": [*({"type": kind, **taken} for kind in TYPES), searched],
                "interaction": [{"code": "transaction"}, {"code": "batch"}],
            }
        ],
    }
