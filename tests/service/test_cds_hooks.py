import json
import tempfile
import time
import uuid
from pathlib import Path
from typing import Annotated, Literal

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm
from markdown_it import MarkdownIt
from pydantic import AnyUrl, BaseModel, ConfigDict, Field, ValidationError, model_validator

from bsiwatch_service.alerts.cards import markdown_text
from bsiwatch_service.errors import StartError
from bsiwatch_service.server import check_settings
from bsiwatch_service.settings import Settings
from tests.support.alerting import Receiver, SiteService, alerts_of
from tests.support.bundles import go_live
from tests.support.events import admission, vitals

EHR, PUBLIC, CALL = "https://ehr.example.org", "https://bsi.example.org", "/cds-services/bsi-risk"
KEYS = {
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "RS384": rsa.generate_private_key(65537, 2048),
}
Text = Annotated[str, Field(min_length=1)]


class Element(BaseModel):
    """The response tables of CDS Hooks 2.0. An optional element is never null or empty."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def nothing_empty(cls, given):
        assert all(value not in (None, "", [], {}) for n, value in given.items() if n != "cards")
        return given


class Coding(Element):
    code: Text
    system: AnyUrl
    display: Text


class Source(Element):
    label: Text


class Suggestion(Source):
    uuid: uuid.UUID


class Link(Source):
    url: AnyUrl
    type: Literal["absolute", "smart"]


class Card(Element):
    id: uuid.UUID = Field(None, alias="uuid")
    summary: Annotated[str, Field(min_length=1, max_length=139)]
    detail: Text = None
    indicator: Literal["info", "warning", "critical"]
    source: Source
    suggestions: list[Suggestion] = None
    selectionBehavior: Literal["at-most-one", "any"] = None
    overrideReasons: list[Coding] = None
    links: list[Link] = None

    @model_validator(mode="after")
    def says_how_to_select(self):
        assert not self.suggestions or self.selectionBehavior
        return self


class Answer(Element):
    cards: list[Card]


def jwk(algorithm, private=False):
    key = KEYS[algorithm] if private else KEYS[algorithm].public_key()
    kind = ECAlgorithm if algorithm == "ES384" else RSAAlgorithm
    return kind.to_jwk(key, as_dict=True) | {"kid": algorithm, "alg": algorithm}


def token(path=CALL, algorithm="ES384", key=None, header=None, **changes):
    now = int(time.time())
    claims = {"iss": EHR, "aud": PUBLIC + path, "iat": now, "exp": now + 300}
    claims = {k: v for k, v in (claims | {"jti": uuid.uuid4().hex} | changes).items() if v}
    header = {"kid": algorithm} | (header or {})
    return jwt.encode(claims, key or KEYS.get(algorithm), algorithm, header)


def post(site, body, signed=None, path=CALL):
    headers = {"Authorization": f"Bearer {signed or token(path)}"}
    return site.http.post(path, json=body, headers=headers)


def view(patient):
    context = {"userId": "Practitioner/1", "patientId": patient}
    return {"hook": "patient-view", "hookInstance": str(uuid.uuid4()), "context": context}


def cards(site, body, signed=None):
    response = post(site, view(body) if isinstance(body, str) else body, signed)
    assert response.status_code == 200, response.text
    Answer.model_validate(response.json())
    return response.json()["cards"]


def tell(site, card, outcome, user="Practitioner/1", **more):
    item = {"card": card["uuid"], "outcome": outcome, "outcomeTimestamp": site.time(), **more}
    path = f"{CALL}/feedback"
    assert post(site, {"feedback": [item]}, token(path, sub=user), path).status_code == 200


@pytest.fixture(scope="module")
def site():
    """Live, with alerts on the patients that the outside samples name, and on some more."""
    with tempfile.TemporaryDirectory() as folder:
        keys = Path(folder, "keys.json")
        keys.write_text(json.dumps({EHR: {"keys": list(map(jwk, KEYS))}}))
        with SiteService(Path(folder), cds_keys=keys, public_url=PUBLIC) as running:
            go_live(running)
            alerting = ["1288992", "2-1", "accepted", "overridden", "comfort", "unreasoned", "mrn"]
            running.admit(*alerting, "cultured")
            now = running.time()
            culture = {"type": "culture", "specimen": "bc", "status": "pending", "time": now}
            merge = {"type": "merge", "patient": "fhir-id", "time": now, "into": {"patient": "mrn"}}
            running.post([admission("well", now), *vitals("well", now), admission("silent", now)])
            running.post([culture | {"patient": "cultured", "organisms": []}, merge])
            running.alert(*alerting)
            yield running


def test_discovery_is_open_to_a_browser_on_any_origin(site):
    origin = {"Origin": "https://ehr.example.org"}
    asked = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    response = httpx.get(f"{site.url}/cds-services", headers=origin, trust_env=False)
    (service,) = response.json()["services"]
    assert (f"/cds-services/{service['id']}", service["hook"]) == (CALL, "patient-view")
    assert service["description"]
    assert service["prefetch"] == {"patient": "Patient/{{context.patientId}}"}
    preflight = httpx.options(site.url + CALL, headers=origin | asked, trust_env=False)
    refused = httpx.post(site.url + CALL, json=view("2-1"), headers=origin, trust_env=False)
    assert (preflight.status_code, refused.status_code) == (200, 401)
    assert "Authorization" in preflight.headers["access-control-allow-headers"]
    for each in (response, preflight, refused):
        assert each.headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-origin" not in site.http.get("/v1/census", headers=origin).headers


def test_outside_requests_get_valid_cards_and_no_url_in_them_is_opened(site, shared_data):
    samples = {
        p.stem: json.loads(p.read_bytes()) for p in shared_data.glob("interop/cds-hooks/*/*")
    }
    Answer.model_validate(samples.pop("cdshooks-response-empty-good"))
    with pytest.raises(ValidationError):
        Answer.model_validate(samples.pop("cdshooks-response-empty-bad"))
    feedback = post(site, samples.pop("examples_hooks_R4_feedback"), path=f"{CALL}/feedback")
    assert feedback.status_code == 200
    assert len(samples) == 4
    with Receiver() as listener:
        for sample in samples.values():
            signed = token(header={"jku": listener.url})
            (card,) = cards(site, sample | {"fhirServer": listener.url}, signed)
            (alert,) = alerts_of(site, sample["context"]["patientId"])
            assert (card["uuid"], card["indicator"]) == (alert["id"], "warning")
            assert f"{alert['risk']:.1%}" in card["summary"]
            assert alert["outcome"] in card["detail"]
        assert post(site, view("2-1"), token(header={"jku": listener.url, "kid": "new"})).is_error
        assert listener.requests == []


def test_no_card_reassures_and_a_hold_or_a_lack_of_data_is_told(site):
    assert cards(site, "well") == []
    assert "cannot identify this patient" in cards(site, "never heard of")[0]["summary"]
    assert "unknown: too little data" in cards(site, "silent")[0]["summary"]
    assert "held until" in cards(site, "cultured")[0]["detail"]


def test_a_flag_gets_a_card_of_its_own_and_a_note_in_the_risk_assessment(site):
    site.post([admission("cold", site.time()), *vitals("cold", site.time(), temperature=34)])
    (card,) = cards(site, "cold")
    assert (card["summary"], card["indicator"]) == ("Flagged by bsiwatch: Temperature", "info")
    assert "Critical value: Temperature 34.0 °C" in card["detail"]
    assert "%" not in card["detail"]
    assert "Critical value: Lactate 5.0 mmol/L" in cards(site, "2-1")[0]["detail"]
    found = site.http.get("/fhir/RiskAssessment", params={"patient": "cold"}).json()
    assert "Temperature 34.0 °C" in found["entry"][0]["resource"]["note"][-1]["text"]


def test_a_fhir_id_finds_the_patient_that_it_was_merged_into(site):
    (card,) = cards(site, "fhir-id", token(algorithm="RS384"))
    assert card["links"][0]["url"] == f"{PUBLIC}/patients/mrn"


def test_feedback_acts_on_the_alert_and_a_users_name_stays_text(site):
    (card,), user = cards(site, "accepted"), "<b>[x](http://a.example)</b> *"
    for _ in range(2):
        tell(
            site,
            card,
            "accepted",
            user,
            acceptedSuggestions=[{"id": card["suggestions"][0]["uuid"]}],
        )
    (action,) = alerts_of(site, "accepted")[0]["actions"]
    assert (action["kind"], action["by"]) == ("acknowledge", f"{user} at {EHR}")
    (after,) = cards(site, "accepted")
    assert after["indicator"] == "info"
    assert "by &lt;b&gt;[x](http://a.example)&lt;/b&gt; * at" in MarkdownIt().render(
        after["detail"]
    )


@pytest.mark.parametrize(
    ("patient", "code", "status", "reason"),
    [
        ("overridden", "already_treated", "dismissed", "already_treated"),
        ("unreasoned", None, "dismissed", "other"),
        ("comfort", "comfort_care", "muted", "comfort_care"),
    ],
)
def test_an_override_dismisses_or_mutes(site, patient, code, status, reason):
    (card,) = cards(site, patient)
    chosen = [each for each in card["overrideReasons"] if each["code"] == code]
    tell(site, card, "overridden", **({"overrideReason": {"reason": chosen[0]}} if code else {}))
    state = site.get(patient, "alerts")
    assert (state["status"], state["alerts"][0]["actions"][0]["reason"]) == (status, reason)
    assert cards(site, patient) == []


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"iss": "https://other.example.org"}, "no configured key"),
        ({"aud": f"{PUBLIC}/cds-services"}, f"aud must be {PUBLIC}{CALL}"),
        ({"exp": 1}, "expired"),
        ({"exp": None}, "Missing claim: 'exp'"),
        ({"exp": 2**40}, "within 3600 seconds"),
        ({"jti": None}, "Missing claim: 'jti'"),
        ({"key": ec.generate_private_key(ec.SECP384R1())}, "bad signature"),
        ({"algorithm": "HS256", "key": "k" * 32, "header": {"kid": "RS384"}}, "Algorithm"),
        ({"algorithm": "none", "header": {"kid": "ES384"}}, "Algorithm"),
    ],
)
def test_a_token_that_is_wrong_is_refused_with_the_cause(site, how, cause):
    response = post(site, view("2-1"), token(**how))
    assert response.status_code == 401
    assert cause in response.json()["detail"]


def test_a_token_works_once_and_only_here_and_a_key_works_too(site):
    signed = token()
    assert [post(site, view("2-1"), signed).status_code for _ in range(2)] == [200, 401]
    elsewhere = {"Authorization": f"Bearer {token('/v1/alerts')}"}
    assert site.http.get("/v1/alerts", headers=elsewhere).status_code == 401
    assert len(cards(site, "2-1", site.key)) == 1


@pytest.mark.parametrize(
    ("body", "cause"), [(view("1") | {"hook": "order-sign"}, "hook"), (view(""), "patientId")]
)
def test_a_request_that_cannot_be_used_names_the_field(site, body, cause):
    response = post(site, body)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True)


def test_shadow_mode_gives_no_card(site):
    site.http.put("/v1/mode", json={"mode": "shadow"}).raise_for_status()
    try:
        assert [cards(site, each) for each in ("2-1", "silent", "cultured")] == [[], [], []]
    finally:
        go_live(site)


def test_markdown_keeps_any_text_as_text():
    text = "a *b* _c_ `d` ![e](f) <g> &amp; ~~h~~ \\ | www.example.org\n\n# i"
    (inline,) = (each for each in MarkdownIt().parse(markdown_text(text)) if each.children)
    assert [(e.type, e.content) for e in inline.children] == [("text", " ".join(text.split()))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not JSON"),
        (json.dumps({"keys": [jwk("ES384")]}), '"ISSUER"'),
        (json.dumps({EHR: {"keys": [jwk("ES384", private=True)]}}), "is secret"),
        (json.dumps({EHR: {"keys": [jwk("ES384")]}}), "public URL"),
    ],
    ids=["not JSON", "no issuer", "a private key", "no public URL"],
)
def test_keys_that_could_never_work_are_refused_at_the_start(folder, content, cause):
    (folder / "keys.json").write_text(content)
    with pytest.raises(StartError, match=cause):
        check_settings(Settings(cds_keys=folder / "keys.json"))
