"""Running small seeded tasks in parallel and logging each result, so that a run can resume."""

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

# Raise it whenever a task's result would change, so that old and new tasks are never mixed.
FORMAT_VERSION = 1
LEDGER = "finished.jsonl"
TaskResult = dict[str, Any]
Task = Callable[[], Mapping[str, TaskResult]]


def seeded_generator(*name: object) -> np.random.Generator:
    """Return a generator that depends on a task's name alone, and not on what ran before it."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(repr(name).encode()).digest()))


class Ledger:
    """An append-only file of finished tasks' results, which `results` holds by name."""

    def __init__(self, file: BinaryIO, results: dict[str, TaskResult]) -> None:
        self._file = file
        self.results = results

    def run(self, tasks: Iterable[Task], jobs: int | None, advance: Advance) -> None:
        """Run the tasks and record their results. With no `jobs`, each core runs one process."""
        parallel = joblib.Parallel(
            jobs or -1,
            return_as="generator_unordered",
            batch_size=1,
            pre_dispatch="n_jobs + 1",
            max_nbytes=None,  # This keeps patients' arrays out of joblib's temporary files.
            initializer=_exit_with_parent,
            initargs=(os.getpid(),),
        )
        try:
            for results in parallel(joblib.delayed(_on_one_thread)(task) for task in tasks):
                _append(self._file, results)
                self.results |= results
                advance(len(results))
        except BrokenExecutor:
            raise TrainingError(
                "a worker was killed, perhaps for lack of memory: run again with fewer --jobs"
            ) from None


@contextmanager
def open_ledger(out: Path, conditions: Mapping[str, object]) -> Iterator[Ledger]:
    """Open and lock the ledger in `out`, creating it if there is none.

    `conditions` are whatever a result depends on besides its name. A ledger that was written under
    other conditions is refused.
    """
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
        content = file.read()
        content = content[: content.rfind(b"\n") + 1]
        try:
            records = [json.loads(line) for line in content.splitlines()]
            stored_header = records[0] if records else header
            changed = [name for name, value in header.items() if stored_header.get(name) != value]
            results = {name: result for record in records[1:] for name, result in record.items()}
        except (ValueError, AttributeError):
            raise TrainingError(f"{path} is damaged: choose another --out") from None
        if changed:
            raise TrainingError(
                f"{out} holds a comparison that differs in its {changed[0].replace('_', ' ')}: "
                "choose another --out"
            )
        file.truncate(len(content))
        if not content:
            _append(file, header)
        yield Ledger(file, results)


def _append(file: BinaryIO, record: Mapping[str, object]) -> None:
    file.write(json.dumps(record, allow_nan=False).encode() + b"\n")
    file.flush()


def _exit_with_parent(parent: int) -> None:
    """Exit this worker when its parent ends. It polls, since joblib gives it no pipe to watch."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _on_one_thread(task: Task) -> Mapping[str, TaskResult]:
    """Run a task on one thread, so that its results are the same for any number of jobs."""
    with threadpool_limits(1):
        return task()
