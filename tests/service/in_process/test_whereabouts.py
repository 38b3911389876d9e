"""Where the patient is, as the service and the archive see it after untidy ADT messages."""

import random

import pytest

from bsiwatch.clinical.times import HOUR, MINUTE, parse_time
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch_service.archive.writer import ArchiveWriter
from bsiwatch_service.patients.repository import MAX_STAY_BYTES
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from tests.support.alerting import septic
from tests.support.courses import Hospital, as_v2, near_order
from tests.support.events import admission, at, discharge, observation, vitals
from tests.support.messages import adt, encounter, segment, v2, v2_time

pytestmark = pytest.mark.anyio
START = parse_time(at(0))


async def send(worker, *messages):
    for message in messages:
        answer = await worker.http.post("/hl7v2", content=message)
        assert "MSA|AA" in answer.text, answer.text


async def census(worker):
    return {row["patient"]: row for row in (await worker.get("/v1/census")).json()["patients"]}


async def archived_charts(worker, catalogue):
    folder = worker.services.one(Settings).archive
    writer = ArchiveWriter(worker.services.one(RedisClient), Archive.create(folder))
    writer.token = 1
    await writer.drain()
    source = open_source(folder, ReadOptions(catalogue))
    return {chart.patient.identifier: chart for chart in source.charts()}


def step(trigger, hours, place="MICU^^7", patient="p1", **visit):
    return adt(trigger, v2_time(START + round(hours * HOUR)), place, patient, visit)


def correction(trigger, hours, patient, old, pid=None, pv1=None, **mrg):
    segments = [
        segment("EVN", f2=v2_time(START + hours * HOUR)),
        segment("PID", f3=patient, f7="19580314", f8="F", **pid or {}),
        segment("MRG", f1=old, **mrg),
        *([segment("PV1", **pv1)] if pv1 else []),
    ]
    return v2(f"ADT^{trigger}", *segments)


async def test_made_up_courses_give_the_true_census_at_every_step(worker):
    order = random.Random(0)
    hospital = Hospital(order)
    delivered = []
    for _ in range(60):
        steps = [step for _ in range(order.choice([1, 3])) for step in hospital.next_steps()]
        await send(worker, *near_order(order, list(map(as_v2, steps)), delivered))
        shown = {
            name: (row["location"], row["bed"]) for name, row in (await census(worker)).items()
        }
        assert shown == hospital.census()


async def test_the_clock_goes_on_after_theatre_and_starts_anew_after_a_day_away(worker):
    await send(worker, step("A01", 0), step("A02", 100, "OR"), step("A02", 101.5))
    assert (await census(worker))["p1"]["icu_hour"] == 102
    await send(worker, step("A03", 110), step("A01", 120, f19="V2"))
    assert (await census(worker))["p1"]["icu_hour"] == 121
    await send(worker, step("A02", 130, "WARD", f19="V2"), step("A02", 155, f19="V2"))
    assert (await census(worker))["p1"]["icu_hour"] == 1


async def test_a_patient_who_is_first_seen_in_the_unit_is_marked(worker):
    await send(worker, step("A08", 100, f44=v2_time(START)), step("A01", 100, patient="p2"))
    rows = await census(worker)
    assert (rows["p1"]["start_assumed"], rows["p2"]["start_assumed"]) == (True, False)
    assert "ICU start assumed" in (await worker.get("/patients/p1")).text


async def test_a_return_to_an_earlier_bed_is_no_resend(worker, catalogue):
    for bed, accepted in (("7", 1), ("9", 1), ("7", 1), ("7", 0)):
        assert (await worker.post([admission(bed=bed)]))["accepted"] == accepted
    for unit in ("MICU", "SICU", "MICU"):
        await worker.http.put("/fhir/Encounter/V1", json=encounter(unit, patient="p2"))
    rows = await census(worker)
    assert (rows["p1"]["bed"], rows["p2"]["location"]) == ("7", "MICU")
    charts = await archived_charts(worker, catalogue)
    assert charts["p1"].stays[0].admission.bed == "7"
    assert charts["p2"].stays[0].admission.location == "MICU"


