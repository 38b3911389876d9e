import json
import tempfile
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from bsiwatch_service.errors import StartError
from bsiwatch_service.server import check_settings
from bsiwatch_service.settings import Settings
from tests.support.alerting import SECRET, Receiver, SiteService, alerts_of, septic
from tests.support.bundles import go_live
from tests.support.events import admission, discharge
from tests.support.processes import RedisServer, eventually, stop_group


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def site(receiver):
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "redis")) as redis:
        settings = {"webhook_url": receiver.url, "webhook_secret": SECRET, "redis_url": redis.url}
        settings["public_url"] = "https://bsi.example.org"
        with SiteService(Path(folder), "--workers", 2, **settings) as running:
            yield running


@pytest.fixture
def live(site, receiver):
    receiver.status, receiver.location, receiver.refused = 204, None, None
    set_mode(site, "live")
    return site


def set_mode(site, mode):
    if mode == "live":
        go_live(site)
    else:
        site.http.put("/v1/mode", json={"mode": mode}).raise_for_status()

    def on_a_new_connection():
        with site.client() as client:
            return client.get("/v1/alerts").json()["mode"]

    eventually(lambda: all(on_a_new_connection() == mode for _ in range(6)))


def sent(receiver, patient, status=204):
    """The id and message of each request for this patient that got this answer."""
    found = [
        (headers["webhook-id"], json.loads(body))
        for headers, body, answer in receiver.requests
        if answer == status
    ]
    return [each for each in found if each[1]["data"]["patient"] == patient]


def test_an_alert_and_its_escalation_are_sent_once_each_and_signed(live, receiver):
    live.admit("a/1", bed="7", location="MICU")
    (alert,) = live.alert("a/1")
    eventually(lambda: alerts_of(live, "a/1")[0]["delivered_at"])
    live.move_clock(1)
    eventually(lambda: len(sent(receiver, "a/1")) > 1)
    (first_id, raised), (second_id, escalated) = sent(receiver, "a/1")
    assert first_id == alert["id"] != second_id
    assert (raised["type"], escalated["type"]) == ("alert.raised", "alert.escalated")
    assert (raised["data"]["bed"], raised["data"]["mode"]) == ("7", "live")
    assert raised["data"]["url"] == "https://bsi.example.org/patients/a%2F1"
    headers, body, _ = receiver.requests[-1]
    assert Webhook(SECRET).verify(body, headers) == json.loads(body)
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"live", b"evil"), headers)


def test_an_alert_outlasts_an_outage_a_redirect_and_a_restart(live, receiver):
    with Receiver() as elsewhere:
        receiver.status, receiver.location = None, elsewhere.url
        live.admit("b")
        (alert,) = live.alert("b")
        for status in (None, 500, 307):
            receiver.status = status
            eventually(lambda status=status: sent(receiver, "b", status))
        assert live.http.get("/v1/monitoring/alerts").json()["undelivered"] >= 1
        live.post([discharge("b", live.time())])
        stop_group(live.process)
        receiver.status = 204
        live.move_clock(1)
        live.start()
        ((_, message),) = eventually(lambda: sent(receiver, "b")[:1])
        assert elsewhere.requests == []
    assert (message["type"], message["data"]["ending"]) == ("alert.raised", "discharged")
    ids = {name for status in (None, 500, 307) for name, _ in sent(receiver, "b", status)}
    assert ids == {alert["id"]} == {each["id"] for each in alerts_of(live, "b")}
    eventually(lambda: live.http.get("/v1/monitoring/alerts").json()["undelivered"] == 0)
    assert "The webhook is failing (status 307)" in live.log.read_text()


def test_a_message_that_is_refused_does_not_keep_back_the_next(live, receiver):
    receiver.refused = b"alert.raised"
    live.admit("e")
    live.alert("e")
    eventually(lambda: sent(receiver, "e", 400))
    live.move_clock(1)
    assert eventually(lambda: sent(receiver, "e"))[0][1]["type"] == "alert.escalated"
    assert alerts_of(live, "e")[0]["delivered_at"] is None
    receiver.refused = None
    live.move_clock(1)
    eventually(lambda: alerts_of(live, "e")[0]["delivered_at"])


def test_a_shadow_alert_is_not_sent_even_after_going_live(site, receiver):
    set_mode(site, "shadow")
    site.admit("c")
    (shadow,) = site.alert("c")
    set_mode(site, "live")
    site.move_clock(1)
    ((name, message),) = eventually(lambda: sent(receiver, "c"))
    assert (shadow["mode"], message["data"]["mode"]) == ("shadow", "live")
    assert [(each["id"], each["ending"]) for each in alerts_of(site, "c")] == [
        (shadow["id"], "went_live"),
        (name, None),
    ]


def test_neither_a_backfill_nor_a_catch_up_raises_an_alert(live):
    history = [each for hour in range(-30, 1) for each in septic("d", live.time(hour))]
    live.post([admission("d", live.time(-30)), *history])
    live.move_clock(3.5)
    eventually(lambda: len(live.get("d", "history", official=True)["scores"]) == 3)
    live.move_clock(0.5)
    (alert,) = eventually(lambda: alerts_of(live, "d"))
    assert alert["at"] == live.get("d", "history", official=True)["scores"][3]["at"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"webhook_url": "https://example.org"}, "24 to 64 random bytes"),
        ({"webhook_url": "https://example.org", "webhook_secret": "c2hvcnQ="}, "24 to 64"),
        ({"webhook_url": "example.org/hook", "webhook_secret": SECRET}, "must look like"),
    ],
)
def test_a_webhook_that_could_never_work_is_refused_at_the_start(settings, cause):
    with pytest.raises(StartError, match=cause):
        check_settings(Settings(**settings))
