"""The board, the patient page and the monitoring page, in a real browser, on a replay's clock."""

# ruff: noqa: F811
import math
import os
import re
import signal
import tempfile
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from tests.support.alerting import alerts_of, septic
from tests.support.browser import assert_accessible, browser, new_key, page, visit  # noqa: F401
from tests.support.events import admission, at, discharge, observation, vitals
from tests.support.processes import Service, eventually

NOW = 30.2  # hours after 08:00 UTC on 2 March, so 15:12 on 3 March in Vienna
MARKUP = "<img src=x onerror=alert(1)>\"'&{{7*7}}/?#%41"
SITE = """timezone = "Europe/Vienna"
[senders.monitors]
silent_after_minutes = 60
"""


def stay(patient, unit, bed="1", ill_from=99, until=30, **fields):
    """Hourly vitals, and from `ill_from` those of septic shock. From 28, the alert is new."""
    events = [admission(patient, at(0), location=unit, bed=bed)]
    for hour in range(until + 1):
        events += (septic if hour >= ill_from else vitals)(patient, at(hour + 0.2))
    return [each | fields for each in events]


def shock(patient, time):
    signs = vitals(patient, time, temperature=40, heart_rate=150, map=50)
    return [*signs, observation(patient, time, "lactate", 8)]


def culture(patient, hours, **fields):
    drawn = {"type": "culture", "patient": patient, "specimen": f"bc{hours}", "time": at(hours)}
    return drawn | {"status": "pending", "organisms": []} | fields


@pytest.fixture(scope="module")
def ward():
    grew = {"status": "preliminary", "organisms": ["Escherichia coli"], "recorded_at": at(20)}
    events = [
        *stay("well", "MICU", "1", sender="monitors"),
        *stay("new", "MICU", "2", ill_from=28),
        observation("new", at(2), "creatinine", 1.1, unit="mg/dL"),
        *stay("old", "MICU", "3", ill_from=20),
        *stay("cultured", "MICU", "4", ill_from=27),
        culture("cultured", 26),
        *stay("unmeasured", "MICU", "5", until=15),
        *stay("infected", "MICU", "6"),
        culture("infected", 5, **grew),
        *stay("lagging", "MICU", "7", until=26),
        *stay("acted-on", "SICU", ill_from=28),
        *stay("muted", "SICU", ill_from=28),
        *stay("mover", "CCU"),
        admission("cold", at(0), location="HDU"),
        *(event for hour in range(31) for event in vitals("cold", at(hour + 0.2), temperature=34)),
        observation("cold", at(8), "wbc", 0.3),
        *stay("shocked", "HDU", until=27),
        *(event for hour in (28, 29, 30) for event in shock("shocked", at(hour + 0.2))),
        *stay("stained", "HDU"),
        culture("stained", 12, **grew | {"organisms": ["Gram positive cocci"]}),
        *stay(MARKUP, MARKUP, MARKUP, ill_from=28, authority=MARKUP, sender=MARKUP),
        culture(MARKUP, 1, authority=MARKUP, status="final", organisms=[MARKUP]),
    ]
    with tempfile.TemporaryDirectory() as folder:
        (site := Path(folder) / "site.toml").write_text(SITE)
        with Service(folder, "--clock", "events", "--site-map", site) as service:
            assert service.post(events)["rejected"] == []
            yield service


def row(page, patient):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=patient, exact=True))


def tab_to(page, target):
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("each => each === document.activeElement"):
            return
    pytest.fail("the keyboard cannot reach it")