async def test_repeated_updates_take_no_more_room(worker, redis):
    def size():
        (state,) = redis.client.keys("*:state")
        return len(redis.client.hget(state, "stays")), redis.client.hlen(state[:-5] + b"facts")

    async def repeat(minutes):
        for minute in minutes:
            await send(worker, step("A08", minute / 60))
            meta = {"lastUpdated": at(minute / 60)}
            dated = {"location": {"display": "MICU"}, "period": {"start": at(0)}}
            for visit, place in (("V2", "MICU"), ("V3", dated)):
                resource = encounter(place, patient="p1", id=visit, meta=meta)
                assert (await worker.http.put(f"/fhir/Encounter/{visit}", json=resource)).is_success

    await send(worker, step("A01", 0))
    await repeat([1, 2, 3])
    before = size()
    await repeat([*range(4, 40), 20, 2])
    assert size() == before


async def test_a_discharge_is_taken_even_past_the_limit(worker, redis):
    events = [admission(bed=f"{number:0200}") for number in range(1200)]
    assert (await worker.post(events))["rejected"]
    last = discharge("p1", at(1)) | {"disposition": "x" * 200, "sender": "y" * 200}
    assert (await worker.post([last, observation(time=at(2))]))["accepted"] == 2
    assert not await census(worker)
    assert len(redis.client.hget(*redis.client.keys("*:state"), "stays")) <= MAX_STAY_BYTES


@pytest.mark.parametrize("closed", [True, False])
async def test_a_merge_keeps_the_survivors_stay_alert_and_details(
    worker, scorer, catalogue, closed
):
    own = [admission("a", bed="7")]
    own += [event for hour in range(31) for event in septic("a", at(hour))]
    twin = [admission("twin", at(27), stay="s2", bed="9", birth_date="1999", sex="male")]
    twin += [discharge("twin", at(28), "s2")] * closed
    merge = {"type": "merge", "patient": "twin", "time": at(30), "into": {"patient": "a"}}
    await worker.post(own + twin)
    before = (await worker.get("/v1/patients/a/alerts")).json()
    await worker.post([merge])
    after = (await worker.get("/v1/patients/a/alerts")).json()
    assert before["status"] == after["status"] == "escalated"
    (row,) = (await census(worker)).values()
    assert (row["stay"], row["bed"], row["icu_hour"]) == ("s1", "7", 31)
    assert row["risk"] == pytest.approx(scorer.score(own).risk, abs=1e-6)
    assert row["risk"] == pytest.approx(scorer.score([*own, *twin, merge]).risk, abs=1e-6)
    (stay,) = (await archived_charts(worker, catalogue))["a"].stays
    assert (stay.admission.birth_date, stay.end) == ("1958-03-14", None)
    await worker.post([discharge("a", at(31)), observation("a", at(32))])
    assert not await census(worker)


@pytest.mark.parametrize("trigger", ["A36", "A39", "A40"])
async def test_each_kind_of_merge_is_applied(worker, trigger):
    await send(worker, step("A01", 0, patient="old"), correction(trigger, 1, "new", "old"))
    assert list(await census(worker)) == ["new"]


@pytest.mark.parametrize("trigger", ["A06", "A42", "A50"])
async def test_a_renumbered_visit_is_one_stay_and_can_be_discharged(worker, trigger):
    pv1 = {"f2": "I", "f3": "MICU^^7", "f19": "V2"}
    await send(worker, step("A01", 0), correction(trigger, 9, "p1", "p1", pv1=pv1, f5="V1"))
    await worker.post(vitals("p1", at(9.5)))
    row = (await census(worker))["p1"]
    assert (row["stay"], row["icu_hour"]) == ("V1", 10)
    await send(worker, step("A03", 10, f19="V2"))
    assert not await census(worker)


