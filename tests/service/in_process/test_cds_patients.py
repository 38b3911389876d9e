"""Which patient a CDS Hooks call finds, at a site that is fed by HL7 v2."""

import time
from contextlib import asynccontextmanager

import pytest

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import parse_time
from tests.support.alerting import septic
from tests.support.bundles import site_bundle
from tests.support.events import at, vitals
from tests.support.in_process import until, worker_on
from tests.support.messages import OID, adt, person

pytestmark = pytest.mark.anyio
LISTED = SiteMap(authorities={"GH": ["GH", f"urn:oid:{OID}"]})


@pytest.fixture
def set_clock(monkeypatch):
    """Live mode needs the wall clock. This moves it to some hours after the events' start."""
    real = time.time_ns

    def move_to(hours):
        shift = 1000 * parse_time(at(hours)) - real()
        monkeypatch.setattr(time, "time_ns", lambda: real() + shift)

    return move_to


@asynccontextmanager
async def alerting(redis, folder, set_clock, site, authority):
    """A live worker. HL7 v2 admitted patient 4411, who has an open alert, and a well 5522."""
    set_clock(0.1)
    model = str(site_bundle(folder / "bundle").folder)
    async with worker_on(redis.url, folder / "a", site, "wall", model=model) as worker:
        champion = (await worker.get("/v1/models")).json()["champion"]
        await worker.http.post(f"/v1/models/{champion}/approve", json={"approver": "Committee"})
        (await worker.http.put("/v1/mode", json={"mode": "live"})).raise_for_status()
        for number in ("4411", "5522"):
            admission = adt("A01", "202603020800+0000", patient=f"{number}^^^{authority}^MR")
            await worker.http.post("/hl7v2", content=admission)
        events = [*septic("4411", at(0)), *vitals("5522", at(0))]
        await worker.post([event | {"authority": authority or None} for event in events])
        set_clock(2.1)

        async def alerted():
            response = await worker.get("/v1/patients/4411/alerts", authority=authority)
            return response.json()["alert"]

        await until(alerted)
        yield worker


async def shown(worker, fhir_id, patient=None):
    call = {"hook": "patient-view", "hookInstance": "1", "context": {"patientId": fhir_id}}
    response = await worker.http.post(
        "/cds-services/bsi-risk", json=call | {"prefetch": {"patient": patient}}
    )
    if not (cards := response.json()["cards"]):
        return "nothing"
    if "cannot identify" in cards[0]["summary"]:
        return "unresolved"
    return "alert" if cards[0]["indicator"] == "warning" else cards[0]["summary"]


async def test_the_prefetched_record_number_finds_the_patient(redis, folder, set_clock):
    several = person("e1", "4411")
    several["identifier"][:0] = [
        {"system": "urn:insurer", "value": "5522"},
        {"system": f"urn:oid:{OID}", "value": "5522", "use": "old"},
    ]
    unusable = [
        None,
        "text",
        person("e1"),
        person("someone-else", "4411"),
        person("e1", identifier=[{"system": "urn:insurer", "value": "4411"}]),
        person("e1", identifier=7),
        {"resourceType": "OperationOutcome"},
        {"resourceType": "Bundle", "type": "searchset", "entry": [{}, {}]},
    ]
    async with alerting(redis, folder, set_clock, LISTED, "GH") as worker:
        assert await shown(worker, "e1", person("e1", "4411")) == "alert"
        assert await shown(worker, "e1", several) == "alert"
        assert await shown(worker, "4411", person("4411", "5522")) == "nothing"
        assert await shown(worker, "e3", person("e3", "9")) == "nothing"
        assert await shown(worker, "4411") == "unresolved"
        assert {await shown(worker, "e1", patient) for patient in unusable} == {"unresolved"}
        await worker.http.post("/fhir", json=person("e1", "4411"))
        assert await shown(worker, "e1") == "alert"

        await worker.http.put("/v1/mode", json={"mode": "shadow"})
        assert await shown(worker, "e9") == "nothing"
        metrics = (await worker.get("/metrics")).text
    for outcome, count in (("found", 4), ("not_known", 1), ("unresolved", 10)):
        assert f'bsiwatch_cds_calls_total{{patient="{outcome}"}} {count}.0' in metrics


async def test_a_fhir_id_is_not_taken_for_a_record_number_that_has_no_authority(
    redis, folder, set_clock
):
    typed = {"type": {"coding": [{"code": "MR"}]}, "value": "4411"}
    async with alerting(redis, folder, set_clock, SiteMap(), "") as worker:
        assert await shown(worker, "4411") == "unresolved"
        assert await shown(worker, "4411", person("4411", "5522")) == "unresolved"
        assert await shown(worker, "e", person("e", identifier=[{"value": "4411"}])) == "unresolved"
        assert await shown(worker, "e", person("e", identifier=[typed])) == "alert"


@pytest.mark.parametrize(("site", "authority"), [(LISTED, "GH"), (SiteMap(), "")])
async def test_a_site_can_say_that_its_fhir_ids_are_record_numbers(
    redis, folder, set_clock, site, authority
):
    site = site.model_copy(update={"fhir_ids": authority})
    async with alerting(redis, folder, set_clock, site, authority) as worker:
        assert await shown(worker, "4411") == "alert"
        assert await shown(worker, "9") == "nothing"
