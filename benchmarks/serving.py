"""POST /v1/events beside MLServer running the same graph. Usage: serving.py MLSERVER_PROGRAM"""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import orjson

import bsiwatch
from benchmarks.load import describe, fill, medians, megabytes, post_vitals, stay_events, wrk
from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.events import parse_event
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.timeline import Span, Timeline
from tests.support.bundles import site_bundle
from tests.support.draining import archiver_pid, drained
from tests.support.processes import Service, eventually, free_port, stop_group

PATIENTS = 1000
CONNECTIONS = 32
SECONDS = 8
RUNS = 5
# (inference processes, largest batch, longest wait for a batch in seconds)
PEER_SETTINGS = [
    (0, 0, 0),
    (0, 8, 0.002),
    (0, 16, 0.005),
    (0, 32, 0.01),
    (1, 0, 0),
    (1, 16, 0.005),
    (2, 0, 0),
]


@contextmanager
def mlserver(folder: Path, graph: Path, workers: int, batch: int, wait: float) -> Iterator[str]:
    port = free_port()
    server = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "debug": False}
    server |= {"metrics_endpoint": None, "gzip_enabled": False, "parallel_workers": workers}
    model = {"name": "m", "implementation": "runtime.Graph", "parameters": {"uri": str(graph)}}
    model |= {"max_batch_size": batch, "max_batch_time": wait}
    (folder / "settings.json").write_text(json.dumps(server))
    (folder / "model-settings.json").write_text(json.dumps(model))
    shutil.copy(Path(__file__).with_name("mlserver_peer") / "runtime.py", folder)
    process = subprocess.Popen(
        [Path(sys.argv[1]).absolute(), "start", "."],
        cwd=folder,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        url = f"http://127.0.0.1:{port}/v2/models/m"
        eventually(lambda: httpx.get(f"{url}/ready", trust_env=False).is_success)
        yield f"{url}/infer"
    finally:
        stop_group(process)


def ready_tensor(scorer: Scorer, file: Path) -> None:
    """The window of one of our patients, with each float32 in its shortest exact form."""
    (chart,) = build_charts(parse_event(e, scorer.catalogue) for e in stay_events("p", 72, 60))
    hour = int(chart.changes["hour"].max())
    timeline = Timeline(scorer.builder, [Span(chart, chart.stays[0], range(hour, hour + 1))])
    inputs = [
        {"name": name, "shape": array.shape, "datatype": "FP32", "data": array.ravel()}
        for name, array in timeline.windows(np.arange(1))._asdict().items()
    ]
    file.write_bytes(orjson.dumps({"inputs": inputs}, option=orjson.OPT_SERIALIZE_NUMPY))


def fsync_ms(folder: Path) -> float:
    times = []
    with (folder / "probe").open("ab", buffering=0) as file:
        for _ in range(300):
            file.write(bytes(2000))
            started = time.perf_counter()
            os.fsync(file)
            times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def settle(service: Service) -> float:
    """Leave no work that would slow the peer's next run. Returns the seconds spent archiving."""
    started = time.perf_counter()
    drained(service)
    seconds = time.perf_counter() - started
    with service.redis() as redis:
        eventually(lambda: not redis.info()["aof_rewrite_in_progress"])
    return seconds


def main(folder: Path) -> None:
    scorer = bsiwatch.load()
    tensor = folder / "tensor.json"
    graph = scorer.bundle.folder / "model.onnx"
    ready_tensor(scorer, tensor)
    rates = {}
    for settings in PEER_SETTINGS:
        with mlserver(folder, graph, *settings) as url:
            wrk(url, CONNECTIONS, 1, tensor)
            run = wrk(url, CONNECTIONS, 3, tensor)
        rates[settings] = run["rate"]
        print(f"MLServer with (processes, batch, wait) = {settings}: {describe(run)}")
    best = max(rates, key=rates.__getitem__)

    rival = site_bundle(folder / "rival").folder
    with mlserver(folder, graph, *best) as url, Service(folder, "--challenger", rival) as service:
        fill(service, "p", PATIENTS, hours=72, minutes_apart=60)
        service.http.get("/v1/monitoring/drift").raise_for_status()
        ours = []
        bare = []
        theirs = []
        for _ in range(RUNS):
            settle(service)
            theirs.append(wrk(url, CONNECTIONS, SECONDS, tensor))
            ours.append(post_vitals(service, "p", PATIENTS, CONNECTIONS, SECONDS))
            ours[-1]["archived_rate"] = ours[-1]["requests"] / (SECONDS + settle(service))
            os.kill(archiver_pid(service), signal.SIGSTOP)
            bare.append(post_vitals(service, "p", PATIENTS, CONNECTIONS, SECONDS // 2))
            os.kill(archiver_pid(service), signal.SIGCONT)
            print(
                f"  bsiwatch {describe(ours[-1])} | archiver stopped {bare[-1]['rate']:,.0f} "
                f"| MLServer {describe(theirs[-1])}"
            )
        own = medians(ours)
        peer = medians(theirs)
        print(f"bsiwatch, median: {describe(own)}")
        print(f"MLServer {best}, median: {describe(peer)}")
        print(f"Ratio: {own['rate'] / peer['rate']:.2f}")
        print(f"Ratio, until all is archived: {own['archived_rate'] / peer['rate']:.2f}")
        print(f"Cost of the archiver: {1 - own['rate'] / medians(bare)['rate']:.1%}")
        settle(service)
        print(f"bsiwatch, one connection: {describe(post_vitals(service, 'p', PATIENTS, 1, 3))}")
        print(f"Worker's peak memory: {megabytes(service.process.pid, 'VmHWM'):.0f} MB")
    with mlserver(folder, graph, 0, 0, 0) as url:
        print(f"MLServer, one connection, no batching: {describe(wrk(url, 1, 3, tensor))}")
    print(f"fsync, median: {fsync_ms(folder):.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
