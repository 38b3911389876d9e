"""Ten times the load that one worker can sustain, offered whether or not it is answered."""

import asyncio
import itertools
import re
import statistics
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import orjson
import uvloop

from benchmarks.load import megabytes, stay_events
from tests.support.events import vitals
from tests.support.processes import Service

# Large requests, since two cores cannot make ten times as many small ones as one of them can take.
PATIENTS_A_REQUEST = 50
WARDS = 20
SECONDS = 15
MAX_CONNECTIONS = 900
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Load:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._numbers = itertools.count()
        self._idle: list[Connection] = []
        self._start = datetime.now(UTC) - timedelta(minutes=30)
        wards = [range(n * PATIENTS_A_REQUEST, (n + 1) * PATIENTS_A_REQUEST) for n in range(WARDS)]
        self._bodies = [
            orjson.dumps({"events": [e for n in ward for e in vitals(f"p{n}", "WHEN")]})
            for ward in wards
        ]
        self.answers: list[tuple[int, float]] = []

    async def post(self) -> None:
        number = next(self._numbers)
        began = time.perf_counter()
        service = self._service
        when = (self._start + timedelta(milliseconds=number)).isoformat().encode()
        body = self._bodies[number % WARDS].replace(b"WHEN", when)
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", service.port)
        )
        head = f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.key}\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
        self._idle.append((reader, writer))
        self.answers.append((int(answer[9:12]), time.perf_counter() - began))

    async def sustained(self) -> float:
        async def again_and_again() -> None:
            while time.monotonic() < until:
                await self.post()

        self.answers = []
        until = time.monotonic() + 5
        await asyncio.gather(*(again_and_again() for _ in range(4)))
        assert {status for status, _ in self.answers} == {200}
        return len(self.answers) / 5

    async def offer(self, rate: float, label: str) -> None:
        self.answers = []
        began = time.monotonic()
        unsent = 0
        tasks: set[asyncio.Task[None]] = set()
        for number in range(int(rate * SECONDS)):
            if (early := began + number / rate - time.monotonic()) > 0 or number % 20 == 0:
                await asyncio.sleep(early)
            if len(tasks) < MAX_CONNECTIONS:
                tasks.add(task := asyncio.create_task(self.post()))
                task.add_done_callback(tasks.discard)
            else:
                unsent += 1
        await asyncio.gather(*tasks)
        seconds = time.monotonic() - began
        print(f"{label}: {len(self.answers) / seconds:,.0f} requests/s sent, {unsent} unsent")
        for status, count in sorted(Counter(status for status, _ in self.answers).items()):
            times = [each * 1000 for own, each in self.answers if own == status]
            print(
                f"  {status}: {count / seconds:,.0f} a second, "
                f"median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms"
            )
        print(f"  worker's peak: {megabytes(self._service.process.pid, 'VmHWM'):.0f} MB")


async def main(service: Service) -> None:
    for number in range(PATIENTS_A_REQUEST * WARDS):
        service.post(stay_events(f"p{number}", 2, 60))
    load = Load(service)
    rate = await load.sustained()
    print(f"Sustained: {rate:.0f} requests/s of {PATIENTS_A_REQUEST} patients' vitals")
    await load.offer(10 * rate, "Ten times that")
    await load.offer(rate / 2, "Straight afterwards, half of it")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Service(scratch) as running:
        uvloop.run(main(running))
