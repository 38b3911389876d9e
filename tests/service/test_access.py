import asyncio
import json
import re
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import APIRouter
from starlette.routing import Mount

from bsiwatch_service.app import ROUTERS, create_api
from bsiwatch_service.auth.api_keys import create_key
from bsiwatch_service.auth.rate_limits import MAX_CONCURRENT, RateLimiter
from bsiwatch_service.errors import TooManyRequests, Unavailable
from bsiwatch_service.http.guard import GuardedRoute
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import HashStore, until_polled
from bsiwatch_service.store.keys import CONTROL
from tests.support.certificates import self_signed
from tests.support.events import admission, observation, vitals
from tests.support.processes import RedisServer, Service, eventually, free_port, run

ROLES = ("ingest", "clinician", "monitor", "admin")
# A new route fails here until someone has decided, in this table too, who may call it.
RULES = {
    "public": """
        GET /healthz  GET /readyz  GET /  GET /static/{name}
        GET /sign-in  POST /sign-in  POST /sign-out  GET /sign-in/once
        GET /sign-in/oidc  GET /sign-in/oidc/callback
        GET /fhir/metadata  GET /fhir/{rest}  DELETE /fhir/{rest}  PUT /fhir/{rest}
        POST /fhir/{rest}  PATCH /fhir/{rest}
        GET /cds-services  POST /cds-services/bsi-risk  POST /cds-services/bsi-risk/feedback
    """,
    "ingest": """
        POST /v1/events  POST /v1/score  POST /hl7v2
        POST /fhir  POST /fhir/  POST /fhir/Patient  POST /fhir/Encounter  POST /fhir/Location
        POST /fhir/Specimen  POST /fhir/Observation  POST /fhir/DiagnosticReport  POST /fhir/Bundle
        POST /fhir/ServiceRequest  POST /fhir/{type}  PUT /fhir/{type}  PUT /fhir/{type}/{id}
    """,
    "clinician": """
        GET /v1/patients/{id}/score  GET /v1/patients/{id}/explanation
        GET /v1/patients/{id}/history  GET /v1/patients/{id}/observations  GET /v1/census
        GET /fhir/RiskAssessment  GET /v1/alerts  GET /v1/patients/{id}/alerts
        POST /v1/alerts/{alert}/acknowledge  POST /v1/alerts/{alert}/snooze
        POST /v1/alerts/{alert}/dismiss  POST /v1/patients/{id}/mute  POST /v1/patients/{id}/unmute
        GET /board  GET /patients/{id}  GET /estimates/{id}  GET /model  GET /model/report
    """,
    "monitor": """
        GET /metrics  GET /v1/models  GET /v1/monitoring/alerts  GET /v1/monitoring/feeds
        GET /v1/monitoring/drift  GET /v1/monitoring/performance
        GET /monitoring  GET /monitoring/models/{model}  GET /monitoring/models/{model}/report
    """,
    "admin": """
        POST /v1/models  POST /v1/models/rollback  DELETE /v1/models/{model}
        POST /v1/models/{model}/promote  POST /v1/models/{model}/approve  PUT /v1/mode
        POST /v1/archive/drain  POST /v1/monitoring/baseline  GET /v1/audit
        DELETE /v1/patients/{id}  DELETE /v1/monitoring/feeds/{sender}  POST /sign-in/links
        GET /v1/rejects  POST /v1/rejects/replay  GET /v1/rejects/{id}  DELETE /v1/rejects/{id}
        GET /v1/site-map  PUT /v1/site-map
        GET /v1/monitoring/unclear-cultures  DELETE /v1/monitoring/unclear-cultures/{id}
    """,
}
MARKER = "Zq7Marker"


@pytest.fixture(scope="module")
def guarded():
    """A service that logs every request, with a key for each role in `keys`."""

    async def make_keys():
        link = RedisClient(f"unix://{service.folder}/bsiwatch-data/redis/redis.sock")
        keys = {e: await create_key(HashStore(link, CONTROL), f"a-{e}", [e], "test") for e in ROLES}
        await link.close()
        await until_polled()
        return keys

    with tempfile.TemporaryDirectory() as folder, Service(folder, "--log-requests") as service:
        service.keys = asyncio.run(make_keys())
        eventually(
            lambda: all(call(service, r, "GET", "/metrics").status_code != 401 for r in ROLES)
        )
        yield service


