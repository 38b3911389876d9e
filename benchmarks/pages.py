"""How soon pages are served and updated, what open boards cost ingest, and the demo's start."""

import http.client
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.load import post_vitals, stay_events
from bsiwatch_service.auth.sessions import COOKIE
from tests.support.browser import chromium, visit
from tests.support.events import admission, vitals
from tests.support.processes import BSIWATCH, Service, eventually

PATIENTS = 100
BOARDS = 50
ELSEWHERE = 10_000
BOARD = "/board?unit=ICU"


def now() -> str:
    return datetime.now(UTC).isoformat()


def send(service: Service, events: list[dict[str, Any]], at_once: int = 2000) -> None:
    for start in range(0, len(events), at_once):
        assert not service.post(events[start : start + at_once])["rejected"]


def fill_unit(service: Service) -> None:
    """Replayed, since only then does a past hour get its official score. Then on the wall clock."""
    events = []
    for number in range(PATIENTS):
        events += (own := stay_events(f"p{number}", 30 if number else 720, 60))
        own[0] |= {"location": "ICU", "bed": str(number)}
    send(service, sorted(events, key=lambda each: each["time"]))
    assert len(service.get("p0", "history", official=True)["scores"]) >= 720
    service.http.post("/v1/archive/drain").raise_for_status()
    service.process.terminate()
    service.process.wait()
    service.command = service.command[: service.command.index("--clock")]
    service.start()


def serve(label: str, service: Service, path: str, before: Callable[[], object], n: int) -> None:
    seconds = []
    for _ in range(n):
        before()
        started = time.perf_counter()
        response = service.http.get(path).raise_for_status()
        seconds.append(time.perf_counter() - started)
    assert path != BOARD or response.text.count('<tr id="p-') == PATIENTS
    middle = 1000 * statistics.median(seconds)
    worst = 1000 * max(seconds)
    print(f"{label}: median {middle:.0f} ms, slowest {worst:.0f} ms of {n}")


def change_everyone(service: Service) -> None:
    send(service, [each for number in range(PATIENTS) for each in vitals(f"p{number}", now())])
    time.sleep(0.7)  # so that nothing is left to share


def until_shown(service: Service) -> None:
    seconds = []
    with chromium() as browser:
        visit(page := browser.new_page(), service, BOARD)
        for number in range(10):
            time.sleep(random.random())
            name = f"new{number}"
            started = time.perf_counter()
            events = [admission(name, now(), location="ICU"), *vitals(name, now())]
            risk = service.post(events)["scores"][0]["risk"]
            page.wait_for_function(
                """([name, risk]) => [...document.querySelectorAll(".board tr")].some(
                    (row) => row.textContent.includes(name) && row.textContent.includes(risk))""",
                arg=[name, f"{risk:.1%}"],
                polling=20,
            )
            seconds.append(time.perf_counter() - started)
    middle = statistics.median(seconds)
    worst = max(seconds)
    print(f"A new patient's score in Chromium: median {middle:.2f} s, slowest {worst:.2f} s of 10")


@contextmanager
def open_boards(service: Service) -> Iterator[None]:
    """Each has a session and asks once a second, as the page's script does."""
    stop = threading.Event()
    statuses = []

    def watch(cookie: str, delay: float) -> None:
        headers = {"Cookie": f"{COOKIE}={cookie}", "X-Shown": ""}
        with closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
            while not stop.wait(delay):
                connection.request("GET", BOARD, headers=headers)
                (response := connection.getresponse()).read()
                statuses.append(response.status)
                headers["X-Shown"] = response.headers["X-Shown"]
                delay = 1

    threads = []
    with service.client() as client:
        for number in range(BOARDS):
            client.cookies.clear()
            cookie = client.post("/sign-in", data={"key": service.key}).cookies[COOKIE]
            threads.append(threading.Thread(target=watch, args=(cookie, number / BOARDS)))
    for each in threads:
        each.start()
    time.sleep(1)
    try:
        yield
    finally:
        stop.set()
        for each in threads:
            each.join()
    assert len(statuses) > BOARDS
    assert set(statuses) <= {200, 204}


def cost_to_ingest(service: Service) -> None:
    """Every message is for a patient on the board, so every row is worked out afresh each time."""
    alone = []
    watched = []
    for _ in range(5):
        alone.append(post_vitals(service, "p", PATIENTS, 32, 3)["rate"])
        with open_boards(service):
            watched.append(post_vitals(service, "p", PATIENTS, 32, 3)["rate"])
    rates = statistics.median(alone), statistics.median(watched)
    print(
        f"Ingest: {rates[0]:,.0f} requests/s alone and {rates[1]:,.0f} with {BOARDS} open boards, "
        f"a cost of {1 - rates[1] / rates[0]:.1%}"
    )


def demo(folder: Path) -> None:
    started = time.perf_counter()
    with Service(folder, program=[*BSIWATCH, "demo"]) as running:
        eventually(lambda: "Ctrl-C" in running.log.read_text(), seconds=300)
        print(f"The demo prints its link after {time.perf_counter() - started:.1f} s")
        eventually(lambda: "The baseline runs" in running.http.get("/monitoring").text, seconds=300)
        print(f"Its baseline is frozen after {time.perf_counter() - started:.1f} s")


def pages(service: Service) -> None:
    fill_unit(service)
    everyone = partial(change_everyone, service)
    serve("Board, the moment that a worker is ready", service, BOARD, lambda: None, 1)
    serve("Board, every row changed", service, BOARD, everyone, 7)
    serve("Board, no row changed", service, BOARD, lambda: time.sleep(0.7), 5)
    serve("Patient page, 30-day stay", service, "/patients/p0", lambda: None, 15)
    cost_to_ingest(service)
    others = [admission(f"o{n}", now(), location=f"Unit {n % 400}") for n in range(ELSEWHERE)]
    send(service, others)
    service.http.post("/v1/archive/drain").raise_for_status()
    serve(f"Board, just after {ELSEWHERE:,} admissions elsewhere", service, BOARD, lambda: None, 1)
    serve("Board beside them, every row changed", service, BOARD, everyone, 7)
    until_shown(service)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        with Service(Path(scratch) / "unit", "--clock", "events") as unit:
            pages(unit)
        demo(Path(scratch) / "demo")
