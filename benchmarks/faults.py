"""Fifty kills and some worse faults on a six-node Redis Cluster, beside an undisturbed run.

Two replicas of the service take a simulated ward under the events clock. Usage: faults.py [SEED]
"""

import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import httpx
import orjson
import pyarrow.compute as pc

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.times import DAY, parse_time
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.formats.archive.files import Archive
from bsiwatch.simulation.ward import simulate_ward
from tests.support.draining import archiver_pid
from tests.support.processes import RedisServer, Service, eventually, is_whole, start_cluster

BEDS = 20
DAYS = 60
EVENTS_A_REQUEST = 25
Batch = list[dict[str, Any]]


class Sender(threading.Thread):
    """Sends each batch until it is acknowledged, turning to the other replica after a failure."""

    def __init__(self, services: list[Service], batches: list[Batch]) -> None:
        super().__init__(daemon=True)
        self.services = services
        self.batches = batches
        self.acknowledged = 0
        self.answers: Counter[object] = Counter()
        self.longest_wait = 0.0
        self.stopping = False

    def run(self) -> None:
        clients = cycle([each.client() for each in self.services])
        for batch in self.batches:
            began = time.monotonic()
            answer = None
            while answer != 200:
                try:
                    response = next(clients).post("/v1/events", json={"events": batch}, timeout=10)
                    answer = response.status_code
                except httpx.TransportError:
                    answer = "no answer"
                self.answers[answer] += 1
                time.sleep(0.02)
            self.acknowledged += 1
            self.longest_wait = max(self.longest_wait, time.monotonic() - began)
            if self.stopping:
                return

    def goes_on(self, batches: int = 10) -> None:
        count = self.acknowledged
        try:
            eventually(lambda: self.acknowledged >= count + batches, seconds=60)
        except AssertionError:
            logs = (
                line for each in self.services for line in each.log.read_text().splitlines()[-8:]
            )
            print(f"Stuck at batch {self.acknowledged} of {len(self.batches)}", *logs, sep="\n")
            raise


class Faults:
    def __init__(
        self, nodes: list[RedisServer], sender: Sender, archive: Path, order: random.Random
    ) -> None:
        self.nodes = nodes
        self.sender = sender
        self.archive = archive
        self.order = order

    def node(self, role: str) -> RedisServer:
        return self.order.choice([e for e in self.nodes if e.client.info()["role"] == role])

    def kill_worker(self) -> None:
        service = self.sender.services[0]
        children = Path(f"/proc/{service.process.pid}/task/{service.process.pid}/children")

        def workers() -> list[int]:
            pids = map(int, children.read_text().split())
            return [e for e in pids if b"spawn_main" in Path(f"/proc/{e}/cmdline").read_bytes()]

        os.kill(self.order.choice(eventually(workers)), signal.SIGKILL)

    def kill_service(self) -> None:
        service = self.order.choice(self.sender.services)
        os.killpg(service.process.pid, signal.SIGKILL)
        service.process.wait()
        self.sender.goes_on()
        service.start()

    def kill_archivers(self) -> None:
        for service in self.sender.services:
            with suppress(ProcessLookupError):
                os.kill(archiver_pid(service), signal.SIGKILL)
        self.drain()

    def kill_primary_and_its_disk(self) -> None:
        (node := self.node("master")).process.kill()
        node.process.wait()
        self.sender.goes_on(40)  # some of which only its replica can have taken
        shutil.rmtree(node.folder / "appendonlydir")
        (node.folder / "dump.rdb").unlink(missing_ok=True)
        node.start()

    def kill_and_restart_primary(self) -> None:
        (node := self.node("master")).process.kill()
        node.process.wait()
        node.start()

    def kill_replica(self) -> None:
        (node := self.node("slave")).process.kill()
        node.process.wait()
        self.sender.goes_on(40)
        node.start()

    def pause_primary(self) -> None:
        (node := self.node("master")).process.send_signal(signal.SIGSTOP)
        self.sender.goes_on(40)
        node.process.send_signal(signal.SIGCONT)  # it wakes believing that it is the primary

    def pause_archivers(self) -> None:
        for service in self.sender.services:
            os.kill(pid := archiver_pid(service), signal.SIGSTOP)
            time.sleep(6)  # past its lease
            os.kill(pid, signal.SIGCONT)

    def fill_redis(self) -> None:
        refused = self.sender.answers[503]
        node = self.node("master")
        node.client.config_set("maxmemory", 1)
        eventually(lambda: self.sender.answers[503] > refused + 20)
        node.client.config_set("maxmemory", 0)

    def block_archive(self) -> None:
        (lock := self.archive / "writer.lock").unlink()
        lock.mkdir()
        self.sender.goes_on(60)
        lock.rmdir()

    def drain(self) -> None:
        http = self.sender.services[1].http
        eventually(lambda: http.post("/v1/archive/drain").is_success, seconds=180)


