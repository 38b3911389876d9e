import asyncio
import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from bsiwatch.clinical.events import parse_event
from bsiwatch.clinical.times import DAY
from bsiwatch_service.patients.repository import PatientEvents, PatientRepository
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import wall_time
from tests.support.events import admission, observation, vitals
from tests.support.processes import RedisServer, Service, eventually, is_free


@pytest.mark.parametrize("workers", [1, 2])
def test_no_acknowledged_event_is_lost_to_kill_9_under_load(folder, ago, workers):
    acknowledged, numbers, stop, statuses = [], itertools.count(), threading.Event(), set()

    def load():
        with service.client() as http:
            while not stop.is_set():
                number = next(numbers)
                event = observation(f"p{number % 5}", ago(1), id=str(number))
                try:
                    status = http.post("/v1/events", json={"events": [event]}).status_code
                except httpx.TransportError:
                    status = None
                statuses.add(status)
                acknowledged.append(str(number)) if status == 200 else stop.wait(0.02)

    def more_are_acknowledged():
        count = len(acknowledged)
        eventually(lambda: len(acknowledged) > count + 150)

    with Service(folder, "--workers", workers) as service, ThreadPoolExecutor(6) as pool:
        posters = [pool.submit(load) for _ in range(6)]
        try:
            for victims in (["redis"], ["service"], ["redis", "service"]):
                more_are_acknowledged()
                pids = {"redis": service.redis_pid(), "service": service.process.pid}
                for victim in victims:
                    os.kill(pids[victim], signal.SIGKILL)
                if "service" in victims:
                    service.process.wait()
                    eventually(lambda: is_free(service.port))  # a worker that was still starting
                    service.start()
                eventually(lambda old=pids["redis"]: service.redis_pid() != old)
            more_are_acknowledged()
        finally:
            stop.set()
        for poster in posters:
            poster.result()
        held = [
            e["id"] for n in range(5) for e in service.get(f"p{n}", "observations")["observations"]
        ]
    assert set(acknowledged) <= set(held)
    assert statuses == {200, 503, None}


def assert_unavailable(service, ago):
    for response in (
        service.http.post("/v1/events", json={"events": vitals("p1", ago(0.5))}),
        service.http.get("/v1/patients/p1/score"),
        service.http.get("/readyz"),
    ):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert service.http.get("/healthz").status_code == 200
    assert "bsiwatch_redis_up 0.0" in service.http.get("/metrics").text


def test_a_dead_paused_or_full_redis_is_503_and_recovers(folder, ago):
    with (
        RedisServer(folder / "redis") as redis,
        Service(folder, "--redis-url", redis.url) as service,
    ):
        service.post([admission("p1", ago(2))])
        redis.process.kill()
        redis.process.wait()
        assert_unavailable(service, ago)
        redis.start()
        assert service.post(vitals("p1", ago(1)))["scores"][0]["status"] == "scored"

        redis.process.send_signal(signal.SIGSTOP)
        assert_unavailable(service, ago)
        redis.process.send_signal(signal.SIGCONT)
        assert service.post(vitals("p2", ago(1)))["scores"][0]["patient"] == "p2"

        redis.client.config_set("maxmemory", 1)
        assert (
            service.http.post("/v1/events", json={"events": vitals("p3", ago(1))}).status_code
            == 503
        )
        assert service.get("p1", "score")["status"] == "scored"
        redis.client.config_set("maxmemory", 0)
        assert service.post(vitals("p3", ago(1)))["accepted"] == 7


def test_a_commit_whose_worker_died_is_scored(service, scorer, catalogue, patient, ago):
    events = [
        parse_event(e, catalogue) for e in (admission(patient, ago(2)), *vitals(patient, ago(1)))
    ]

    async def commit_and_die():
        link = RedisClient(f"unix://{service.folder}/bsiwatch-data/redis/redis.sock")
        message = PatientEvents(events[0].patient, events, *[wall_time()] * 3)
        await PatientRepository(link, 7 * DAY).commit([message], (), scorer)
        await link.close()

    asyncio.run(commit_and_die())
    (score,) = eventually(lambda: service.get(patient, "history", official=False)["scores"])
    assert (score["status"], score["revision"]) == ("scored", 1)
