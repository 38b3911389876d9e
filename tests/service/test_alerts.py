"""Alerts through the service, under the events clock: two workers on a Redis Cluster."""

import asyncio
import json
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.formats.archive.files import Archive
from bsiwatch.scoring.alerts import AlertRule, HourlyCourse, alert_rows
from bsiwatch_service.alerts import schemas
from bsiwatch_service.alerts.lifecycle import AlertPolicy
from bsiwatch_service.alerts.repository import AlertRepository
from bsiwatch_service.alerts.storage import AlertStore
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from tests.support.alerting import alerts_of, septic
from tests.support.events import admission, at, discharge, observation, vitals
from tests.support.processes import Service, eventually, start_cluster, stop_group


class Ward(Service):
    hour = 0

    def admit(self, *patients, **fields):
        now = at(self.hour)
        self.post([e for p in patients for e in (admission(p, now, **fields), *septic(p, now))])

    def wait(self, hours):
        self.hour += hours
        self.post([observation("the clock", at(self.hour))])

    def alerting(self, *patients, **fields):
        self.admit(*patients, **fields)
        self.wait(2)
        return [eventually(lambda p=p: self.get(p, "alerts")["alert"]) for p in patients]

    def records(self, kind):
        self.http.post("/v1/archive/drain").raise_for_status()
        rows = Archive(self.folder / "bsiwatch-data" / "archive").read("records").to_pylist()
        return [
            (each["patient"], json.loads(each["body"])) for each in rows if each["kind"] == kind
        ]


@pytest.fixture(scope="module")
def ward():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nodes = start_cluster(folder, stack)
        options = ("--clock", "events", "--workers", 2, "--redis-url", nodes[0].url)
        running = stack.enter_context(Ward(folder, *options))
        running.nodes = nodes
        yield running


def test_each_action_is_recorded_with_who_and_when(ward):
    (alert,) = ward.alerting("acted on", location="CCU", bed="3")
    assert (alert["mode"], alert["status"], alert["bed"]) == ("shadow", "open", "3")
    assert alert["risk"] >= alert["threshold"]
    steps = [("snooze", {"hours": 1}), ("acknowledge", None), ("dismiss", {"reason": "assessed"})]
    for kind, body in steps:
        answer = ward.http.post(f"/v1/alerts/{alert['id']}/{kind}", json=body)
        done = schemas.ServedAlert.model_validate(answer.json())
    assert [(each.kind, each.by, each.at) for each in done.actions] == [
        (kind, "admin", at(ward.hour)) for kind, _ in steps
    ]
    kinds = [kind for kind, _ in steps]
    assert [b["event"] for p, b in ward.records("alert") if p == "acted on"] == ["raised", *kinds]
    assert set(kinds) < {b["action"] for p, b in ward.records("audit") if p == "acted on"}
    burden = schemas.Burden.model_validate(ward.http.get("/v1/monitoring/alerts").json())
    (unit,) = (each for each in burden.units if each.location == "CCU")
    assert (unit.alerts, unit.alerts_per_100_patient_days, unit.snoozed) == (1, 1200, 1)
    assert unit.dismiss_reasons == {"assessed": 1}


def test_a_discharge_ends_an_alert_at_once_and_bad_actions_name_their_cause(ward):
    (alert,) = ward.alerting("leaving", location="SICU")
    path = f"/v1/alerts/{alert['id']}"
    active = {"location": "SICU", "active": True}
    assert len(ward.http.get("/v1/alerts", params=active).json()["alerts"]) == 1
    ward.post([discharge("leaving", at(ward.hour))])
    assert ward.http.get("/v1/alerts", params=active).json()["alerts"] == []
    for route, body, status, cause in [
        (f"{path}/acknowledge", None, 409, "ended (discharged)"),
        (f"{path}/dismiss", None, 422, "give a reason"),
        (f"{path}/snooze", {"hours": "2"}, 422, "hours"),
        (f"{path}/acknowledge", {"by": "someone else"}, 422, "by"),
        (f"{path[:-4]}0000/acknowledge", None, 404, "no such alert"),
        ("/v1/alerts/7/acknowledge", None, 404, "no such alert"),
        ("/v1/patients/leaving/mute", {"reason": "comfort_care"}, 409, "no open ICU stay"),
    ]:
        response = ward.http.post(route, json=body)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), route


def test_a_held_alert_is_listed_with_its_reason_and_end(ward):
    ward.admit("cultured", location="NICU")
    drawn = {"type": "culture", "patient": "cultured", "specimen": "bc", "status": "pending"}
    ward.post([drawn | {"time": at(ward.hour), "organisms": []}])
    ward.wait(3)
    listed = schemas.WardAlerts.model_validate(ward.http.get("/v1/alerts?location=NICU").json())
    assert listed.alerts == []
    assert [(e.reason, e.until) for e in listed.held] == [("culture_drawn", at(ward.hour + 21))]


