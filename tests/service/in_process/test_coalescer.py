import asyncio

import pytest

from bsiwatch.clinical.events import known_at, parse_event
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.ingest import coalescer as module
from bsiwatch_service.ingest.coalescer import Coalescer
from bsiwatch_service.patients.repository import PatientEvents
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.clock import wall_time
from tests.support.events import admission, at, vitals
from tests.support.in_process import until

pytestmark = pytest.mark.anyio


def events_of(number):
    patient = f"p{number}"
    return [admission(patient), *vitals(patient, at(0.5), heart_rate=60 + number)]


@pytest.fixture
def submit(worker, catalogue):
    def submit(number, scored=True):
        events = [parse_event(event, catalogue) for event in events_of(number)]
        now = known_at(events[-1])
        message = PatientEvents(events[0].patient, events, now, now, wall_time())
        return worker.services.one(Coalescer).submit(message, scored)

    return submit


async def logged(worker, number):
    history = await worker.get(f"/v1/patients/p{number}/history", official=False)
    return [score["risk"] for score in history.json()["scores"]]


async def test_concurrent_messages_share_round_trips_and_each_gets_its_own_score(
    worker, submit, scorer, monkeypatch
):
    patient_scorer = worker.services.one(PatientScorer)
    exchange = patient_scorer.exchange
    sizes = []

    async def counted(messages, scores):
        sizes.append(len(messages))
        return await exchange(messages, scores)

    monkeypatch.setattr(patient_scorer, "exchange", counted)
    answers = await asyncio.gather(*map(submit, range(64)))
    assert [size for size in sizes if size] == [32, 32]
    expected = [scorer.score(events_of(number), at(0.5))["risk"] for number in range(64)]
    assert [answer.score.result.risk for answer in answers] == pytest.approx(expected, abs=1e-6)
    for number in (0, 63):
        assert await logged(worker, number) == [answers[number].score.result.risk]


async def test_a_resend_is_answered_with_a_score_but_logs_none(worker, submit):
    first = await submit(1)
    again = await submit(1)
    assert (first.outcomes, again.outcomes) == (b"a" * 8, b"d" * 8)
    assert await logged(worker, 1) == [again.score.result.risk]


async def test_callers_who_leave_or_want_no_score_are_still_stored_and_scored(worker, submit):
    left = submit(1)
    unscored = submit(2, scored=False)
    left.cancel()
    assert (await unscored).score is None
    await worker.services.one(Coalescer).finish()
    assert [len(await logged(worker, number)) for number in (1, 2)] == [1, 1]


async def test_a_batch_whose_graph_fails_is_stored_and_is_scored_later(worker, submit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PatientScorer, "score", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await submit(1)
    await worker.post(events_of(2))
    assert len(await until(lambda: logged(worker, 1))) == 1


async def test_an_outage_fails_all_who_wait_and_the_next_message_is_taken(submit, redis):
    redis.process.kill()
    redis.process.wait()
    answers = await asyncio.gather(*map(submit, range(40)), return_exceptions=True)
    assert {type(answer) for answer in answers} == {Unavailable}
    redis.start()

    async def taken():
        (answer,) = await asyncio.gather(submit(1), return_exceptions=True)
        return not isinstance(answer, Unavailable) and answer

    assert (await until(taken)).outcomes == b"a" * 8


async def test_past_its_limit_it_refuses_new_messages_and_finishes_the_rest(
    worker, submit, monkeypatch
):
    monkeypatch.setattr(module, "MAX_WAITING", 10)
    waiting = list(map(submit, range(12)))
    assert worker.services.one(Coalescer).overloaded()
    answers = await asyncio.gather(*waiting, return_exceptions=True)
    assert [isinstance(answer, Unavailable) for answer in answers] == [False] * 10 + [True] * 2
    assert not worker.services.one(Coalescer).overloaded()
