"""The three ways in, side by side; the v2 parser beside python-hl7; and false alarms.

One client drives all three routes. Each message has seven new vital signs of one patient, and a
run counts only if all were accepted and every message was scored.
"""

import asyncio
import os
import re
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path

import hl7
import numpy as np
import orjson
import uvloop

from benchmarks.load import fill
from bsiwatch.clinical.events import known_at
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import DAY, MINUTE
from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from bsiwatch.simulation.ward import simulate_ward
from bsiwatch_service.ingest.feed_counter_store import HISTORY_DAYS, SLOT, SLOTS_A_DAY
from bsiwatch_service.monitoring.feed_alarms import MIN_SILENCE_MINUTES, usual_silence_limit
from tests.support.events import NORMAL, VITALS, observation
from tests.support.messages import LOINC, bundle, concept, obx, oru, result
from tests.support.processes import Service, eventually, free_port

PATIENTS = 100
CONNECTIONS = 32
SECONDS = 3
ROUNDS = 5
# Stand-ins of the same length as what replaces them, so that Content-Length holds.
WHO = "p#WHO"
ISO = "#ISO".ljust(27, "#")
V2 = "#V2".ljust(26, "#")


def vitals_message(who=WHO, when=V2):
    results = [obx(f"{LOINC[n]}^{n}^LN", NORMAL[n][0], f"{NORMAL[n][1]}^^UCUM") for n in VITALS]
    return oru(*results, patient=who, time=when, sent=when, sender="MONITOR")


def templates(key):
    def post(path, content):
        body = orjson.dumps(content)
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    kind = [concept("vital-signs", "http://terminology.hl7.org/CodeSystem/observation-category")]
    shared = {"patient": WHO, "effectiveDateTime": ISO, "category": kind}
    resources = [result(LOINC[n], *NORMAL[n], id=f"{n}-{V2}", **shared) for n in VITALS]
    return {
        "JSON": post("/v1/events", {"events": [observation(WHO, ISO, n) for n in VITALS]}),
        "FHIR": post("/fhir", bundle("transaction", *resources)),
        "MLLP": b"\x0b" + vitals_message().encode() + b"\x1c\r",
    }


class Sender(asyncio.Protocol):
    """Sends its next message when the last is answered."""

    sent = 0

    def __init__(self, template, until, done):
        self.template = template
        self.until = until
        self.done = done
        self.held = b""

    def connection_made(self, transport):
        self.transport = transport
        self.send()

    def send(self):
        Sender.sent += 1
        now = (datetime.now(UTC) - timedelta(seconds=1)).replace(microsecond=Sender.sent % 10**6)
        iso = now.isoformat(timespec="microseconds")[:26]
        compact = iso.replace("-", "").replace(":", "").replace("T", "") + "+0000"
        text = self.template.replace(WHO.encode(), b"p10%02d" % (Sender.sent % PATIENTS))
        text = text.replace(ISO.encode(), f"{iso}Z".encode()).replace(V2.encode(), compact.encode())
        self.transport.write(text)

    def data_received(self, data):
        self.held += data
        if self.held.endswith((b"}", b"\x1c\r")):
            assert self.held.startswith(b"HTTP/1.1 200") or b"MSA|AA" in self.held, self.held
            self.held = b""
            if time.monotonic() < self.until:
                self.send()
            else:
                self.transport.close()
                self.done.set_result(None)


async def drive(port, template, seconds):
    loop = asyncio.get_running_loop()
    until = time.monotonic() + seconds
    finished = [loop.create_future() for _ in range(CONNECTIONS)]
    for done in finished:
        await loop.create_connection(partial(Sender, template, until, done), "127.0.0.1", port)
    await asyncio.wait_for(asyncio.gather(*finished), seconds + 30)


