"""What pages and cards make of flags."""

import pytest

from bsiwatch.clinical.events import Patient
from bsiwatch_service.alerts.cards import CardBuilder
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys
from tests.support.alerting import septic
from tests.support.events import admission, at, observation, vitals
from tests.support.in_process import until

pytestmark = pytest.mark.anyio


async def card_text(worker):
    patients = [PatientKeys(Patient("", "p1"))]
    now = await worker.services.one(Clock).now()
    scorer = worker.services.one(PatientScorer)
    (snapshot,) = await scorer.read(patients, now)
    (state,) = await worker.services.one(AlertQueries).states(patients, now)
    cards = CardBuilder(snapshot, None, None).of(
        Patient("", "p1"), state, scorer.score_now(snapshot)
    )
    return " ".join(card["detail"] for card in cards)


async def test_a_result_that_is_reported_after_a_dismissal_gets_a_card(worker):
    await worker.post(
        [admission(), *(event for hour in range(4) for event in septic("p1", at(hour)))]
    )
    await worker.post([observation(time=at(3.5))])
    alert = (await worker.get("/v1/patients/p1/alerts")).json()["alert"]
    await worker.http.post(f"/v1/alerts/{alert['id']}/dismiss", json={"reason": "assessed"})
    assert await card_text(worker) == ""
    await worker.post([observation("p1", at(3.2), "lactate", 9, recorded_at=at(3.8))])
    assert "Lactate 9" in await card_text(worker)


async def test_a_flagged_value_is_not_rounded_past_its_limit_and_no_score_is_counted(worker):
    await worker.post([admission(), observation("p1", at(0), "temperature", 34.96)])

    async def board():
        text = (await worker.get("/board", unit="")).text
        return "34.96" in text and text

    assert "<b>1</b> no score" in await until(board)
    assert "heart rate" in await card_text(worker)


async def test_a_value_that_was_corrected_under_another_limit_is_not_flagged_again(worker):
    async def load(text):
        await worker.http.put("/v1/site-map", json={"text": text})
        await worker.poll()

    lower = "[flags]\nlactate = { from = 2 }"
    await load(lower)
    await worker.post([admission(), *vitals(), observation("p1", at(0), "lactate", 3, id="a")])
    await load("")
    await worker.post([observation("p1", at(0), "lactate", 1, id="a", status="corrected")])
    await load(lower)
    assert (await worker.get("/v1/patients/p1/score")).json()["flags"] == []
