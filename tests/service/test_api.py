import json
import socket
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bsiwatch.clinical.events import Patient
from bsiwatch.formats.archive.files import rows_of
from bsiwatch_service.http.bodies import MAX_BYTES
from bsiwatch_service.ingest.json_schemas import EventsReceipt
from bsiwatch_service.patients import schemas
from tests.support.draining import drained
from tests.support.events import admission, discharge, observation, vitals
from tests.support.processes import eventually


def admit(service, patient, ago, **fields):
    return service.post([admission(patient, ago(2), **fields), *vitals(patient, ago(0.5))])


def test_events_are_scored_logged_and_listed(service, patient, ago):
    receipt = admit(service, patient, ago, location=patient, bed="7")
    EventsReceipt.model_validate(receipt)
    (score,) = receipt["scores"]
    assert (receipt["accepted"], score["status"], score["mode"]) == (8, "scored", "shadow")

    history = service.get(patient, "history", official=False)
    assert schemas.History.model_validate(history)
    assert history["scores"] == [score]
    observations = service.get(patient, "observations", variable="temperature")
    (fever,) = schemas.Observations.model_validate(observations).observations
    assert (fever.value, fever.unit) == (36.9, "Cel")
    census = service.http.get("/v1/census", params={"location": patient}).json()
    (entry,) = schemas.Census.model_validate(census).patients
    assert (entry.patient, entry.bed, entry.status) == (patient, "7", "scored")

    service.post([discharge(patient, ago(0.1))])
    assert service.get(patient, "score")["status"] == "not_eligible"
    assert service.http.get("/v1/census", params={"location": patient}).json()["patients"] == []


def test_a_resend_changes_nothing(service, patient, ago):
    culture = {"type": "culture", "patient": patient, "specimen": "b", "time": ago(1)}
    events = [admission(patient, ago(2)), culture | {"status": "final", "organisms": []}]
    events += vitals(patient, ago(1))
    service.post(events)
    again = service.post(events)
    assert (again["accepted"], again["duplicates"], again["scores"][0]["revision"]) == (0, 9, 1)
    assert len(service.get(patient, "history", official=False)["scores"]) == 1


def test_bad_events_get_reasons_and_change_no_score(service, scorer, patient, ago):
    good = [admission(patient, ago(2)), *vitals(patient, ago(1))]
    bad = {
        "unknown variable": observation(patient, ago(1), "mood"),
        "unknown unit": observation(patient, ago(1), unit="Hz"),
        "plausible range": observation(patient, ago(1), "temperature", 101.3),
        "finite": observation(patient, ago(1), value=float("nan")),
        "no UTC offset": observation(patient, "2026-03-02T08:00:00"),
        "in the future": observation(patient, ago(-0.3)),
        "minutes in the future": observation(patient, ago(1), value=150, recorded_at=ago(-1)),
        "dictionary": [],
    }
    body = json.dumps({"events": [*bad.values(), *good]})
    receipt = service.http.post("/v1/events", content=body).json()
    assert [each["index"] for each in receipt["rejected"]] == list(range(len(bad)))
    assert all(words in e["reason"] for words, e in zip(bad, receipt["rejected"], strict=True))
    (score,) = receipt["scores"]
    assert score["risk"] == pytest.approx(scorer.score(good, score["at"]).risk, abs=1e-6)


@pytest.mark.parametrize("route", ["/v1/events", "/v1/score"])
@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        pytest.param(b"", 400, "not valid JSON", id="empty"),
        pytest.param(b'{"events": ["\xff"]}', 400, "not valid JSON", id="not UTF-8"),
        pytest.param(b'{"events": ["\\ud800"]}', 400, "not valid JSON", id="half a character"),
        pytest.param(b"[" * 100_000, 400, "recursion", id="deep"),
        pytest.param(b"[]", 422, "list of events", id="a list"),
        pytest.param(b'{"events": [], "event": 1}', 422, "unknown field", id="unknown field"),
        pytest.param(b'{"events": [%b0]}' % (b"0," * 50_000), 413, "too many", id="many"),
        pytest.param(b'{"events": [[%b0]]}' % (b"{}," * 2_000_000), 413, "too many", id="tiny"),
        pytest.param(b" " * (MAX_BYTES + 1), 413, "too large", id="large"),
    ],
)
def test_a_bad_body_is_a_clear_4xx(service, route, body, status, words):
    response = service.http.post(route, content=body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True)


def test_a_large_body_is_refused_unread_or_as_it_streams(service):
    chunks = (b" " * 2**20 for _ in range(9))
    assert service.http.post("/v1/events", content=chunks).status_code == 413
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as raw:
        head = f"Authorization: Bearer {service.key}\r\nContent-Length: {10**11}"
        raw.sendall(f"POST /v1/events HTTP/1.1\r\nHost: test\r\n{head}\r\n\r\n".encode())
        assert raw.recv(12) == b"HTTP/1.1 413"