def call(service, role, method, path, **options):
    key = service.keys.get(role, role).encode("latin-1")
    return service.http.request(
        method, path, headers={"Authorization": b"Bearer " + key}, **options
    )


def routes():
    return [
        (method, route.path_format, route.openapi_extra["x-role"])
        for router in ROUTERS
        for route in router.routes
        for method in route.methods
    ]


def test_every_route_has_a_rule_and_no_route_escapes_the_guard():
    decided = {
        (method, path, role)
        for role, listed in RULES.items()
        for method, path in re.findall(r"(\S+) (\S+)", listed)
    }
    assert set(routes()) == decided
    assert all(isinstance(route, GuardedRoute) for each in ROUTERS for route in each.routes)
    own = [each for each in create_api(None).routes if hasattr(each, "path")]
    unguarded = {each.path for each in own if not isinstance(each, GuardedRoute)}
    assert unguarded == {"/openapi.json", "/docs", "/docs/oauth2-redirect", "/static-offline-docs"}
    assert sum(isinstance(each, Mount) for each in own) == 1
    with pytest.raises(KeyError, match="x-role"):
        APIRouter(route_class=GuardedRoute).get("/new")(lambda: None)


def test_each_route_lets_in_its_role_and_admins_and_nobody_else(guarded):
    for method, template, role in routes():
        path = re.sub(r"\{.*?\}", "nobody", template)
        if (method, path.split("/")[1]) == ("POST", "cds-services"):
            role = "clinician"  # they check for themselves, since they take an EHR's token too
        if role == "public":
            continue
        for wrong in ("", "wrong", "\xe9"):
            response = call(guarded, wrong or "x y", method, path)
            assert response.status_code == 401, (template, wrong)
        for held in ROLES:
            refused = call(guarded, held, method, path).status_code in (401, 403)
            assert refused == (held not in (role, "admin")), (method, template, held)


def test_a_marker_in_patient_fields_reaches_no_log_metric_or_monitor(guarded, ago):
    named = {"authority": MARKER, "stay": MARKER, "bed": MARKER}
    events = [admission(MARKER, ago(2), **named)]
    events += [each | {"authority": MARKER, "id": MARKER} for each in vitals(MARKER, ago(1))]
    events += [observation(MARKER, MARKER), observation(MARKER, ago(1), value=MARKER)]
    culture = {"specimen": MARKER, "status": "final", "organisms": [MARKER], "time": ago(1)}
    events.append({"type": "culture", "patient": MARKER, "authority": MARKER, **culture})
    assert guarded.post(events)["accepted"] == 9
    message = (
        f"MSH|^~\\&|lab|icu|||20260302080000+0000||ORU^R01|1|P|2.5\rPID|||{MARKER}||{MARKER}\r"
        f"OBX|1|NM|8867-4^^LN||{MARKER}|/min|||||F|||{MARKER}\r"
    )
    guarded.http.post("/hl7v2", content=message)
    resource = {"resourceType": "Patient", "id": MARKER, "birthDate": MARKER, "gender": MARKER}
    guarded.http.post("/fhir/Patient", json=resource)
    for method, template, _ in routes():
        if method != "DELETE":
            path = re.sub(r"\{.*?\}", MARKER, template)
            guarded.http.request(method, path, params={"authority": MARKER}, content=MARKER)
    guarded.http.get(f"/nowhere/{MARKER}")

    seen = [
        call(guarded, "monitor", m, path)
        for m, path, role in routes()
        if role == "monitor" and "{" not in path
    ]
    assert all(each.status_code == 200 for each in seen)
    assert not [each.url for each in seen if MARKER in each.text]
    assert MARKER not in guarded.log.read_text()
    lines = [json.loads(line) for line in guarded.log.read_text().splitlines()]
    assert not [each for each in lines if each["level"] == "error"]
    (line,) = [e for e in lines if e.get("request_id") == seen[0].headers["X-Request-ID"]]
    assert (line["caller"], line["status"]) == ("a-monitor", 200)


