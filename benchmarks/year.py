"""Redis's memory and the archive's size over a simulated year of a 20-bed ward."""

import tempfile
import time
from itertools import groupby

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.events import known_at
from bsiwatch.clinical.times import DAY, parse_time
from bsiwatch.simulation.ward import simulate_ward
from bsiwatch_cli.client import Client
from tests.support.draining import drained
from tests.support.processes import Service

BEDS = 20
START = parse_time("2025-01-01T00:00Z")


def main(service: Service) -> None:
    catalogue = load_catalogue()
    events = simulate_ward(catalogue, BEDS, START, START + 360 * DAY)
    with Client(service.url, service.key, catalogue) as client:
        for month, own in groupby(events, lambda each: (known_at(each) - START) // (30 * DAY)):
            sum(client.post(own))
            archive = drained(service)
            with service.redis() as redis:
                used = redis.info()["used_memory"]
                keys = redis.dbsize()
            stored = sum(path.stat().st_size for path in archive.folder.rglob("*.parquet"))
            print(
                f"Day {30 * month + 30}: Redis {used / 1e6:.1f} MB in {keys:,} keys, "
                f"archive {stored / 1e6:.1f} MB",
                flush=True,
            )
    began = time.perf_counter()
    assert service.http.get("/v1/monitoring/performance").json()["bundles"]
    print(f"{len(events):,} events. Drift and performance took {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Service(scratch, "--clock", "events") as running:
        main(running)
