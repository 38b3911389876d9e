"""What a patient's size costs, every route small and large, and the time to answer 503."""

import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import orjson

import bsiwatch
from benchmarks.load import describe, fill, medians, megabytes, post_vitals, stay_events
from tests.support.processes import Service, run

PATIENTS = 64


def show(label: str, work: Callable[[], object], times: int = 7) -> None:
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    print(f"{label}: {statistics.median(seconds) * 1000:,.1f} ms")


def patient_size(service: Service) -> None:
    with service.redis() as redis:
        for prefix, minutes in (("hourly", 60), ("minutely", 1)):
            before = redis.info()["used_memory"]
            fill(service, prefix, PATIENTS, hours=72, minutes_apart=minutes)
            grown = (redis.info()["used_memory"] - before) / PATIENTS / 3 / 1e6
            print(f"Redis memory, {prefix} vitals sent in bulk: {grown:.2f} MB a patient-day")
        before = redis.info()["used_memory"]
        sent = post_vitals(service, "minutely", PATIENTS, 32, 2)["requests"]
        grown = (redis.info()["used_memory"] - before) / sent * 1440 / 1e6
        print(f"Redis memory, a message a minute: {grown:.2f} MB a patient-day")
    runs: dict[str, list[dict[str, float]]] = {"hourly": [], "minutely": []}
    for turn in range(5):
        # New hourly patients each time, since a run turns them into monitored ones.
        fill(service, f"hourly{turn}-", PATIENTS, hours=72, minutes_apart=60)
        runs["hourly"].append(post_vitals(service, f"hourly{turn}-", PATIENTS, 32, 1))
        runs["minutely"].append(post_vitals(service, "minutely", PATIENTS, 32, 1))
    for name, each in runs.items():
        print(f"Three days of {name} vitals: {describe(medians(each))}")
    cost = medians(runs["hourly"])["rate"] / medians(runs["minutely"])["rate"]
    print(f"Cost of a minute-by-minute patient: {cost:.2f} times")


def each_route(service: Service) -> None:
    def get(path: str) -> Callable[[], object]:
        return lambda: service.http.get(path).raise_for_status()

    def post(path: str, events: list[dict[str, object]]) -> Callable[[], object]:
        body = orjson.dumps({"events": events})
        return lambda: service.http.post(path, content=body).raise_for_status()

    scorer = bsiwatch.load()
    for name, minutes in (("hourly", 60), ("minutely", 1)):
        events = stay_events("new", 72, minutes)
        show(f"Python score(), {len(events):,} events", lambda e=events: scorer.score(e))
        show(f"POST /v1/score, {len(events):,} events", post("/v1/score", events))
        for what in ("score", "history", "observations"):
            show(f"GET {what}, {name} patient", get(f"/v1/patients/{name}0/{what}"))
    for count in (1000, 10_000):
        bodies = iter(
            [post("/v1/events", stay_events(f"n{count}-{n}", 24, 1)[:count]) for n in range(7)]
        )
        show(f"POST /v1/events, {count:,} events", lambda bodies=bodies: next(bodies)())
    for added in (0, 4000):
        fill(service, "more", added, hours=12, minutes_apart=60)
        stays = len(service.http.get("/v1/census").json()["patients"])
        show(f"GET /v1/census, {stays:,} stays", get("/v1/census"))
    show("GET /metrics", get("/metrics"))
    print(f"Worker's peak memory: {megabytes(service.process.pid, 'VmHWM'):.0f} MB")


def outage(service: Service) -> None:
    def refused() -> None:
        response = service.http.post("/v1/events", json={"events": stay_events("x", 0, 60)})
        assert response.status_code == 503

    pid = service.redis_pid()
    os.kill(pid, signal.SIGSTOP)
    show("503 with Redis paused", refused, times=3)
    os.kill(pid, signal.SIGKILL)
    show("503 with Redis killed", refused, times=3)


if __name__ == "__main__":
    show("bsiwatch --help", lambda: run("--help"))
    with tempfile.TemporaryDirectory() as scratch, Service(Path(scratch)) as running:
        patient_size(running)
        each_route(running)
        outage(running)
