"""10,000 open stays with a message a minute each, for ten minutes. Usage: soak.py [MINUTES]"""

import asyncio
import re
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime

import httpx
import orjson

from benchmarks.load import megabytes, stay_events
from tests.support.draining import archiver_pid, drained
from tests.support.events import vitals
from tests.support.processes import Service

STAYS = 10_000
CONNECTIONS = 8


def admit(service: Service) -> None:
    for first in range(0, STAYS, 100):
        events = [e for n in range(first, first + 100) for e in stay_events(f"p{n}", 2, 60)]
        response = service.http.post("/v1/events", content=orjson.dumps({"events": events}))
        assert not response.json()["rejected"]


async def minute(service: Service) -> list[float]:
    """Every stay's seven vitals, evenly spread. Returns each request's seconds."""
    began = time.monotonic()
    times = []

    async def send(numbers: range) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        for number in numbers:
            await asyncio.sleep(began + 60 * number / STAYS - time.monotonic())
            body = orjson.dumps({"events": vitals(f"p{number}", datetime.now(UTC).isoformat())})
            head = f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.key}\r\n"
            sent = time.perf_counter()
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            size = re.findall(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[0]
            assert orjson.loads(await reader.readexactly(int(size)))["accepted"] == 7
            times.append(time.perf_counter() - sent)
        writer.close()

    await asyncio.gather(*(send(range(n, STAYS, CONNECTIONS)) for n in range(CONNECTIONS)))
    return times


def seconds_of(http: httpx.Client, path: str, repeats: int) -> float:
    return statistics.median(http.get(path).elapsed.total_seconds() for _ in range(repeats))


def main(service: Service, minutes: int) -> None:
    admit(service)
    sizes = []
    for number in range(minutes + 1):
        times = sorted(asyncio.run(minute(service))) if number else [0.0]
        archive = drained(service)
        with service.redis() as redis:
            about = redis.info()
        stored = sum(path.stat().st_size for path in archive.folder.rglob("*.parquet"))
        sizes.append((about["used_memory"], about["aof_current_size"], stored))
        print(
            f"Minute {number}: worker {megabytes(service.process.pid):.0f} MB, archiver "
            f"{megabytes(archiver_pid(service)):.0f} MB, Redis {sizes[-1][0] / 1e6:.0f} MB, "
            f"p50 {times[len(times) // 2] * 1000:.1f} ms, "
            f"p99 {times[len(times) * 99 // 100] * 1000:.1f} ms",
            flush=True,
        )
    for name, first, last in zip(
        ("Redis", "Its file", "Archive"), sizes[0], sizes[-1], strict=True
    ):
        print(f"{name}: {(last - first) / minutes / STAYS:,.0f} bytes a message")
    print(f"/metrics: {seconds_of(service.http, '/metrics', 21) * 1000:.1f} ms")
    print(f"/v1/census: {seconds_of(service.http, '/v1/census', 3):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Service(scratch) as running:
        main(running, int(sys.argv[1]) if len(sys.argv) > 1 else 10)
