"""HL7 v2 senders while Redis refuses writes."""

import asyncio
import re
from contextlib import asynccontextmanager, contextmanager

import pytest

from bsiwatch_service.errors import Unavailable
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.ingest.mllp import MllpLimits, serve_mllp
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.settings import Settings
from tests.support.feeds import answered, frame
from tests.support.in_process import until, worker_on
from tests.support.messages import NOON, adt, obx, oru, v2
from tests.support.processes import free_port

pytestmark = pytest.mark.anyio


def pulse(value, **header):
    return oru(obx("8867-4^^LN", value, "/min"), patient="7", control=value, **header)


@contextmanager
def outage(redis):
    """Redis refuses every write, as it does when it has lost a replica that it needs."""
    redis.client.config_set("min-replicas-to-write", 1)
    try:
        yield
    finally:
        redis.client.config_set("min-replicas-to-write", 0)


@asynccontextmanager
async def connection(worker, **limits):
    settings = Settings(mllp_port=free_port())
    one = worker.services.one
    listener = serve_mllp(settings, one(MessageService), one(Metrics), MllpLimits(**limits))
    async with listener, asyncio.timeout(60):
        reader, writer = await asyncio.open_connection("127.0.0.1", settings.mllp_port)
        try:
            yield reader, writer
        finally:
            writer.transport.abort()


async def attempts(worker, status, at_least=0):
    series = rf'request_seconds_count{{route="mllp",status="{status}"}} (\d+)'
    match = re.search(series, worker.services.one(Metrics).render().decode())
    count = int(match[1]) if match else 0
    return count if count >= at_least else 0


async def pulses(worker):
    response = await worker.http.get("/v1/patients/7/observations")
    return [row["value"] for row in response.json().get("observations", ())]


async def test_messages_wait_for_redis_and_are_then_answered_in_order(worker, redis):
    async with connection(worker, store_seconds=600) as (reader, writer):
        with outage(redis):
            writer.write(frame(pulse(70)) + frame(pulse(90, tail="|||AL|NE")))
            await until(lambda: attempts(worker, 503, at_least=2))
        answers = [answered(await reader.readuntil(b"\x1c\r"))[:2] for _ in range(2)]
    assert answers == [("AA", "70"), ("CA", "90")]
    assert await pulses(worker) == [90]
    assert await attempts(worker, 200) == 2


@pytest.mark.parametrize(
    "message",
    [pulse(70), pulse(70, tail="|||AL|AL"), pulse(7000), v2("SIU^S12")],
    ids=["original mode", "enhanced mode", "a reject", "a type that is only kept"],
)
async def test_what_cannot_be_stored_is_never_acknowledged(worker, redis, message):
    async with connection(worker, store_seconds=0) as (reader, writer):
        with outage(redis):
            writer.write(frame(message))
            assert await reader.read() == b""
            response = await worker.http.post("/hl7v2", content=message)
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert list(response.json()) == ["detail"]
    assert await attempts(worker, 503) == 1


async def test_a_message_is_given_up_once_its_sender_has_hung_up(worker, redis):
    async with connection(worker, store_seconds=600) as (reader, writer):
        with outage(redis):
            writer.write(frame(pulse(70)))
            writer.write_eof()
            assert await reader.read() == b""
    assert await pulses(worker) == []


@pytest.mark.parametrize("asked", ["NE|NE", "ER|NE"])
async def test_a_sender_that_expects_no_answer_loses_nothing(worker, redis, asked):
    async with connection(worker, store_seconds=0) as (reader, writer):
        with outage(redis):
            writer.write(frame(pulse(70, tail=f"|||{asked}")))
            writer.write_eof()
            await until(lambda: attempts(worker, 503, at_least=2))
        assert await reader.read() == b""
    assert await pulses(worker) == [70]


async def test_an_acknowledged_message_that_waits_to_be_kept_outlasts_an_outage(worker, redis):
    messages = worker.services.one(MessageService)
    message = oru(obx("8867-4^^LN", 70, "/min"), obx("PUPIL", 3))
    await messages.ingest_hl7(message.encode(), "test")
    with outage(redis), pytest.raises(Unavailable):
        await messages.dead_letters.flush()
    (kept,) = (await worker.get("/v1/rejects")).json()["messages"]
    assert kept["shelf"] == "unmapped"


@pytest.mark.parametrize("trial", [False, True])
async def test_a_trial_takes_training_messages(redis, folder, trial):
    async with worker_on(redis.url, folder / "a", trial=trial) as worker:
        training = adt("A01", NOON).replace("|P|2.5.1", "|T|2.5.1")
        answer = await worker.http.post("/hl7v2", content=training)
    assert ("MSA|AA" if trial else "MSA|AR") in answer.text