def final_state(service: Service, folder: Path, patients: set[str]) -> dict[str, Any]:
    """Multisets, so that a doubled record shows as well as a lost one."""
    eventually(lambda: "hourly_backlog 0.0" in service.http.get("/metrics").text)
    time.sleep(3)  # for the alert rule, and any score that a dead worker owed
    eventually(lambda: service.http.post("/v1/archive/drain").is_success, seconds=180)
    archive = Archive(folder)

    def rows(table: Any, *columns: str, where: Any = None) -> Counter[object]:
        found = archive.read(table, columns, where).to_pylist()
        return Counter(
            tuple(round(v, 6) if type(v) is float else v for v in e.values()) for e in found
        )

    alerts = archive.read("records", ["body"], pc.field("kind") == "alert")["body"].to_pylist()

    def read(path: str) -> Any:
        """A 503 must not pass for a patient with no data."""
        answer = eventually(lambda: [e for e in [service.http.get(path)] if e.status_code != 503])
        assert answer[0].status_code in (200, 404)
        return answer[0].json()

    census = read("/v1/census")
    # What is past the retention leaves Redis when its patient is next looked at, which may vary.
    oldest = parse_time(census["at"]) - 7 * DAY
    census = census["patients"]
    held = [
        e for p in patients for e in read(f"/v1/patients/{p}/observations").get("observations", [])
    ]
    kept = [each for each in held if parse_time(each["time"]) >= oldest]
    print(f"{len(held) - len(kept):,} observations past the retention are still in Redis")
    return {
        "observations": rows(
            "observations", "patient", "time", "variable", "value", "status", "id"
        ),
        "other events": rows("facts", "event"),
        "official scores": rows("hours", "patient", "at", "status"),
        "risks": {
            (each["patient"], each["at"]): each["risk"] or 0
            for each in archive.read("hours", ["patient", "at", "risk"]).to_pylist()
        }
        | {each["patient"]: each["risk"] or 0 for each in census},
        "alerts": Counter(
            (each["alert"]["patient"], each["alert"]["at"])
            for each in map(orjson.loads, alerts)
            if each["event"] == "raised"
        ),
        "observations in Redis": Counter(map(orjson.dumps, kept)),
    }


def main(folder: Path, seed: int) -> None:
    catalogue = load_catalogue()
    start = parse_time("2026-01-01T00:00Z")
    order = random.Random(seed)
    events = [
        event_to_json(e, catalogue)
        for e in simulate_ward(catalogue, BEDS, start, start + DAYS * DAY)
    ]
    batches = [events[n : n + EVENTS_A_REQUEST] for n in range(0, len(events), EVENTS_A_REQUEST)]
    with ExitStack() as stack:
        nodes = start_cluster(folder, stack, replicas=True)
        flags = ("--clock", "events", "--archive-dir", folder / "archive")
        services = [
            stack.enter_context(
                Service(
                    *(folder / name, *flags, "--workers", workers, "--redis-url", node.url),
                    environment={"BSIWATCH_ARCHIVE_SECONDS": "0.5"},
                )
            )
            for name, workers, node in (("a", 2, nodes[0]), ("b", 1, nodes[1]))
        ]
        (sender := Sender(services, batches)).start()
        faults = Faults(nodes, sender, folder / "archive", order)
        plan: list[Callable[[], None]] = [
            *[faults.kill_worker] * 12,
            *[faults.kill_service] * 6,
            *[faults.kill_archivers] * 10,
            *[faults.kill_primary_and_its_disk] * 10,
            *[faults.kill_and_restart_primary, faults.kill_replica] * 6,
            *[faults.pause_primary, faults.fill_redis, faults.block_archive] * 2,
            faults.pause_archivers,
        ]
        order.shuffle(plan)
        began = time.monotonic()
        for number, fault in enumerate(plan, 1):
            print(f"{number} of {len(plan)}: {fault.__name__}", file=sys.stderr)
            fault()
            sender.goes_on()
            eventually(lambda: is_whole(nodes))  # the promise covers one node's failure
            time.sleep(1)  # until every worker has seen the replica back
        sender.stopping = True
        sender.join()
        sent = batches[: sender.acknowledged]
        patients = {each["patient"] for batch in sent for each in batch}
        disturbed = final_state(services[1], folder / "archive", patients)
        lines = (line for service in services for line in service.log.read_text().splitlines())
        errors = [line for line in lines if "failed with" in line]
        failures = len(errors)
        print(*errors, sep="\n", file=sys.stderr)
    print(dict(Counter(each.__name__ for each in plan)), f"in {time.monotonic() - began:.0f} s")
    print(f"Answers: {dict(sender.answers)}; longest wait for one: {sender.longest_wait:.1f} s")
    print(f"Acknowledged events: {sum(map(len, sent)):,}. Unexpected errors logged: {failures}")

    with Service(folder / "calm", "--clock", "events") as calm:
        for batch in sent:
            calm.post(batch)
        expected = final_state(calm, calm.folder / "bsiwatch-data" / "archive", patients)
    risks = [each.pop("risks") for each in (disturbed, expected)]
    furthest = max(abs(risks[0].get(key, 1) - risk) for key, risk in risks[1].items())
    for name, wanted in expected.items():
        lost = (wanted - disturbed[name]).total()
        extra = (disturbed[name] - wanted).total()
        print(f"{name}: {wanted.total():,}, lost {lost}, doubled or extra {extra}")
    print(f"Largest difference in a risk: {furthest:.1e}")
    assert (disturbed, furthest < 1e-6, failures) == (expected, True, 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 0)
