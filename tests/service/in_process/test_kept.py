"""What is kept although it was acknowledged: ignored messages, and unclear culture texts."""

import pytest

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.messages.translation import Translation
from bsiwatch_service.auth.api_keys import create_key
from bsiwatch_service.ingest import dead_letter_store, dead_letters, unclear_store
from bsiwatch_service.ingest.dead_letters import DeadLetterQueue, RawMessage, erase_dead_letters
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import control_store
from tests.support.events import at
from tests.support.in_process import until, worker_on
from tests.support.messages import NOON, adt, obx, oru, result, v2

pytestmark = pytest.mark.anyio
UNCLEAR = "/v1/monitoring/unclear-cultures"
ODD = "Zorblax, phoned to Dr Okafor"


@pytest.fixture
def erase(worker, monkeypatch):
    monkeypatch.setattr(dead_letters, "FLUSH_SECONDS", 0)
    client = worker.services.one(RedisClient)
    return lambda patient: erase_dead_letters(client, [Patient("", patient)])


async def send(worker, message):
    response = await worker.http.post("/hl7v2", content=message)
    return response.text.split("MSA|")[1][:2]


async def shelves(worker):
    return [kept["shelf"] for kept in (await worker.get("/v1/rejects")).json()["messages"]]


async def test_ignored_messages_are_kept_and_count_once_the_site_map_lists_them(redis, folder):
    before = SiteMap(icus=["MICU"], specimens={"CVC": "other"})
    async with worker_on(redis.url, folder / "a", before) as worker:
        lactate = oru(obx("2524-7^^LN", 4.5, "mmol/L"), patient="7", request={"f15": "CVC"})
        for message in (adt("A01", NOON, "K3^^1", patient="7"), lactate, v2("SIU^S12")):
            assert await send(worker, message) == "AA"
        assert await send(worker, adt("A01", NOON, patient="8")) == "AA"
        assert await shelves(worker) == ["ignored"] * 3
    after = SiteMap(icus=["MICU", "K3"], specimens={"CVC": "blood"})
    async with worker_on(redis.url, folder / "b", after) as worker:
        replayed = (await worker.http.post("/v1/rejects/replay")).json()
        assert (replayed["replayed"], replayed["ignored"]) == (3, 1)
        (observation,) = (await worker.get("/v1/patients/7/observations")).json()["observations"]
        assert observation["value"] == 4.5
        census = (await worker.get("/v1/census")).json()["patients"]
        assert {row["location"] for row in census} == {"MICU", "K3"}


async def test_ignored_messages_push_out_no_reject_and_are_erased(worker, erase, monkeypatch):
    monkeypatch.setattr(dead_letter_store, "MAX_MESSAGES", 3)
    assert await send(worker, oru(obx("8867-4", 7000, "/min"), tail="|||AL|NE")) == "CA"
    for number in range(5):
        await send(worker, v2("SIU^S12", f"PID|||p{number}"))
    procedure = {"resourceType": "Procedure", "subject": {"reference": "Patient/p4"}}
    bundle = {"resourceType": "Bundle", "type": "batch", "entry": [{"resource": procedure}]}
    await worker.http.post("/fhir", json=bundle)
    assert await shelves(worker) == ["rejected", *["ignored"] * 3]
    assert await erase("p4") == 2
    kept = (await worker.get("/v1/monitoring/feeds")).json()["kept"]
    assert kept == {"rejected": 1, "unmapped": 0, "ignored": 1}


async def test_a_routine_note_keeps_no_message(worker):
    queue = DeadLetterQueue(worker.services.one(RedisClient))
    translation = Translation()
    translation.skip("no value")
    assert await queue.keep(RawMessage("hl7v2", b"MSH", "test"), translation) is None


def culture(patient, text, **fields):
    event = {"type": "culture", "patient": patient, "time": at(0), "specimen": f"bc-{patient}"}
    return event | {"status": "final", "organisms": [text], "sender": "LAB"} | fields


async def texts(worker):
    return (await worker.get(UNCLEAR)).json()["texts"]


async def alarms(worker):
    report = (await worker.get("/v1/monitoring/feeds")).json()
    return [(alarm["kind"], alarm["sender"]) for alarm in report["alarms"]]


