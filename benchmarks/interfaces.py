"""Every route and command, on a small ward and on one of ten times the beds, start-up included.

Usage: interfaces.py [routes|commands]. Routes that feeds.py and pages.py load are timed here once.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.times import DAY, format_time, parse_time
from bsiwatch.simulation.ward import simulate_ward
from bsiwatch_cli.client import Client
from bsiwatch_service.app import ROUTERS
from tests.support.bundles import site_bundle
from tests.support.draining import drained
from tests.support.events import vitals
from tests.support.processes import Service, run

BEDS = (20, 200)
DAYS = 30
START = parse_time("2026-01-01T00:00Z")
NOW = format_time(START + DAYS * DAY - 1)
Timing = tuple[str, float]


def seconds(work: Callable[[], object], times: int = 1) -> float:
    found = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        found.append(time.perf_counter() - started)
    return statistics.median(found)


def command(*words: object) -> Callable[[], object]:
    def work() -> None:
        if (done := run(*words)).returncode:
            raise subprocess.CalledProcessError(done.returncode, done.stderr)

    return work


def requests_of(service: Service) -> dict[str, tuple[str, dict[str, Any]]]:
    """For each route that changes nothing or can be repeated, a path and a request."""
    census = service.http.get("/v1/census").json()["patients"]
    patient = max(census, key=lambda each: (each["risk"] is not None, each["icu_hour"]))["patient"]
    model = census[0]["model"]
    alerts = service.http.get("/v1/alerts?active=true").json()["alerts"]
    named = {"id": patient, "model": model, "name": "pages.css"}
    found: dict[str, tuple[str, dict[str, Any]]] = {
        f"GET {route.path_format}": (route.path_format.format_map(named), {})
        for router in ROUTERS
        for route in router.routes
        if route.methods == {"GET"}
        and not route.path.startswith(("/sign-in/", "/v1/rejects/", "/static"))
    }
    observation = {
        "resourceType": "Observation",
        "status": "final",
        "code": {"coding": [{"system": "http://loinc.org", "code": "8867-4"}]},
        "subject": {"reference": f"Patient/{patient}"},
        "effectiveDateTime": NOW,
        "valueQuantity": {"value": 80, "code": "/min"},
    }
    message = (
        f"MSH|^~\\&|lab||||20260130230000+0000||ORU^R01|1|P|2.5\rPID|||{patient}\rOBR|1\r"
        "OBX|1|NM|8867-4^^LN||80|/min|||||F|||20260130230000\r"
    )
    hook = {"hook": "patient-view", "hookInstance": "h", "context": {"patientId": patient}}
    posts = {
        "/v1/events": {"json": {"events": vitals(patient, NOW)}},
        "/v1/score": {"json": {"events": vitals(patient, NOW)}},
        "/fhir/Observation": {"json": observation},
        "/hl7v2": {"content": message},
        "/cds-services/bsi-risk": {"json": hook},
        f"/v1/alerts/{alerts[0]['id']}/acknowledge": {"json": {}},
        f"/v1/patients/{patient}/unmute": {"json": {}},
        "/v1/rejects/replay": {},
        "/v1/archive/drain": {},
    }
    found["GET /fhir/RiskAssessment"] = (f"/fhir/RiskAssessment?patient={patient}", {})
    for path, request in posts.items():
        found[f"POST {path.replace(patient, '{id}').replace(alerts[0]['id'], '{alert}')}"] = (
            path,
            request,
        )
    return found


def routes(service: Service) -> Iterator[Timing]:
    for name, (path, request) in requests_of(service).items():

        def call(
            method: str = name.partition(" ")[0], path: str = path, sent: Any = request
        ) -> None:
            answer = service.http.request(method, path, **sent)
            assert answer.status_code < 400, (path, answer.text)

        yield f"{name}, first", seconds(call)
        yield name, seconds(call, 5)


def service_commands(service: Service, folder: Path) -> Iterator[Timing]:
    own = ("--url", service.url, "--key", service.key)
    data = ("--data-dir", folder / "bsiwatch-data")
    archive = drained(service).folder
    for words in [
        ("keys", "create", "one", "--role", "ingest", *data),
        ("keys", "list", *data),
        ("keys", "revoke", "one", *data),
        ("models", "list", *own),
        ("models", "add", site_bundle(folder / "rival").folder, *own),
        ("models", "promote", "site", *own),
        ("models", "rollback", *own),
        ("mode", "shadow", *own),
        ("rejects", "list", *own),
        ("drain", *own),
        ("baseline", *own),
        ("audit", *own),
        ("report", "--out", folder / "report", *data),
        ("cohort", archive),
        ("backup", "--out", folder / "backup", *data),
        ("restore", folder / "backup", "--data-dir", folder / "restored"),
        ("erase", "sim-01-001", "--yes", *own),
    ]:
        name = " ".join(words[: 2 if words[0] in ("keys", "models", "rejects") else 1])
        yield f"{name} ARCHIVE" if words[0] == "cohort" else name, seconds(command(*words))
    service.process.terminate()
    yield "serve, to stop", seconds(service.process.wait)
    yield "serve, to start again", seconds(service.start)


def file_commands(folder: Path, beds: int) -> Iterator[Timing]:
    ward = folder / "ward"
    for words in [
        ("--help",),
        ("simulate", "--out", ward, "--stays", 15 * beds),
        ("inspect", ward),
        ("cohort", ward),
        ("score", ward, "--out", folder / "scores.csv"),
        ("evaluate", ward, "--model", "sepsis-stand-in", "--out", folder / "evaluation"),
    ]:
        yield str(words[0]), seconds(command(*words))


def at_size(folder: Path, beds: int, wanted: set[str]) -> Iterator[Timing]:
    catalogue = load_catalogue()
    service = Service(folder, "--clock", "events")
    yield "serve, to start", seconds(service.__enter__)
    try:
        events = simulate_ward(catalogue, beds, START, START + DAYS * DAY)
        with Client(service.url, service.key, catalogue) as client:
            yield f"replay of {DAYS} days", seconds(lambda: sum(client.post(events)))
        if "routes" in wanted:
            yield from routes(service)
        if "commands" in wanted:
            yield from service_commands(service, folder)
    finally:
        service.__exit__()
    if "commands" in wanted:
        yield from file_commands(folder, beds)


if __name__ == "__main__":
    table: dict[str, list[float]] = {}
    for size in BEDS:
        with tempfile.TemporaryDirectory() as scratch:
            for label, took in at_size(
                Path(scratch), size, set(sys.argv[1:] or ["routes", "commands"])
            ):
                table.setdefault(label, []).append(took * 1000)
                print(f"{size} beds, {label}: {took * 1000:,.1f} ms", file=sys.stderr)
    print(f"{'Milliseconds':<52}", *(f"{each:>5} beds" for each in BEDS))
    for label, row in table.items():
        again = table.get(label.removesuffix(", first"), row)
        if not label.endswith(", first") or row[-1] > 50 + 3 * again[-1]:
            print(f"{label:<52}", *(f"{each:>10,.1f}" for each in row))