def test_the_board_says_in_words_who_needs_a_look_and_why(ward, page):
    visit(page, ward, "/")
    page.get_by_role("link", name="MICU").click()
    groups = {
        each.locator(".group").inner_text().partition(" ·")[0]: set(
            each.get_by_role("link").all_inner_texts()
        )
        for each in page.locator(".board tbody").all()
    }
    assert list(groups.items()) == [
        ("Needs a look", {"new", "old"}),
        ("High risk", {"cultured"}),
        ("Flagged", {"infected"}),
        ("No score", {"unmeasured"}),
        ("Under the threshold", {"well", "lagging"}),
    ]
    score = ward.get("new", "score")
    for words in (f"{score['risk']:.1%}", "New alert", "3 Mar, 15:00 CET", "This hour"):
        expect(row(page, "new")).to_contain_text(words)
    pushes = score["attributions"] | {"temperature": 0, "lactate": 0}
    top = {"heart_rate": "Heart rate 138 /min", "fio2": "Inspired oxygen 70%"}[
        max(pushes, key=pushes.get)
    ]
    shown = ["Flagged: Temperature 39.7 °C", "Flagged: Lactate 5.0 mmol/L", top]
    assert row(page, "new").locator(".drivers > span").all_text_contents()[:3] == shown
    expect(row(page, "old")).to_contain_text("Escalated")
    expect(row(page, "cultured")).to_contain_text("Culture drawn, until 4 Mar, 11:00 CET")
    expect(row(page, "well")).to_contain_text("21 of 28 inputs missing")
    expect(row(page, "lagging")).to_contain_text("Stale: 4 h old")
    expect(row(page, "unmeasured")).to_contain_text("Fewer than 3 of heart rate, systolic")
    expect(row(page, "infected")).to_contain_text("grew a pathogen")
    expect(row(page, "infected").locator("q")).to_have_text("Escherichia coli")
    assert "%" not in page.locator("tbody#unscored").inner_text()
    for words in ("not for patient care", "does not predict bloodstream", score["outcome"]):
        expect(page.locator("main")).to_contain_text(words)
    assert "Simulated" not in page.content()
    assert_accessible(page)
    row(page, "old").locator(".drivers").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Bed 3 old")


