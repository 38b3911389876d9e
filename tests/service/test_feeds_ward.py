"""One simulated ward, sent by each route to one service under its own identifiers."""

from itertools import groupby

import pytest

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.events import Culture, Discharge, Observation, Patient, known_at
from bsiwatch.clinical.times import DAY, HOUR, format_time
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.simulation.ward import simulate_ward
from tests.support.events import observation
from tests.support.feeds import answered, feeding, fhir_client, mllp_client, sender_state
from tests.support.messages import OID, as_fhir, as_v2, bundle
from tests.support.processes import eventually

CATALOGUE = load_catalogue()
START, END = 20_000 * DAY, 20_005 * DAY
WARD = simulate_ward(CATALOGUE, 2, START, END, seed=657)
ROUTES = ("json", "fhir", "v2")
AUTHORITY = f"urn:oid:{OID}"


@pytest.fixture(scope="module")
def service():
    with feeding("--clock", "events") as running, mllp_client(running) as mllp:
        fhir, admissions = fhir_client(running), {}
        for _, group in groupby(WARD, known_at):
            events = list(group)
            own = {
                route: [
                    each._replace(patient=Patient(AUTHORITY, f"{route}-{each.patient.identifier}"))
                    for each in events
                ]
                for route in ROUTES
            }
            assert not running.post([event_to_json(e, CATALOGUE) for e in own["json"]])["rejected"]
            resources = [r for each in own["fhir"] for r in as_fhir(each, CATALOGUE, admissions)]
            fhir.execute("", data=bundle("transaction", *resources))
            parts = [as_v2(each, CATALOGUE).partition("OBX") for each in own["v2"]]
            for head, order in groupby(parts, lambda each: each[0]):
                message = head + "".join("".join(each[1:]) for each in order)
                assert answered(mllp.send_message(message))[0] == "AA"
        yield running


def without(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


def test_every_route_ends_with_the_same_state_and_scores(service):
    assert any(isinstance(each, Discharge) for each in WARD)
    assert any(isinstance(each, Culture) and each.organisms for each in WARD)
    assert any(isinstance(each, Observation) and each.status == "corrected" for each in WARD)
    statuses = set()
    for name in {each.patient.identifier for each in WARD}:
        states = []
        for route in ROUTES:
            hourly, now, held = (
                service.get(f"{route}-{name}", what, authority=AUTHORITY, official=True)
                for what in ("history", "score", "observations")
            )
            scores = without([*hourly["scores"], now], "patient", "revision")
            # Each format has its own way to give a result an id, and one with none has no sender.
            states.append((scores, without(held["observations"], "patient", "id", "sender")))
            statuses |= {each["status"] for each in scores}
        assert states[0] == states[1] == states[2]
    assert {"scored", "known_bsi"} <= statuses
    census = service.http.get("/v1/census").json()["patients"]
    beds = [[e for e in census if e["patient"].startswith(route)] for route in ROUTES]
    json_, fhir, v2 = (without(each, "patient", "revision") for each in beds)
    assert json_ == fhir == v2 != []


def test_a_sender_that_falls_silent_raises_an_alarm(service):
    def silent():
        alarms = service.http.get("/v1/monitoring/feeds").json()["alarms"]
        return [each["sender"] for each in alarms if each["kind"] == "silent"]

    assert silent() == []
    limit = sender_state(service, "bedside")["silent_after_minutes"]
    service.post(
        [observation("other", format_time(END + limit * HOUR // 60), "spo2", sender="lab")]
    )
    assert silent() == ["bedside"]
    eventually(lambda: 'feed_alarms{kind="silent"} 1.0' in service.http.get("/metrics").text)