def counts(service):
    text = service.http.get("/metrics").text
    series = ('bsiwatch_events_total{outcome="accepted"}', 'kind="message",status="scored"}')
    return [float(re.findall(rf"{re.escape(each)} (\S+)", text)[0]) for each in series]


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run(service, port, template, seconds):
    """Observations a second, and the service's CPU microseconds for each message."""
    before = counts(service)
    first = Sender.sent
    used = cpu_seconds(service.process.pid)
    started = time.monotonic()
    uvloop.run(drive(port, template, seconds))
    lasted = time.monotonic() - started
    messages = Sender.sent - first
    least = [before[0] + len(VITALS) * messages, before[1] + messages]
    eventually(lambda: all(a >= b for a, b in zip(counts(service), least, strict=True)), seconds=5)
    used = cpu_seconds(service.process.pid) - used
    return len(VITALS) * messages / lasted, used / messages * 1e6


def routes(seconds):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, Service(folder, "--mllp-port", port) as service:
        for tens in range(PATIENTS // 10):
            fill(service, f"p10{tens}", 10, hours=24, minutes_apart=60)
        runs = {name: [] for name in templates("")}
        for _ in range(ROUNDS):
            for name, template in templates(service.key).items():
                own = port if name == "MLLP" else service.port
                runs[name].append(run(service, own, template, seconds))
    rates = {name: statistics.median(rate for rate, _ in own) for name, own in runs.items()}
    for name, own in runs.items():
        cpu = statistics.median(cpu for _, cpu in own)
        share = rates[name] / rates["JSON"]
        print(
            f"{name}: {rates[name]:,.0f} observations/s, {share:.0%} of JSON, {cpu:.0f} us of CPU"
        )


def microseconds(work):
    def once():
        started = time.process_time()
        for _ in range(200):
            work()
        return (time.process_time() - started) / 200 * 1e6

    return min(once() for _ in range(7))


def parsers():
    site = SiteMap()
    text = vitals_message("7^^^H^MR", "20260302120000+0000")
    data = text.encode()
    translator = Hl7Translator(site, site.catalogue())

    def ours():
        message = Message(data, site)
        found = (each for each in message.segments() if each[0] == "OBX")
        return [[message.text(each[field]) for field in (3, 5, 6, 11)] for each in found]

    def theirs():
        found = hl7.parse(data)
        numbers = range(1, len(VITALS) + 1)
        return [[found.extract_field("OBX", n, field) for field in (3, 5, 6, 11)] for n in numbers]

    assert ours() == theirs()
    for what, own, peer in (
        ("Parse, and read each result's code, value, unit and status", ours, theirs),
        (
            "All the way to checked events, beside the same",
            lambda: translator.translate(data),
            theirs,
        ),
        (
            "The same, beside python-hl7's parse alone",
            lambda: translator.translate(data),
            lambda: hl7.parse(data),
        ),
    ):
        mine = microseconds(own)
        other = microseconds(peer)
        print(f"{what}: {mine:.0f} us, python-hl7 {other:.0f} us, {other / mine:.1f} times")


def false_silences(beds, seed, days=180):
    """How often the simulated ward's three senders, which never fail, would be called silent."""
    ward = simulate_ward(SiteMap().catalogue(), beds, 20 * DAY, (20 + days) * DAY, seed)
    count = 0
    for sender in {each.sender for each in ward}:
        times = np.unique([known_at(each) for each in ward if each.sender == sender])
        slots = np.zeros(((20 + days) * SLOTS_A_DAY, 2), np.int64)
        np.add.at(slots[:, 0], times // SLOT, 1)
        for last, following in pairwise(times.tolist()):
            if (pause := (following - last) // MINUTE) > MIN_SILENCE_MINUTES:
                first = (last // DAY + 1 - HISTORY_DAYS) * SLOTS_A_DAY
                count += pause > (usual_silence_limit(slots[first : last // SLOT + 1]) or pause)
    return count


if __name__ == "__main__":
    for beds in (4, 20):
        count = sum(false_silences(beds, seed) for seed in (3, 4))
        print(f"False alarms of silence in 360 simulated days of {beds} beds: {count}")
    parsers()
    routes(float(sys.argv[1]) if len(sys.argv) > 1 else SECONDS)
