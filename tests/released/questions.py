"""What is asked of a service, by the release that wrote the data and by this one."""

import json

import pyarrow as pa

from bsiwatch.formats.archive.files import Archive
from tests.support.processes import run

PATIENTS = ("gone", "ill", "muted", "infected", "survivor", "retired", "moved")
TABLES = ("observations", "facts", "scores", "hours")


def answers(service, key):
    """By question. `key` is a clinician's, which the writing release made."""
    clinician = {"Authorization": f"Bearer {key}"}
    paths = ["/v1/census", "/v1/alerts", "/fhir/RiskAssessment?patient=ill"]
    for patient in PATIENTS:
        own = ("score", "alerts", "history?limit=12", "observations?variable=temperature")
        paths += [f"/v1/patients/{patient}/{what}" for what in own]
    paths.append("/v1/patients/gone/history?official=false")  # these have left Redis
    found = {path: _get(service, path, clinician) for path in paths}
    for entry in found["/fhir/RiskAssessment?patient=ill"]["entry"]:
        del entry["fullUrl"], entry["resource"]["id"], entry["resource"]["note"]

    for path in ("/v1/rejects", "/v1/monitoring/drift", "/v1/audit?by=nurse&patient=muted"):
        found[path] = _get(service, path)
    trail = found["/v1/audit?by=nurse&patient=muted"]
    trail["entries"] = [entry for entry in trail["entries"] if entry["action"] == "mute"]
    listing = _get(service, "/v1/models")
    found["models"] = [(model["model"], model["role"]) for model in listing["models"]]
    found["performance"] = _get(service, "/v1/monitoring/performance")["bundles"][0]["left_out"]

    folder = service.folder / "bsiwatch-data" / "archive"
    assert service.http.post("/v1/archive/drain").is_success
    archive = Archive(folder)
    found["rows"] = {table: len(archive.read(table)) for table in TABLES}
    found["last hour"] = max(archive.read("hours")["at"].cast(pa.int64()).to_pylist())
    found["cohort"] = json.loads(run("cohort", folder, "--json").stdout)["steps"]
    return json.loads(json.dumps(found))


def _get(service, path, headers=None):
    response = service.http.get(path, headers=headers)
    assert response.status_code == 200, (path, response.text)
    return response.json()
