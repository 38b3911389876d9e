"""Sessions, their cookie, and the guards around them."""

from urllib.parse import urljoin

import httpx
import pytest

from bsiwatch_service.auth.sessions import COOKIE
from tests.support.browser import new_key
from tests.support.events import admission
from tests.support.processes import eventually, run


@pytest.fixture
def person(service):
    with httpx.Client(base_url=service.url, trust_env=False, timeout=60) as client:
        yield client


def sign_in(person, key, following="/", **headers):
    return person.post("/sign-in", data={"key": key, "next": following}, headers=headers)


def test_a_session_is_a_private_cookie_that_signing_out_ends(service, person):
    refused = sign_in(person, "not-the-key")
    assert (refused.status_code, "set-cookie" in refused.headers) == (401, False)
    assert "The key is not valid" in refused.text
    assert sign_in(person, "k" * 20_000).status_code == 413

    flags = sign_in(person, f" {service.key}\n").headers["set-cookie"].lower().split("; ")[1:]
    assert sorted(flags) == ["httponly", "path=/", "samesite=lax"]
    first = person.cookies[COOKIE]
    sign_in(person, service.key)
    second = person.cookies[COOKIE]
    page = person.get("/monitoring")
    assert page.headers["cache-control"] == "no-store"
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    with service.redis() as redis:
        assert not redis.keys(f"*{second}*")

    person.post("/sign-out")
    for cookie in (first, second):
        assert (
            person.get("/monitoring", headers={"Cookie": f"{COOKIE}={cookie}"}).status_code == 401
        )


def test_the_cookie_is_secure_behind_a_tls_proxy(service, person):
    origin = service.url.replace("http:", "https:")
    assert "; Secure" in sign_in(person, service.key, Origin=origin).headers["set-cookie"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
    ],
)
def test_another_sites_form_signs_nobody_in_or_out(service, person, headers):
    assert sign_in(person, service.key, **headers).status_code == 403
    assert not person.cookies
    assert sign_in(person, service.key, Origin=service.url).status_code == 303
    assert person.post("/sign-out", headers=headers).status_code == 403
    assert person.get("/monitoring").status_code == 200


def test_a_change_needs_the_sessions_own_token(service, person, patient, ago):
    service.post([admission(patient, ago(1))])
    sign_in(person, service.key)
    token = person.get(f"/patients/{patient}").text.split('name="csrf" content="')[1].split('"')[0]
    path, body = f"/v1/patients/{patient}/mute", {"reason": "comfort_care"}
    for sent, status in (("", 403), (token[::-1], 403), (token, 200)):
        assert person.post(path, json=body, headers={"X-CSRF-Token": sent}).status_code == status
    assert person.post("/sign-in/links", headers={"X-CSRF-Token": token}).status_code == 403


def test_next_never_leaves_the_site(service, person):
    def landing(following):
        return urljoin("/sign-in", sign_in(person, service.key, following).headers["location"])

    assert landing("/patients/a%2Fb?authority=x") == "/patients/a%2Fb?authority=x"
    for following in (
        *("//other.test", "https://other.test", "/\\other.test", "/\t/other.test", ""),
        *("javascript:alert(1)", "/board\r\nSet-Cookie: a=b", "/sign-in/once?ticket=x", "/böard"),
    ):
        assert landing(following) == "/board"


def test_a_link_works_once(service, person):
    link = service.http.post("/sign-in/links").json()["url"]
    ticket = link.partition("ticket=")[2]
    assert person.get("/monitoring", headers={"Cookie": f"{COOKIE}={ticket}"}).status_code == 401
    assert person.get(link, follow_redirects=True).status_code == 200
    again = httpx.get(link, trust_env=False)
    assert (again.status_code, "set-cookie" in again.headers) == (401, False)


def test_a_feeds_key_opens_no_page_and_a_revoked_key_ends_its_sessions(service, person):
    refused = sign_in(person, new_key(service, "engine", "ingest"))
    assert (refused.status_code, bool(person.cookies)) == (403, False)
    sign_in(person, new_key(service, "leaver", "clinician"))
    assert person.get("/model").status_code == 200
    assert person.get("/monitoring").status_code == 403
    run("keys", "revoke", "leaver", "--data-dir", service.folder / "bsiwatch-data")
    eventually(lambda: person.get("/model").status_code == 401)