def test_the_audit_trail_says_who_read_whom(guarded, patient, ago):
    guarded.post([admission(patient, ago(1))])
    for path in ("score", "score", "observations"):
        read = call(guarded, "clinician", "GET", f"/v1/patients/{patient}/{path}")
    guarded.http.get("/v1/census")
    done = run("audit", "--patient", patient, "--url", guarded.url, "--key", guarded.key, "--json")
    entries = json.loads(done.stdout)["entries"]
    assert list(dict.fromkeys((each["by"], each["action"]) for each in entries)) == [
        ("admin", "read_census"),
        ("a-clinician", "read_observations"),
        ("a-clinician", "read_score"),
    ]
    assert entries[1]["request_id"] == read.headers["X-Request-ID"]
    made = guarded.http.get("/v1/audit", params={"by": "test", "limit": 3}).json()
    assert ({each["action"] for each in made["entries"]}, made["truncated"]) == (
        {"create_key"},
        True,
    )


def test_keys_are_made_listed_and_revoked_whether_or_not_the_service_runs(folder):
    data = ("--data-dir", folder / "bsiwatch-data")
    assert "is not a service's" in run("keys", "list", *data).stderr
    key = run(
        "keys", "create", "ehr", "--role", "ingest", "--role", "monitor", *data
    ).stdout.strip()
    with Service(folder, "--requests-per-second", 20) as service:
        service.keys = {}
        assert call(service, key, "GET", "/metrics").status_code == 200
        assert call(service, key, "GET", "/v1/census").status_code == 403
        with ThreadPoolExecutor(8) as pool:

            def flood():
                answers = pool.map(lambda _: call(service, key, "GET", "/v1/models"), range(60))
                return [each for each in answers if each.status_code == 429]

            assert eventually(flood)[0].headers["Retry-After"] == "1"
        assert service.http.get("/v1/models").status_code == 200  # another key

        assert (
            "already a key named ehr"
            in run("keys", "create", "ehr", "--role", "admin", *data).stderr
        )
        (listed,) = json.loads(run("keys", "list", "--json", *data).stdout)["keys"]
        assert (listed["name"], listed["roles"]) == ("ehr", ["ingest", "monitor"])
        assert not [p for p in folder.rglob("*") if p.is_file() and key.encode() in p.read_bytes()]
        assert run("keys", "revoke", "ehr", *data).returncode == 0
        eventually(lambda: call(service, key, "GET", "/metrics").status_code == 401)


def test_a_flood_in_one_role_leaves_room_for_the_others():
    limits = RateLimiter(requests_per_second=2000)
    for _ in range(MAX_CONCURRENT["ingest"]):
        limits.enter("ingest", "ehr", 0.5)
    with pytest.raises(Unavailable):
        limits.enter("ingest", "ehr", 0.5)
    limits.enter("clinician", "nurse", 0.5)
    for _ in range(2000 - MAX_CONCURRENT["ingest"] - 1):
        limits.leave("ingest")
        limits.enter("ingest", "ehr", 0.5)
    limits.leave("ingest")
    with pytest.raises(TooManyRequests):
        limits.enter("ingest", "ehr", 0.9)
    limits.enter("ingest", "ehr", 1.0)


def test_http_and_redis_speak_tls(folder, ago):
    certificate, key = self_signed(folder)
    port = free_port()
    secured = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key]
    with RedisServer(folder / "redis", *secured, "--tls-auth-clients", "no"):
        url = f"rediss://127.0.0.1:{port}"
        refused = run("serve", "--port", free_port(), "--data-dir", folder, "--redis-url", url)
        assert "certificate is not trusted" in refused.stderr
        flags = ("--tls-cert", certificate, "--tls-key", key)
        trusting = ssl.create_default_context(cafile=certificate)
        with Service(
            folder, *flags, "--redis-url", f"{url}?ssl_ca_certs={certificate}", verify=trusting
        ) as service:
            assert service.post(vitals("p1", ago(1)))["accepted"] == 7
            with pytest.raises(httpx.TransportError):
                httpx.get(service.url.replace("https", "http"), trust_env=False)
            listing = ("models", "list", "--url", service.url, "--key", service.key)
            assert run(*listing, SSL_CERT_FILE=str(certificate)).returncode == 0
            assert "CERTIFICATE_VERIFY_FAILED" in run(*listing).stderr
