"""Long work in small seeded pieces, each written down as it ends, so that a run can resume."""

import fcntl
import hashlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from bsiwatch.scoring.writing import require_free
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.progress import Advance

# Raise it whenever a piece's result would change, so that old and new pieces are never mixed.
FORMAT_VERSION = 1
LEDGER = "finished.jsonl"
TaskResult = dict[str, Any]
Task = Callable[[], Mapping[str, TaskResult]]


def seeded_generator(*name: object) -> np.random.Generator:
    """Random numbers that depend on a piece's name alone, and not on what ran before it."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(repr(name).encode()).digest()))


class Ledger:
    def __init__(self, file: BinaryIO, results: dict[str, TaskResult]) -> None:
        self._file = file
        self.results = results

    def run(self, pieces: Iterable[Task], jobs: int | None, advance: Advance) -> None:
        """Each piece gives its results by name. With no `jobs`, there is one for each core."""
        parallel = joblib.Parallel(
            jobs or -1,
            return_as="generator_unordered",
            batch_size=1,
            pre_dispatch="n_jobs + 1",
            max_nbytes=None,  # or joblib would put patients' arrays in temporary files
            initializer=_follow,
            initargs=(os.getpid(),),
        )
        try:
            for found in parallel(joblib.delayed(_on_one_thread)(piece) for piece in pieces):
                _append(self._file, found)
                self.results |= found
                advance(len(found))
        except BrokenExecutor:
            raise TrainingError(
                "a worker was killed, perhaps for lack of memory: run again with fewer --jobs"
            ) from None


@contextmanager
def open_ledger(out: Path, conditions: Mapping[str, object]) -> Iterator[Ledger]:
    """`conditions` are whatever a result depends on besides its name. They must not change."""
    path = out / LEDGER
    header = {"format_version": FORMAT_VERSION, **conditions}
    if not path.exists():
        require_free(out)
        out.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrainingError(f"another comparison is running in {out}") from None
        file.seek(0)
        # A run that was killed may have left half a line.
        whole = b"".join(file.read().rpartition(b"\n")[:2])
        try:
            first, *lines = [json.loads(line) for line in whole.splitlines()] or [header]
            changed = [name for name, value in header.items() if first.get(name) != value]
            results = {name: result for line in lines for name, result in line.items()}
        except (ValueError, AttributeError):
            raise TrainingError(f"{path} is damaged: choose another --out") from None
        if changed:
            raise TrainingError(
                f"{out} holds a comparison that differs in its {changed[0].replace('_', ' ')}: "
                "choose another --out"
            )
        file.truncate(len(whole))
        if not whole:
            _append(file, header)
        yield Ledger(file, results)


def _append(file: BinaryIO, line: Mapping[str, object]) -> None:
    file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
    file.flush()


def _follow(parent: int) -> None:
    """End when the parent does, however that is. joblib's workers have no pipe to it to watch."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _on_one_thread(piece: Task) -> Mapping[str, TaskResult]:
    """So that the results are the same for any number of jobs."""
    with threadpool_limits(1):
        return piece()