def test_a_merge_keeps_an_open_alert_and_a_mute_and_erasure_leaves_nothing(ward):
    alert, _ = ward.alerting("temporary-1", "temporary-2")
    ward.http.post("/v1/patients/temporary-2/mute", json={"reason": "comfort_care"})
    ward.admit("kept-2", stay="s2")
    merge = {"type": "merge", "time": at(ward.hour)}
    ward.post(
        [merge | {"patient": f"temporary-{n}", "into": {"patient": f"kept-{n}"}} for n in "12"]
    )
    ward.wait(3)
    (moved,) = schemas.PatientAlerts.model_validate(ward.get("kept-1", "alerts")).alerts
    assert (moved.id, moved.patient, moved.status) == (alert["id"], "kept-1", "escalated")
    assert ward.http.post(f"/v1/alerts/{alert['id']}/acknowledge").json()["patient"] == "kept-1"
    assert ward.get("kept-2", "alerts")["status"] == "muted"

    def indexed():
        clients = [each.client for each in ward.nodes]
        keys = [
            (c, key) for c in clients for key in c.scan_iter(_type="zset") if key.count(b":") == 2
        ]
        return b"".join(member for c, key in keys for member in c.zrange(key, 0, -1))

    assert b"kept-1" in indexed()
    assert b"temporary" not in indexed()
    ward.http.delete("/v1/patients/kept-1").raise_for_status()
    assert b"kept-1" not in indexed()
    assert alert["id"] not in ward.http.get("/v1/alerts").text


def test_workers_that_have_all_read_the_same_hours_raise_one_alert_between_them(ward, scorer):
    ward.post([admission("raced", at(ward.hour)), *vitals("raced", at(ward.hour))])
    ward.wait(2)
    place, labeller = keys.PatientKeys(Patient("", "raced")), Labeller(CultureRule())
    any_risk = AlertPolicy(AlertRule(0), labeller, 10, scorer.metadata, "shadow", False, True, HOUR)

    async def race():
        link, all_have_read = RedisClient(ward.nodes[0].url), asyncio.Barrier(3)

        class Lockstep(AlertStore):
            async def read(self, places):
                found = await super().read(places)
                await all_have_read.wait()
                return found

        await link.run(
            [(b"DEL", place.key_prefix + keys.ALERTS)], 30
        )  # so that its hours are new again
        desks = [AlertRepository(Lockstep(link), lambda: any_risk) for _ in range(3)]
        now = parse_time(at(ward.hour))
        await asyncio.gather(*(each.bring_up_to_date([place], now) for each in desks))
        await link.close()

    asyncio.run(race())
    (alert,) = alerts_of(ward, "raced")
    assert [b["alert"]["id"] for p, b in ward.records("alert") if p == "raced"] == [alert["id"]]


def test_two_workers_and_a_restart_raise_exactly_the_alerts_of_a_replay(ward):
    patients, first = [f"p{number}" for number in range(12)], ward.hour
    sick = np.random.default_rng(0).random((20, len(patients))) < 0.6
    ward.admit(*patients)

    def feed(client, steps):
        for step in steps:
            now = at(first + 3 * step + 3)
            signs = zip(patients, sick[step], strict=True)
            events = [e for p, ill in signs for e in (septic if ill else vitals)(p, now)]
            client.post("/v1/events", json={"events": events}).raise_for_status()

    for steps in np.split(np.arange(20), 2):
        # Each hour's end is sent on several connections at once, so the workers race to close it.
        with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
            clients = [stack.enter_context(ward.client()) for _ in range(4)]
            for step in steps.tolist():
                list(pool.map(feed, clients, [[step]] * 4))
        if steps[0] == 0:
            stop_group(ward.process)
            ward.start()
    ward.hour += 60
    ward.wait(1)

    expected = []
    for patient in patients:
        scores = ward.get(patient, "history", official=True)["scores"]
        hours = np.array([parse_time(each["at"]) // HOUR for each in scores])
        rule = AlertRule(ward.http.get("/v1/alerts?limit=1").json()["threshold"])
        risk = np.array([each["risk"] for each in scores], float)
        rows = alert_rows(rule, HourlyCourse(hours * 0, hours, hours < 0), risk)
        expected += [(patient, scores[row]["at"]) for row in rows]
    assert len(expected) > 2 * len(patients)
    eventually(lambda: [(p, e["at"]) for p in patients for e in alerts_of(ward, p)] == expected)
    raised = [(p, body["at"]) for p, body in ward.records("alert") if body["event"] == "raised"]
    assert Counter(each for each in raised if each[0] in patients) == Counter(expected)
    newest = ward.http.get("/v1/alerts?limit=3").json()
    assert newest["truncated"]
    assert [each["at"] for each in newest["alerts"]] == sorted(at for _, at in raised)[:-4:-1]
