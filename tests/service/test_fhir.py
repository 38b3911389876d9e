import json

import pytest
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.capabilitystatement import CapabilityStatement
from fhir.resources.R4B.operationoutcome import OperationOutcome
from fhirpy.base import exceptions

from tests.support.events import NORMAL, VITALS
from tests.support.feeds import fhir_client, stored
from tests.support.messages import LOINC, OID, bundle, encounter, person, result
from tests.support.processes import eventually


@pytest.fixture
def pulse(patient, ago):
    return lambda value=80, **more: result(
        value=value, **({"patient": patient, "effectiveDateTime": ago(1)} | more)
    )


def post(service, resource, path="/fhir", **options):
    response = service.http.post(path, json=resource, **options)
    assert response.headers["content-type"] == "application/fhir+json"
    return response


def issues(response):
    found = OperationOutcome.model_validate(response.json()).issue
    return " / ".join(f"{each.diagnostics} {each.expression or ''}" for each in found)


def is_known(service, patient):
    return service.http.get(f"/v1/patients/{patient}/score").status_code == 200


def test_a_client_creates_a_patient_sends_vitals_and_reads_the_risk(service, patient, ago):
    client = fhir_client(service)

    def save(resource):
        (saved := client.resource(resource["resourceType"], **resource)).save()
        return saved

    created = save(person(None, number=patient))
    query = client.resources("RiskAssessment").search(patient=created.id)
    save(encounter("MICU", patient=created.id, start=ago(5), id=patient))
    (withheld,) = query.fetch()
    assert "prediction" not in withheld
    assert "insufficient_data" in withheld.note[-1].text
    for name in VITALS:
        save(result(LOINC[name], *NORMAL[name], patient=created.id, effectiveDateTime=ago(1)))
    score = service.get(patient, "score", authority=f"urn:oid:{OID}")
    percent = query.fetch()[0].prediction[0].probabilityRange.low.value
    assert percent == pytest.approx(100 * score["risk"], abs=1e-6)
    by_number = {"patient:identifier": f"urn:oid:{OID}|{patient}"}
    found = Bundle.model_validate(service.http.get("/fhir/RiskAssessment", params=by_number).json())
    (assessment,) = (each.resource for each in found.entry)
    assert (assessment.status, assessment.prediction[0].outcome.text) == (
        "preliminary",
        score["outcome"],
    )
    assert client.resources("RiskAssessment").search(patient="nobody").fetch() == []
    with pytest.raises(exceptions.OperationOutcome, match="plausible"):
        save(result(value=8000, patient=created.id))


def test_an_update_replaces_and_an_error_retracts_and_rescores(service, patient, pulse):
    created = post(service, pulse(), "/fhir/Observation")
    assert created.status_code == 201
    url = created.headers["location"]
    assert url == f"/fhir/Observation/{created.json()['id']}"
    assert service.http.put(url, json=pulse(90, status="amended")).status_code == 200
    assert stored(service, patient) == [("heart_rate", 90)]
    assert "not the one in its URL" in issues(service.http.put(url, json=pulse(id="other")))
    service.http.put(url, json=pulse(None, status="entered-in-error"))
    assert stored(service, patient) == []
    eventually(lambda: len(service.get(patient, "history", official=False)["scores"]) == 3)


def test_a_transaction_is_refused_whole_or_applied_whole(service, patient, pulse, ago):
    first, second = pulse(), pulse(patient=f"{patient}-2")
    for bad, cause in ((pulse(8000), "plausible"), (pulse(effectiveDateTime=ago(-2)), "future")):
        response = post(service, bundle("transaction", first, second, bad))
        assert response.status_code == 422
        assert cause in issues(response)
        assert "Bundle.entry[2]" in issues(response)
        assert not is_known(service, patient)
    whole = bundle(
        "transaction", pulse(subject={"reference": "urn:uuid:1"}), second, person(patient)
    )
    whole["entry"][2]["fullUrl"] = "urn:uuid:1"
    answer = Bundle.model_validate(post(service, whole).json())
    assert answer.type == "transaction-response"
    assert [each.response.status for each in answer.entry] == ["201 Created"] * 3
    assert stored(service, patient) == stored(service, f"{patient}-2") == [("heart_rate", 80)]


