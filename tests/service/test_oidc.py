"""Signing in at a real OpenID provider on loopback."""

# ruff: noqa: F811
import tempfile
from contextlib import closing

import httpx
import pytest
from joserfc.jwk import RSAKey
from playwright.sync_api import expect

from bsiwatch_service.auth.oidc_settings import check
from bsiwatch_service.auth.sessions import COOKIE
from bsiwatch_service.errors import StartError
from bsiwatch_service.settings import Settings
from tests.support.browser import assert_accessible, browser, page  # noqa: F401
from tests.support.processes import Service
from tests.support.provider import CLIENT, SECRET, Provider

PEOPLE = {
    "u-1": {"preferred_username": "doctor", "realm": {"roles": ["staff", "icu"]}},
    "u-2": {"email": "operator@hospital.test", "realm": {"roles": "it"}, "late": True},
    "u-3": {"preferred_username": "admin", "realm": {"roles": ["icu-visitors"]}},
    "u-4": {},
}


@pytest.fixture(scope="module")
def hospital():
    with tempfile.TemporaryDirectory() as folder:
        service = Service(folder)
        service.provider = Provider(PEOPLE, f"{service.url}/sign-in/oidc/callback")
        service.environment = {
            "BSIWATCH_OIDC_ISSUER": service.provider.issuer,
            "BSIWATCH_OIDC_CLIENT_ID": CLIENT,
            "BSIWATCH_OIDC_CLIENT_SECRET": SECRET,
            "BSIWATCH_OIDC_GROUPS_CLAIM": "realm.roles",
            "BSIWATCH_OIDC_CLINICIAN_GROUPS": "nurses, icu",
            "BSIWATCH_OIDC_MONITOR_GROUPS": "it",
        }
        with closing(service.provider), service:
            yield service


@pytest.fixture
def person(hospital):
    with httpx.Client(base_url=hospital.url, trust_env=False, timeout=60) as client:
        yield client


def callback(person, subject="u-1", **changed):
    """Where the provider sends this person back to, once they have signed in there."""
    there = httpx.URL(person.get("/sign-in/oidc").headers["location"]).copy_merge_params(changed)
    return person.post(there, data={"who": subject}).headers["location"]


def test_a_clinician_signs_in_and_lands_where_they_were_going(hospital, page):
    page.goto(f"{hospital.url}/board?unit=A%26E")
    assert_accessible(page)
    page.get_by_role("link", name="Sign in with your hospital account").click()
    page.get_by_label("Who").fill("u-1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("A&E")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Ward", "Model"])
    assert [each["name"] for each in page.context.cookies() if "bsiwatch" in each["name"]] == [
        COOKIE
    ]
    (entry, *_) = hospital.http.get("/v1/audit", params={"by": "oidc:doctor"}).json()["entries"]
    assert entry["details"] == {"with": "oidc", "roles": ["clinician"], "subject": "u-1"}


def test_groups_decide_the_role(person):
    for subject in ("u-3", "u-4"):
        assert person.get(callback(person, subject)).status_code == 403
        assert COOKIE not in person.cookies
    landed = person.get(callback(person, "u-2"), follow_redirects=True)
    assert (landed.url.path, "oidc:operator@hospital.test" in landed.text) == ("/monitoring", True)
    assert person.get("/v1/census").status_code == 403


@pytest.mark.parametrize("changed", ["state", "nonce", "code_challenge"])
def test_an_answer_to_another_request_is_refused(person, changed):
    assert person.get(callback(person, **{changed: "x" * 43})).status_code == 401
    assert COOKIE not in person.cookies


@pytest.mark.parametrize(
    "claims", [{"aud": "another"}, {"iss": "http://127.0.0.1/another"}, {"exp": 1_000_000}, {}]
)
def test_a_token_that_is_not_for_us_or_not_the_providers_is_refused(
    hospital, person, claims, monkeypatch
):
    monkeypatch.setattr(hospital.provider, "overrides", claims)
    if not claims:
        monkeypatch.setattr(hospital.provider, "key", RSAKey.generate_key(2048, {"kid": "1"}))
    assert person.get(callback(person)).status_code == 401
    assert COOKIE not in person.cookies


def test_an_answer_works_once_and_only_in_its_own_browser(person):
    assert person.get(callback(person, subject="")).status_code == 401
    answer = callback(person)
    before = httpx.Cookies(person.cookies)
    assert httpx.get(answer, trust_env=False).status_code == 401
    assert person.get(answer).status_code == 303
    person.cookies = before
    assert person.get(answer).status_code == 401


def test_keys_still_work_when_the_provider_is_down(hospital, person):
    """Last, since it stops the provider."""
    answer = callback(person)
    hospital.provider.close()
    refused = person.get(answer)
    assert (refused.status_code, "cannot be reached" in refused.text) == (503, True)
    assert person.post("/sign-in", data={"key": hospital.key}).status_code == 303


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"oidc_issuer": None}, "need --oidc-issuer"),
        ({"oidc_issuer": "http://login.hospital.test"}, "https://"),
        ({"oidc_issuer": "https://hospital.test/.well-known/openid-configuration"}, "issuer"),
        ({"oidc_client_id": None}, "CLIENT_ID"),
        ({"oidc_admin_groups": ()}, "nobody could sign in"),
        ({"host": "0.0.0.0"}, "--public-url"),
    ],
)
def test_settings_that_cannot_work_are_refused(changed, message):
    good = {"oidc_issuer": "https://hospital.test/a", "oidc_client_id": "b"}
    good["oidc_admin_groups"] = ("it",)
    check(Settings.model_construct(**good))
    with pytest.raises(StartError, match=message):
        check(Settings.model_construct(**good | changed))