async def test_unclear_text_by_any_route_alarms_until_an_admin_clears_it(worker):
    grew = obx("600-7^^LN", ODD, kind="ST")
    observation = result("600-7", None, patient="b", id="o1", valueString=ODD)
    for _ in range(2):
        await worker.post([culture("a", ODD), culture("d", "Escherichia coli")])
        await worker.http.post("/fhir", json=observation | {"meta": {"source": "LAB"}})
        assert await send(worker, oru(grew, patient="c", request={"f4": "600-7^^LN"})) == "AA"
    (text,) = await texts(worker)
    assert (text["sender"], text["text"], text["specimen_count"]) == ("LAB", ODD, 3)
    assert [specimen["patient"] for specimen in text["specimens"]] == ["a", "b", "c"]
    assert await alarms(worker) == [("unclear_cultures", "LAB")]

    report = await worker.get("/v1/monitoring/feeds")
    metrics = await worker.get("/metrics")
    page = await worker.get("/monitoring")
    assert report.json()["senders"][0]["unclear_cultures"] == 3
    assert 'bsiwatch_feed_alarms{kind="unclear_cultures"} 1.0' in metrics.text
    assert "1 blood culture text could not be classified" in page.text
    assert not any("Okafor" in shown.text for shown in (report, metrics, page))

    path = f"{UNCLEAR}/{text['id']}"
    assert [(await worker.http.delete(path)).status_code for _ in range(2)] == [200, 404]
    assert (await texts(worker), await alarms(worker)) == ([], [])
    await worker.post([culture("e", ODD)])
    assert await alarms(worker) == [("unclear_cultures", "LAB")]


async def test_the_alarm_ends_once_the_site_map_classifies_the_text(redis, folder):
    async with worker_on(redis.url, folder / "a") as worker:
        await worker.post([culture("a", "Zorblax"), culture("b", "Quuxella", sender="POC")])
    site = SiteMap(organisms={"pathogen": ["Zorblax"]})
    async with worker_on(redis.url, folder / "b", site) as worker:
        assert [text["text"] for text in await texts(worker)] == ["Quuxella"]
        assert await alarms(worker) == [("unclear_cultures", "POC")]


async def test_only_an_admin_reads_the_texts(worker):
    control = control_store(worker.services.one(RedisClient))
    key = await create_key(control, "watcher", ["monitor"], "test")
    headers = {"Authorization": f"Bearer {key}"}

    async def key_works():
        return (await worker.http.get("/v1/monitoring/feeds", headers=headers)).is_success

    await until(key_works)
    assert (await worker.http.get(UNCLEAR, headers=headers)).status_code == 403
    assert (await worker.http.delete(f"{UNCLEAR}/1", headers=headers)).status_code == 403


async def test_erasing_removes_a_patients_specimens_and_their_own_texts(worker, erase):
    await worker.post([culture("a", ODD), culture("a", "Zorblax"), culture("b", "Zorblax")])
    await erase("a")
    (text,) = await texts(worker)
    assert (text["text"], text["specimen_count"]) == ("Zorblax", 1)
    assert [specimen["patient"] for specimen in text["specimens"]] == ["b"]


async def test_a_common_text_pushes_out_no_rare_one_and_texts_are_limited(worker, monkeypatch):
    monkeypatch.setattr(unclear_store, "MAX_TEXTS", 2)
    await worker.post([culture("rare", "Quuxella")])
    await worker.post([culture(f"p{number}", "Zorblax") for number in range(30)])
    listed = [(text["specimen_count"], len(text["specimens"])) for text in await texts(worker)]
    assert listed == [(30, unclear_store.MAX_SPECIMENS), (1, 1)]
    await worker.post([culture("new", ODD)])
    assert [text["text"] for text in await texts(worker)] == ["Zorblax", ODD]


async def test_a_monitors_empty_values_and_unwanted_codes_keep_no_message(redis, folder):
    results = [obx("8867-4", 80, "/min"), obx("9279-1", "", "/min"), obx("PUPIL", 3)]
    async with worker_on(redis.url, folder / "a", SiteMap(codes={"PUPIL": "ignore"})) as worker:
        assert await send(worker, oru(*results)) == "AA"
        assert await shelves(worker) == []