@pytest.mark.parametrize(
    ("patient", "findings"),
    [
        ("cold", ["Temperature 34.0 °C", "White cells 0.3"]),
        ("shocked", ["Heart rate 150", "pressure 50", "Temperature 40.0", "Lactate 8.0"]),
        ("stained", ["Gram positive cocci"]),
    ],
)
def test_a_flag_is_on_the_row_and_atop_the_page_whatever_the_risk(ward, page, patient, findings):
    visit(page, ward, "/board?unit=HDU")
    expect(row(page, patient).locator(".flag")).to_contain_text(findings)
    expect(page.locator("tbody#lower")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text("Nothing stands out")
    assert_accessible(page)
    row(page, patient).get_by_role("link").click()
    expect(page.locator("#flags li")).to_contain_text(findings)
    assert page.locator("#flags").bounding_box()["y"] < page.locator("#risk").bounding_box()["y"]
    marked = {"cold": 2, "shocked": 4, "stained": 0}[patient]
    expect(page.locator(".traces b.abnormal")).to_have_count(marked)
    assert_accessible(page)


def test_the_patient_page_agrees_with_the_api(ward, page):
    visit(page, ward, "/patients/new")
    score, hourly = ward.get("new", "score"), ward.get("new", "history", official=True)["scores"]
    expect(page.locator("#risk")).to_contain_text(f"{score['risk']:.1%}")
    expect(page.locator("#risk")).to_contain_text(score["outcome"])

    def odds(table):
        texts = page.locator(f"{table} td > span").all_inner_texts()
        return [float(re.search(r"[\d.]+", each)[0]) for each in texts]

    pushes = sorted(score["attributions"].values(), key=abs, reverse=True)
    expected = [math.exp(each) for each in (*pushes[:8], sum(pushes[8:]))]
    assert odds("#waterfall") == pytest.approx(expected, abs=0.006)
    expect(page.locator("#waterfall tr").last).to_contain_text(f"{score['risk']:.1%}")

    for hours, since in ((6, "3 Mar, 10:00 CET"), (24, "2 Mar, 16:00 CET")):
        page.get_by_role("link", name=f"{hours} h", exact=True).click()
        expect(page.locator("#moves")).to_contain_text(f"{hourly[-hours]['risk']:.1%} at {since}")
        then = hourly[-hours]["attributions"]
        changes = [now - then[name] for name, now in score["attributions"].items()]
        assert odds("#moves")[0] == pytest.approx(math.exp(max(changes, key=abs)), abs=0.006)
        assert math.prod(odds("#moves")) == pytest.approx(math.exp(sum(changes)), rel=0.03)
    expect(page.locator("#moves")).to_contain_text("36.9 °C → 39.7 °C")
    expect(page.locator("#moves")).to_contain_text("no recent value → 70%")

    traces = page.locator(".traces li")
    for name, measured in (("Heart rate", 24), ("Lactate", 3), ("Creatinine", 0)):
        drawn = traces.filter(has_text=name)
        assert drawn.locator(".dot").get_attribute("d").count("M") == measured
        assert bool(drawn.locator(".carried").get_attribute("d")) == (name == "Creatinine")
    expect(page.locator("#risk")).to_contain_text("17 of 28 inputs are missing")
    expect(page.locator("#missing")).to_contain_text("Platelets")
    expect(page.locator("#missing")).to_contain_text("28 h old, dropped within 21 h: Creatinine")
    expect(page.locator(".course .alert")).to_have_count(1)
    assert_accessible(page)

    page.get_by_role("link", name="Model card").click()
    expect(page.locator(".prose")).to_contain_text("It learned sepsis onset")
    assert_accessible(page)


def test_a_patient_with_no_score_never_looks_safe(ward, page):
    for patient, why in (("unmeasured", "Fewer than 3 of"), ("infected", "grew a pathogen")):
        visit(page, ward, f"/patients/{patient}")
        expect(page.locator("#risk")).to_contain_text(why)
        expect(page.locator("#risk")).to_contain_text("This is not a low risk")
        assert "%" not in page.locator("#risk").inner_text()
        expect(page.locator(".course .gap")).to_have_count(1)
    expect(page.locator("#cultures")).to_contain_text("Pathogen: Escherichia coli")
    expect(page.locator(".course .growth")).to_have_count(1)
    assert_accessible(page)
    page.goto(f"{ward.url}/patients/nobody")
    expect(page.locator("main")).to_contain_text("No such patient")


def test_an_alert_is_answered_with_the_keyboard_alone(ward, page):
    key = new_key(ward, "night-doctor", "clinician")
    page.goto(f"{ward.url}/board?unit=SICU")
    expect(page.get_by_label("Your key")).to_be_focused()
    page.keyboard.type(f"{key}\n")
    tab_to(page, page.get_by_role("link", name="acted-on"))
    page.keyboard.press("Enter")
    told = page.locator("#told")

    tab_to(page, page.get_by_role("button", name="Snooze…"))
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(told).to_contain_text("snoozed by night-doctor until 17:12 CET")

    tab_to(page, page.get_by_role("button", name="Acknowledge"))
    page.keyboard.press("Enter")
    expect(told).to_contain_text("acknowledged by night-doctor")
    expect(page.locator("#alert")).to_be_focused()

    tab_to(page, page.get_by_role("button", name="Dismiss…"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Bed 1, acted-on")
    assert_accessible(page)
    page.keyboard.press("ArrowUp")  # round to "Another reason"
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Say in the note what the other reason is")
    page.keyboard.press("Tab")
    page.keyboard.type("After surgery")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#history")).to_contain_text("Dismissed by night-doctor, 3 Mar, 15:12 CET")
    (alert,) = alerts_of(ward, "acted-on")
    assert [(each["kind"], each["by"], each["note"]) for each in alert["actions"]] == [
        ("snooze", "night-doctor", None),
        ("acknowledge", "night-doctor", None),
        ("dismiss", "night-doctor", "After surgery"),
    ]

    tab_to(page, page.get_by_role("button", name="Sign out"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text("Sign in")
    trail = ward.http.get("/v1/audit", params={"by": "night-doctor"}).json()["entries"]
    assert {(e["action"], e["patient"]) for e in trail} >= {
        ("sign_in", None),
        ("read_board", "acted-on"),
        ("read_board", "muted"),
        ("read_patient_page", "acted-on"),
    }


def test_a_stay_is_muted_and_unmuted(ward, page):
    visit(page, ward, "/patients/muted")
    page.get_by_role("button", name="Mute this stay").click()
    page.get_by_role("button", name="Cancel").click()
    assert ward.get("muted", "alerts")["status"] == "open"
    page.get_by_role("button", name="Mute this stay").click()
    page.get_by_label("Comfort care").check()
    page.get_by_role("button", name="Mute", exact=True).click()
    expect(page.locator("#told")).to_have_text("Muted for this stay by admin: comfort care.")

    page.route("**/unmute", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Unmute").click()
    expect(page.get_by_role("alertdialog")).to_contain_text("may not have been recorded")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Unmute").click()
    expect(page.locator("#told")).to_have_text("No alert.")


def test_markup_in_any_name_or_note_stays_text(ward, page):
    visit(page, ward, "/board")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator("tbody .bed")).to_have_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("link", name=MARKUP).click()
    assert page.url.endswith(f"/patients/{quote(MARKUP, '')}?{urlencode({'authority': MARKUP})}")
    page.get_by_role("button", name="Mute this stay").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Bed {MARKUP}, {MARKUP}")
    page.get_by_label("Comfort care").check()
    page.get_by_role("textbox", name="Note").fill(MARKUP)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#history q").first).to_have_text(MARKUP)
    expect(page.locator("#cultures")).to_contain_text(MARKUP)
    expect(page.locator("main img, dialog img")).to_have_count(0)
    page.goto(f"{ward.url}/monitoring")
    expect(page.locator("#burden")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_an_open_board_follows_scores_moves_merges_and_erasure(ward, page):
    visit(page, ward, "/board?unit=CCU")
    patients, mover = page.locator(".board a"), page.get_by_role("link", name="mover")
    mover.focus()
    risk = ward.post(septic("mover", at(NOW - 0.01)))["scores"][0]["risk"]
    ward.post([admission("arrival", at(30), location="CCU"), *septic("arrival", at(NOW))])
    expect(patients).to_have_text(["arrival", "mover"])
    expect(row(page, "mover")).to_contain_text(f"{risk:.1%}")
    expect(mover).to_be_focused()

    merge = {"type": "merge", "patient": "arrival", "time": at(NOW), "into": {"patient": "kept"}}
    ward.post([merge, admission("mover", at(30.1), stay="s2", location="Step-down")])
    expect(patients).to_have_text(["kept"])
    ward.post([admission("erased", at(30), location="CCU"), discharge("kept", at(NOW))])
    expect(patients).to_have_text(["erased"])
    eventually(lambda: ward.http.delete("/v1/patients/erased").status_code == 200)
    expect(page.locator("main")).to_contain_text("No patient has an open stay in this unit")
    page.get_by_role("link", name="See the units").click()
    expect(page.locator(".units b")).to_have_text([MARKUP, "HDU", "MICU", "SICU", "Step-down"])
    assert_accessible(page)
    page.goto(f"{ward.url}/patients/arrival")
    expect(page.locator(".heading")).to_contain_text("kept Left the ICU on 3 Mar, 15:12 CET")


def test_a_page_says_when_it_is_lost_and_empties_when_its_session_ends(ward, page):
    visit(page, ward, "/board?unit=MICU")
    trouble, redis = page.locator("#trouble"), ward.redis_pid()
    os.kill(redis, signal.SIGSTOP)
    try:
        expect(trouble).to_contain_text("not up to date")
        expect(trouble).to_contain_text("3 Mar, 15:12:00 CET")
        expect(page.locator("td.risk b").first).to_have_css("text-decoration-line", "line-through")
    finally:
        os.kill(redis, signal.SIGCONT)
    expect(trouble).to_be_empty()

    page.request.post(f"{ward.url}/sign-out")
    expect(trouble).to_contain_text("Your session has ended")
    expect(page.locator("main")).to_be_empty()
    page.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Your key").fill(ward.key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("MICU")


def test_a_silent_feed_shows_on_the_board_and_to_operators(ward, page):
    """Last, since it moves the clock."""
    visit(page, ward, "/board?unit=MICU")
    assert "silent" not in page.locator("main").inner_text()
    ward.post([observation("acted-on", at(NOW + 3)), observation("acted-on", at(NOW), value=-5)])
    expect(page.locator("#unit-stale")).to_contain_text("No patient in this unit has recent vital")
    expect(page.locator("#feeds")).to_contain_text("The feed from monitors is silent")

    ward.http.get("/v1/monitoring/drift").raise_for_status()
    visit(page, ward, "/", new_key(ward, "operator", "monitor"))
    expect(page.get_by_role("row", name="monitors")).to_contain_text("Silent")
    expect(page.locator("#senders")).to_contain_text("heart_rate is outside its plausible range")
    expect(page.locator("#drift")).to_contain_text("There is no baseline")
    expect(page.locator("#performance")).to_contain_text("Too few patients")
    burden = ward.http.get("/v1/monitoring/alerts").json()["total"]
    expect(page.locator(".tiles")).to_contain_text(str(burden["alerts_per_100_patient_days"]))
    assert not re.search("acted-on|lagging|infected", page.content())
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Monitoring"])
    assert_accessible(page)
    page.get_by_role("link", name="Model card").click()
    expect(page.locator(".prose")).to_contain_text("It learned sepsis onset")
    assert page.goto(f"{ward.url}/patients/well").status == 403
    assert "well" not in page.content()