@pytest.mark.parametrize("lines", [False, True])
def test_a_batch_and_ndjson_are_answered_entry_by_entry(service, patient, pulse, lines):
    sent = [pulse(8000), pulse(), {"resourceType": "Claim"}, pulse("x")]
    if lines:
        body, kind = "\r\n".join(map(json.dumps, sent)), {"Content-Type": "application/fhir+ndjson"}
        response = service.http.post("/fhir", content=body, headers=kind)
    else:
        response = post(service, bundle("batch", *sent))
    answer = Bundle.model_validate(response.json())
    assert answer.type == "batch-response"
    assert [each.response.status[:3] for each in answer.entry] == ["422", "201", "200", "400"]
    assert stored(service, patient) == [("heart_rate", 80)]


def test_a_resource_that_is_not_used_says_so(service, pulse):
    (tag,) = post(service, pulse(code="1-8")).json()["meta"]["tag"]
    assert tag == {"code": "unmapped", "display": "the code http://loinc.org|1-8 is not mapped"}


def test_every_error_is_an_operation_outcome(service, pulse):
    http, many = service.http, {"resourceType": "Bundle", "type": "batch", "entry": [{}] * 10_001}
    for response, status, cause in [
        (http.post("/fhir", json=pulse(), headers={"Authorization": "Bearer no"}), 401, "key"),
        (http.post("/fhir", content=b"{"), 400, "not valid JSON"),
        (http.post("/fhir", content=b"[" * 5000), 400, "nested over 1,024"),
        (http.post("/fhir", content=b"[" + b"0," * 900_000 + b"0]"), 413, "JSON values"),
        (http.post("/fhir", json=many), 413, "10000 resources"),
        (http.post("/fhir", content=b"<a/>", headers={"Content-Type": "text/xml"}), 415, "JSON"),
        (http.post("/fhir/Claim", json={"resourceType": "Claim"}), 404, "types that are taken"),
        (http.get("/fhir/Patient/1"), 404, "/fhir/metadata"),
        (http.get("/fhir/RiskAssessment"), 400, "name one patient"),
    ]:
        assert response.status_code == status
        assert cause in issues(response)


def test_all_that_the_capability_statement_claims_is_done(service, patient, pulse, ago):
    statement = CapabilityStatement.model_validate(service.http.get("/fhir/metadata").json())
    (rest,) = statement.rest
    examples = {
        "Patient": person(patient),
        "Encounter": encounter("Ward", patient=patient, start=ago(3)),
        "Observation": pulse(),
        "DiagnosticReport": pulse(resourceType="DiagnosticReport", code="58410-2"),
    }
    for each in rest.resource:
        body = examples.get(each.type, {"resourceType": each.type}) | {"id": patient}
        path, http = f"/fhir/{each.type}", service.http
        for code in (interaction.code for interaction in each.interaction):
            if code == "search-type":
                responses = [http.get(path, params={p.name: patient}) for p in each.searchParam]
            elif code == "create":
                responses = [http.post(path, json=body)]
            else:
                assert (code, each.conditionalUpdate) == ("update", True)
                responses = [
                    http.put(at, json=body)
                    for at in (f"{path}/{patient}", f"{path}?identifier=a|1")
                ]
            assert all(response.is_success for response in responses), (each.type, code)
    for kind in rest.interaction:
        assert post(service, bundle(kind.code, pulse())).json()["type"] == f"{kind.code}-response"


def test_an_id_that_comes_with_another_number_never_joins_two_patients(service, patient, pulse):
    first, second, authority = f"{patient}-1", f"{patient}-2", f"urn:oid:{OID}"
    post(service, bundle("transaction", person(patient, first), pulse(70)))
    assert "already names someone" in issues(post(service, person(patient, second)))
    assert post(service, bundle("transaction", person(patient, second), pulse(90))).is_success
    assert stored(service, first, authority) == [("heart_rate", 70)]
    assert stored(service, second, authority) == [("heart_rate", 90)]
    renumbered = person(patient, second)
    renumbered["identifier"].append({"use": "old", "system": authority, "value": first})
    assert post(service, renumbered).is_success
    assert stored(service, second, authority) == [("heart_rate", 70), ("heart_rate", 90)]
