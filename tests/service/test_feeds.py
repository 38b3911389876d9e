"""Each sender's counts and alarms, and keeping, replaying and erasing bad messages."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import MINUTE
from bsiwatch_service.ingest import dead_letter_store as kept
from bsiwatch_service.ingest.dead_letters import erase_dead_letters
from bsiwatch_service.ingest.feed_counter_store import HISTORY_DAYS, SLOT, SLOTS_A_DAY
from bsiwatch_service.monitoring.feed_alarms import alarms_of, usual_silence_limit
from bsiwatch_service.store.client import RedisClient
from tests.support.events import observation
from tests.support.feeds import feeding, sender_state, stored
from tests.support.messages import obx, oru, result, v2
from tests.support.processes import run, stop_group


@pytest.fixture(scope="module")
def service():
    with feeding() as running:
        yield running


def v2_ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).strftime("%Y%m%d%H%M%S+0000")


def send(service, patient, *results, minutes=10, **header):
    message = oru(*results, patient=patient, time=v2_ago(minutes), **header)
    return service.http.post("/hl7v2", content=message).text, message


def with_link(service, work):
    async def linked():
        link = RedisClient(f"unix://{service.folder}/bsiwatch-data/redis/redis.sock")
        try:
            return await work(link)
        finally:
            await link.close()

    return asyncio.run(linked())


def kept_now(service, **query):
    return service.http.get("/v1/rejects", params={"limit": 1000} | query).json()["messages"]


def test_each_sender_has_its_counts_and_they_quote_no_patient_data(service, patient, ago):
    results = [obx("8867-4", 80, "/min"), obx("8867-4", 7777, "/min"), obx("PUPIL^^L", 3)]
    for _ in range(2):
        send(service, patient, *results, sender="MON")
    events = [
        observation(patient, ago(1), "heart_rate", 7777, sender="gate"),
        observation(patient, ago(-1), "heart_rate", sender="gate"),
        observation(patient, "7777", "heart_rate", sender="gate"),
        observation(patient, ago(1), "heart_rate"),
    ]
    service.post(events)
    monitor, gate = sender_state(service, "MON"), sender_state(service, "gate")
    assert (monitor["messages"], monitor["messages_with_rejects"], monitor["events"]) == (2, 2, 2)
    assert 600 <= monitor["lag_seconds"] < 900
    assert monitor["unmapped_codes"] == [{"code": "L|PUPIL", "count": 2}]
    (reject,) = monitor["rejects"]
    assert (reject["reason"][:35], reject["count"]) == ("heart_rate is outside its plausible", 2)
    assert (gate["messages"], gate["events"], len(gate["rejects"])) == (1, 0, 3)
    report = service.http.get("/v1/monitoring/feeds").json()
    assert any(each["sender"].startswith("key:") for each in report["senders"])
    shown = json.dumps([each["rejects"] for each in report["senders"]])
    assert not any(each in shown for each in (patient, "7777", ago(-1)[:10]))


def test_a_jump_in_rejects_alarms_until_the_sender_is_forgotten(service, patient):
    def alarms():
        found = service.http.get("/v1/monitoring/feeds").json()["alarms"]
        return [each["kind"] for each in found if each["sender"] == "BROKEN"]

    for number in range(10):
        assert alarms() == []
        send(service, patient, obx("8310-5", 98.6, "Cel"), sender="BROKEN", control=number)
    assert alarms() == ["rejects"]
    assert service.http.delete("/v1/monitoring/feeds/BROKEN").status_code == 204
    assert sender_state(service, "BROKEN") is None


def test_kept_messages_are_replayed_once_the_site_map_is_mended(service, patient):
    _, message = send(service, patient, obx("2823-3", 4, "local/l"), sender=patient)
    send(service, patient, obx("HF", 70, "/min"), sender=patient)
    send(service, patient, obx("8867-4", 99, "/min"), minutes=-16, sender=patient)
    local = (datetime.now(UTC) - timedelta(hours=1)).isoformat()[:19]
    resource = result("8310-5", 37, "Cel", patient, effectiveDateTime=local)
    assert service.http.post("/fhir", json=resource | {"meta": {"source": patient}}).is_error
    own = [each for each in kept_now(service) if each["sender"] == patient]
    assert [each["shelf"] for each in own] == ["rejected", "unmapped", "rejected", "rejected"]
    assert own[0]["reasons"][0].startswith("4: unknown unit 'local/l' for potassium")
    assert service.http.get(f"/v1/rejects/{own[0]['id']}").text == message
    options = ("--url", service.url, "--key", service.key)
    assert "no UTC offset" in run("rejects", "list", *options).stdout

    mended = 'timezone = "UTC"\n[units]\n"local/l" = "mEq/L"\n[codes]\nHF = "heart_rate"\n'
    service.site_map.write_text(mended)
    stop_group(service.process)
    service.start()
    assert json.loads(run("rejects", "replay", "--json", *options).stdout)["replayed"] >= 4
    assert dict(stored(service, patient)) == {"temperature": 37, "potassium": 4, "heart_rate": 70}
    (left,) = (each for each in kept_now(service) if each["sender"] == patient)
    assert (left["id"], left["received_at"]) == (own[2]["id"], own[2]["received_at"])
    assert "in the future" in left["reasons"][0]
    assert service.http.delete(f"/v1/rejects/{own[2]['id']}").status_code == 204
    assert service.http.get(f"/v1/rejects/{own[2]['id']}").status_code == 404


def test_erasing_removes_only_the_messages_that_mention_a_patient(service):
    for who in ("1", "11", "a\\T\\b"):
        send(service, who, obx("8867-4", 8000, "/min"), obx("9279-1", 11, "/min"), sender="ERASE")
    for who in ("1", "11"):
        source = {"meta": {"source": "ERASE"}}
        service.http.post("/fhir", json=result(value="x", patient=who) | source)
        service.http.post("/hl7v2", content=oru(patient=who, sender="ERASE").replace("2.5.1", "9"))
    erased = with_link(
        service, lambda link: erase_dead_letters(link, [Patient("", "1"), Patient("", "a&b")])
    )
    assert erased == 4
    bodies = [service.http.get(f"/v1/rejects/{e['id']}").text for e in kept_now(service)]
    assert sum("||11\r" in each or "Patient/11" in each for each in bodies) == 3


def test_a_shelf_drops_its_oldest_messages_at_each_limit(service, monkeypatch):
    now = kept.wall_time()

    async def fill(link):
        shelves, found = kept.DeadLetterStore(link), []
        await shelves.remove(await shelves.all_keys())

        async def put(name, size, at):
            await shelves.put([(kept.DeadLetterKey(at, name, "rejected"), b"x" * size, b"{}")])
            found.append("".join(each.id for each in await shelves.all_keys()))

        for number, (name, size) in enumerate(zip("abacde", (1, 1, 1, 1, 1, 95), strict=True)):
            await put(name, size, now + number)
        await put("f", 1, now - 15 * 24 * 60 * MINUTE)
        await shelves.remove(await shelves.all_keys())
        return found

    monkeypatch.setattr(kept, "MAX_MESSAGES", 3)
    monkeypatch.setattr(kept, "MAX_BYTES", 100)
    assert with_link(service, fill) == ["a", "ab", "ab", "abc", "bcd", "de", "de"]


def test_senders_and_their_codes_are_bounded_in_number(service, patient, ago):
    send(service, patient, *(obx(f"c{number}", 1) for number in range(300)), sender="WORDY")
    assert sender_state(service, "WORDY")["unmapped_codes"][0] == {"code": "(other)", "count": 100}
    service.post([observation(patient, ago(1), "spo2", sender=f"s{n}") for n in range(150)])
    senders = service.http.get("/v1/monitoring/feeds").json()["senders"]
    assert len(senders) <= 101
    assert sender_state(service, "(other)")["messages"] >= 50


def history(days, every, share=0.0):
    """Ten messages in one slot of each `every`."""
    slots = np.zeros((HISTORY_DAYS * SLOTS_A_DAY, 2), np.int64)
    slots[::-every][: int(days * SLOTS_A_DAY / every)] = 10, 10 * share
    return slots


def kinds(slots, minutes_since=0):
    last = len(slots) * SLOT
    found = alarms_of("s", slots, last, last + minutes_since * MINUTE, usual_silence_limit(slots))
    return [each.kind for each in found]


def test_silence_is_judged_by_the_senders_own_pauses():
    monitor, lab = history(14, 1), history(14, 72)
    assert (kinds(monitor, 30), kinds(monitor, 31)) == ([], ["silent"])
    assert (kinds(lab, 18 * 60), kinds(lab, 18 * 60 + 1)) == ([], ["silent"])
    assert kinds(history(0.5, 1), 10_000) == []
    monitor[-900:-800] = 0
    assert kinds(monitor, 31) == ["silent"]


def test_rejects_are_judged_by_the_senders_usual_share():
    slots = history(14, 1, share=0.3)
    assert kinds(slots) == []
    slots[-12:, 1] = 9
    assert kinds(slots) == ["rejects"]
    slots[-2 * SLOTS_A_DAY :, 1] = 9
    assert kinds(slots) == ["rejects"]
    slots[-12:, 1] = 3
    assert kinds(slots) == []


def test_the_commands_list_ignored_messages_and_list_and_clear_unclear_text(service, patient, ago):
    options = ("--url", service.url, "--key", service.key)
    service.http.post("/hl7v2", content=v2("SIU^S12"))
    assert "SIU^S12" in run("rejects", "list", "--ignored", *options).stdout
    culture = {"type": "culture", "patient": patient, "time": ago(1), "specimen": "bc"}
    service.post([culture | {"status": "final", "organisms": ["Zorblax"]}])
    listed = run("rejects", "unclear", *options).stdout
    assert f"1 x  Zorblax\n    patient {patient}, specimen bc" in listed
    cleared = run("rejects", "unclear", "--clear", listed.split()[0], *options)
    assert cleared.stdout == "0 to review\n"