def test_large_bodies_under_way_are_bounded_and_small_ones_still_pass(service, patient, ago):
    large = b'{"events": []}' + b" " * 2**22
    head = f"Host: test\r\nAuthorization: Bearer {service.key}\r\nContent-Length: {MAX_BYTES}"
    stalled = f"POST /v1/events HTTP/1.1\r\n{head}\r\n\r\n".encode() + b" " * 2**21
    statuses = []
    with ExitStack() as stack:
        for _ in range(14):
            raw = stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 60))
            raw.sendall(stalled)
            statuses.append(service.http.post("/v1/events", content=large).status_code)
        assert (statuses[0], statuses[-1]) == (200, 503)
        assert admit(service, patient, ago)["accepted"] == 8
    eventually(lambda: service.http.post("/v1/events", content=large).status_code == 200)


def test_stateless_scoring_stores_nothing_and_refuses_a_bad_event(service, patient, ago):
    events = [admission(patient, ago(2)), *vitals(patient, ago(1))]
    score = service.http.post("/v1/score", json={"events": events}).json()
    assert schemas.History.model_validate({"scores": [score], "truncated": False}).scores[0].risk
    assert service.http.get(f"/v1/patients/{patient}/score").status_code == 404
    for body, words in [
        ({"events": [*events, observation(patient, unit="Hz")]}, "event 8: unknown unit"),
        ({"events": events, "at": "2026-01-01T00:00"}, "no UTC offset"),
        ({"events": events, "at": []}, "ISO 8601"),
        ({"events": []}, "one patient"),
    ]:
        response = service.http.post("/v1/score", json=body)
        assert (response.status_code, words in response.text) == (422, True)


def test_a_slightly_fast_clock_counts_at_once(service, patient, ago):
    admit(service, patient, ago)
    (score,) = service.post([observation(patient, ago(-0.1), "lactate", 6)])["scores"]
    assert score["data_age_hours"]["lactate"] == 0
    assert service.get(patient, "score")["risk"] == pytest.approx(score["risk"], abs=1e-6)


def test_an_event_past_the_retention_is_journalled_and_reported(service, patient, ago):
    events = [observation(patient, ago(1), sender="é"), observation(patient, ago(24 * 8))]
    events += [admission(patient, ago(2)), observation(patient, ago(1), id="a", recorded_at=ago(0))]
    receipt = service.post(events)
    assert (receipt["accepted"], receipt["journalled_only"]) == (4, [1])
    assert len(service.get(patient, "observations")["observations"]) == 2
    rows = drained(service).read("observations", where=rows_of([Patient("", patient)]))
    rows = rows.sort_by("position").to_pylist()
    assert [(e["position"], e["sender"], e["id"], e["value"]) for e in rows] == [
        (0, "é", None, 82),
        (1, None, None, 82),
        (3, None, "a", 82),
    ]
    assert [e["time"].isoformat() for e in rows] == [ago(1), ago(24 * 8), ago(1)]
    assert [e["recorded_at"] and e["recorded_at"].isoformat() for e in rows] == [None, None, ago(0)]


def test_versions_of_one_observation_are_limited(service, patient, ago):
    receipt = service.post([observation(patient, ago(1), value=50 + n, id="a") for n in range(51)])
    assert receipt["accepted"] == 50
    assert receipt["rejected"] == [
        {"index": 50, "reason": "this observation already has 50 versions"}
    ]


@pytest.mark.parametrize("name", ["a/b/score", "{7}:*", "007", "é 患者?#%2F", '"\\<b>'])
def test_any_identifier_stays_text_and_authorities_are_apart(service, ago, name):
    service.post([admission(name, ago(2), stay=name), *vitals(name, ago(1))])
    service.post([admission(name, ago(2), authority="other")])
    score = service.get(name, "score")
    assert (score["patient"], score["stay"], score["status"]) == (name, name, "scored")
    assert service.get(name, "score", authority="other")["status"] == "insufficient_data"


def test_history_can_be_limited_and_bounded(service, patient, ago):
    ats = [service.post(vitals(patient, ago(n / 10)))["scores"][0]["at"] for n in range(1, 5)]
    newest = service.get(patient, "history", limit=2)
    assert ([each["at"] for each in newest["scores"]], newest["truncated"]) == (ats[2:], True)
    middle = service.get(patient, "history", since=ats[1], until=ats[2])
    assert ([each["at"] for each in middle["scores"]], middle["truncated"]) == (ats[1:3], False)
    response = service.http.get(f"/v1/patients/{patient}/history?since=2026-01-01")
    assert (response.status_code, "no UTC offset" in response.text) == (422, True)


def test_metrics_count_and_hold_no_patient_data(service, patient, ago):
    def accepted():
        families = text_string_to_metric_families(service.http.get("/metrics").text)
        (family,) = [each for each in families if each.name == "bsiwatch_events"]
        return next(s.value for s in family.samples if s.labels["outcome"] == "accepted")

    before = accepted()
    admit(service, patient, ago, bed=patient)
    service.post([observation(patient, ago(1), patient)])
    service.get(patient, "score")
    service.http.get(f"/nowhere/{patient}")
    assert accepted() == before + 8
    assert patient not in service.http.get("/metrics").text + service.log.read_text()