async def test_a_moved_visit_takes_only_its_own_results_and_can_be_moved_back(worker, catalogue):
    async def lactates(patient):
        found = await worker.get(f"/v1/patients/{patient}/observations", variable="lactate")
        return [event["value"] for event in found.json()["observations"]]

    grown = {"specimen": "c1", "status": "final", "organisms": ["Escherichia coli"]}
    await send(worker, step("A01", 0, f19="V0"), step("A03", 5, f19="V0"), step("A01", 40))
    await worker.post(
        [observation("p1", at(1), "lactate", 1), observation("p1", at(41), "lactate", 5)]
    )
    await worker.post([{"type": "culture", "patient": "p1", "time": at(41), **grown}])
    await send(worker, correction("A45", 42, "p2", "p1", f5="V1"))
    await worker.post(vitals("p3", at(42.5)))
    assert {name: row["status"] for name, row in (await census(worker)).items()} == {
        "p2": "known_bsi"
    }
    assert (await lactates("p1"), await lactates("p2")) == ([1], [5])
    assert (await worker.get("/v1/patients/p1/score")).json()["flags"] == []
    charts = await archived_charts(worker, catalogue)
    assert [[stay.admission.stay for stay in charts[name].stays] for name in ("p1", "p2")] == [
        ["V0"],
        ["V1"],
    ]

    await send(worker, correction("A45", 43, "p1", "p2", f5="V1"))
    await worker.post(vitals("p3", at(43.5)))
    assert {name: row["status"] for name, row in (await census(worker)).items()} == {
        "p1": "known_bsi"
    }
    assert (await lactates("p1"), await lactates("p2")) == ([1, 5], [])


async def test_an_account_is_moved_by_its_number_and_an_unknown_one_is_refused(worker):
    pid = segment("PID", f3="p1", f7="19580314", f8="F", f18="ACC1")
    admit = v2("ADT^A01", pid, segment("PV1", f3="MICU", f19="V1"), sent=v2_time(START))
    await send(worker, admit)
    refused = await worker.http.post("/hl7v2", content=correction("A44", 1, "p2", "p1", f3="X"))
    assert "no such visit" in refused.text
    await send(worker, correction("A44", 2, "p2", "p1", f3="ACC1"))
    await worker.post(vitals("p2", at(3)))
    assert list(await census(worker)) == ["p2"]


async def test_after_a_change_of_identifier_the_old_number_is_free_for_someone_else(worker):
    await send(worker, step("A01", 0))
    await worker.post([event for hour in range(4) for event in septic("p1", at(hour))])
    alert = (await worker.get("/v1/patients/p1/alerts")).json()["alert"]
    change = correction("A47", 4, "p2", "p1")
    await send(worker, change, step("A01", 4 + MINUTE / HOUR, "SICU^^1", f19="V9"))
    await worker.post(vitals("p1", at(4.5)))
    await send(worker, change)
    rows = await census(worker)
    assert (rows["p2"]["location"], rows["p1"]["location"]) == ("MICU", "SICU")
    assert (bool(rows["p2"]["flags"]), rows["p1"]["flags"]) == (True, [])
    assert "lactate" in rows["p1"]["missing"]
    assert (await worker.get("/v1/patients/p2/alerts")).json()["alert"]["id"] == alert["id"]
    assert (await worker.get("/v1/patients/p1/alerts")).json()["alerts"] == []


async def test_a_final_that_is_issued_after_a_correction_replaces_it(worker):
    versions = [("corrected", 2, 1.2), ("final", 3, 6.5), ("final", 1, 1.1)]
    for status, issued, value in versions:
        sent = {"id": "a", "status": status, "recorded_at": at(issued)}
        await worker.post([admission(), observation("p1", at(0), "lactate", value, **sent)])
    assert [flag["value"] for flag in (await census(worker))["p1"]["flags"]] == [6.5]
