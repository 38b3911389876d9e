"""POST /v1/events in this checkout beside other trees. Usage: release.py TREE [TREE ...]

A tree is a folder of this project's source, such as an earlier release's.
"""

import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.load import describe, fill, medians, post_vitals
from benchmarks.serving import CONNECTIONS, PATIENTS, RUNS, SECONDS, settle
from tests.support.processes import Service

PACKAGES = ("core", "service", "cli")


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main(folder: Path, trees: list[Path]) -> None:
    with ExitStack() as stack:
        services = []
        for number, tree in enumerate(trees):
            path = os.pathsep.join(str(tree.absolute() / package) for package in PACKAGES)
            service = Service(folder / str(number), environment={"PYTHONPATH": path})
            services.append(stack.enter_context(service))
            fill(service, "p", PATIENTS, hours=72, minutes_apart=60)
            settle(service)
        runs = {service: [] for service in services}
        for _ in range(RUNS):
            for service in services:
                before = cpu_seconds(service.process.pid)
                run = post_vitals(service, "p", PATIENTS, CONNECTIONS, SECONDS)
                run["worker_us"] = (
                    (cpu_seconds(service.process.pid) - before) / run["requests"] * 1e6
                )
                runs[service].append(run)
                settle(service)
    for tree, service in zip(trees, services, strict=True):
        median = medians(runs[service])
        pairs = zip(runs[services[0]], runs[service], strict=True)
        ratios = [ours["rate"] / theirs["rate"] for ours, theirs in pairs]
        print(
            f"{tree}: {describe(median)}, worker {median['worker_us']:.0f} µs a request. This "
            f"checkout is {statistics.median(ratios):.2f} times that "
            f"({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), [Path(), *map(Path, sys.argv[1:])])
