"""`bsiwatch score` beside bare ONNX Runtime. Usage: offline.py PHYSIONET_FOLDER"""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bsiwatch
from bsiwatch.scoring.runtime import onnxruntime
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_export.probes import probe_windows
from tests.support.processes import run

CORES = os.cpu_count() or 1


def bare_rate(scorer: Scorer, batch: int, callers: int, threads: int, total: int) -> float:
    """Windows a second, from ready tensors."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(scorer.bundle.graph, options)
    windows = probe_windows(scorer.builder, scorer.catalogue)
    feed = {name: array[:batch] for name, array in windows._asdict().items()}
    calls = total // batch // callers

    def call(_: int) -> None:
        for _ in range(calls):
            session.run(None, feed)

    with ThreadPoolExecutor(callers) as pool:
        session.run(None, feed)
        started = time.perf_counter()
        list(pool.map(call, range(callers)))
        return calls * batch * callers / (time.perf_counter() - started)


def command_rate(source: Path, out: Path) -> tuple[int, float]:
    started = time.perf_counter()
    rows = json.loads(run("score", source, "--out", out, "--json").stdout)["rows"]
    return rows, rows / (time.perf_counter() - started)


def main(source: Path, folder: Path) -> None:
    scorer = bsiwatch.load()
    trials = {
        (batch, *cores): bare_rate(scorer, batch, *cores, total=60_000)
        for batch in (32, 64, 128, 512)
        for cores in ((1, CORES), (CORES, 1))
    }
    best = max(trials, key=trials.__getitem__)
    bare = []
    ours = []
    for _ in range(3):
        bare.append(bare_rate(scorer, *best, total=400_000))
        rows, rate = command_rate(source, folder / "scores.csv")
        ours.append(rate)
    print(
        f"Bare ONNX Runtime, (batch, callers, threads) = {best}: {statistics.median(bare):,.0f}/s"
    )
    print(f"bsiwatch score, {rows:,} hours: {statistics.median(ours):,.0f}/s")
    print(f"Ratio: {statistics.median(ours) / statistics.median(bare):.2f}")
    rows, rate = command_rate(next(source.rglob("*.psv")), folder / "scores.csv")
    print(f"bsiwatch score, one stay: {rows / rate:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
