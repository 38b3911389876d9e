"""Loading a site map into running workers, and monitors that name only a bed."""

import pytest

from bsiwatch.clinical.site_map import SiteMap, parse_site_map
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch_service.site_map.store import SiteMapStore
from bsiwatch_service.store.client import RedisClient
from tests.support.events import admission, at, observation
from tests.support.in_process import worker_on
from tests.support.messages import adt, obx, oru, segment, v2, v2_time

pytestmark = pytest.mark.anyio
NEW = """
timezone = "Europe/Vienna"
[codes]
HF = "heart_rate"
[organisms]
contaminant = ["Lactobacillus"]
[flags]
heart_rate = { from = 100 }
[variables.il6]
label = "Interleukin 6"
kind = "lab"
unit = "pg/mL"
low = 0
high = 100000
"""


async def load(worker, text):
    return await worker.http.put("/v1/site-map", json={"text": text})


async def test_every_worker_uses_a_loaded_site_map(worker, redis, folder):
    async def score(through):
        return (await through.get("/v1/patients/p1/score")).json()

    grown = {"specimen": "c", "status": "final", "organisms": ["Lactobacillus casei"]}
    interleukin = observation(variable="il6", value=9, unit="pg/mL")
    async with worker_on(redis.url, folder / "b") as other:
        await other.post(
            [admission(), {"type": "culture", "patient": "p1", "time": at(0), **grown}]
        )
        await other.http.post("/hl7v2", content=oru(obx("HF", 120, "/min"), patient="p1"))
        assert (await score(other))["status"] == "known_bsi"
        assert (await other.post([interleukin]))["rejected"]
        assert (await worker.http.get("/v1/site-map")).status_code == 404

        assert (await load(worker, NEW)).status_code == 200
        await other.poll()
        assert (await other.http.post("/v1/rejects/replay")).json()["unmapped"] == 0
        assert not (await other.post([interleukin]))["rejected"]
        assert (await score(other))["status"] != "known_bsi"
        assert {flag.get("value") for flag in (await score(other))["flags"]} == {120, None}
        assert "CET" in (await other.get("/patients/p1")).text
    assert (await worker.get("/v1/site-map")).json() == {"text": NEW}


@pytest.mark.parametrize("text", ["[codes", '[codes]\nHF = "pulse_rate"', "a = " + "[" * 5000])
async def test_a_faulty_site_map_is_refused_and_changes_nothing(worker, text):
    await load(worker, NEW)
    refused = await load(worker, text)
    assert (refused.status_code, refused.json()["detail"][:13]) == (422, "the site map:")
    assert (await worker.get("/v1/site-map")).json() == {"text": NEW}


async def test_a_restart_keeps_a_loaded_site_map_unless_its_file_has_changed(worker):
    store = SiteMapStore(worker.services.one(RedisClient))
    edited = 'icus = ["K3"]'
    assert await store.start(edited) == parse_site_map(edited)
    assert await store.text() is None
    await load(worker, NEW)
    assert await store.start("") == parse_site_map(NEW)
    assert await store.start(edited) == parse_site_map(edited)
    assert await store.text() == edited


async def test_a_result_that_names_a_bed_goes_to_whoever_was_in_it_then(redis, folder):
    def time(hours):
        return v2_time(parse_time(at(0)) + round(hours * HOUR))

    def monitor(hours, bed, rate):
        parts = [segment("PV1", f3=f"MICU^^{bed}"), segment("OBR", f1=1, f7=time(hours))]
        return v2("ORU^R01", "PID|1", *parts, obx("8867-4", rate, "/min"), sender="MON")

    messages = [
        adt("A01", time(0), "MICU^^1", "a"),
        monitor(0.5, 1, 71),
        adt("A02", time(1), "MICU^^2", "a"),
        adt("A01", time(1), "MICU^^1", "b"),
        monitor(0.9, 1, 72),
        monitor(1.1, 1, 81),
        monitor(1.1, 3, 91),
        adt("A01", time(2), "MICU^^1", "c"),
        monitor(2.1, 1, 92),
    ]
    site = SiteMap(senders={"MON": {"patient_by_bed": True}})
    async with worker_on(redis.url, folder / "a", site) as worker:
        answers = [(await worker.http.post("/hl7v2", content=text)).text for text in messages]
        rates = {}
        for patient in "abc":
            found = (await worker.get(f"/v1/patients/{patient}/observations")).json()
            rates[patient] = [event["value"] for event in found["observations"]]
    assert rates == {"a": [71, 72], "b": [81], "c": []}
    assert ("no patient" in answers[6], "more than one" in answers[8]) == (True, True)

    (folder / "feed.hl7").write_text("".join(messages))
    source = open_source(folder / "feed.hl7", ReadOptions(site.catalogue(), site))
    counts = {chart.patient.identifier: len(chart.changes) for chart in source.charts()}
    assert (counts, len(list(source.rejections()))) == ({"a": 2, "b": 1, "c": 0}, 2)
