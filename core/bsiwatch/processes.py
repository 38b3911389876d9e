"""Child processes that do not outlive their parent, even when it is killed outright."""

import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
from multiprocessing.reduction import DupFd
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class SpawnPayload(Generic[Value]):
    """A large value that is passed to spawned processes through an anonymous temporary file.

    Python writes a child's arguments to a pipe, and blocks forever if they fill it and the child
    has died.
    """

    def __init__(self, value: Value) -> None:
        self.value = value

    def __getstate__(self) -> Any:
        if not hasattr(self, "_file"):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            pickle.dump(self.value, self._file)
            self._file.flush()
        return DupFd(self._file.fileno())

    def __setstate__(self, descriptor: Any) -> None:
        # The children share one file offset, so each reads with pread, which does not use it.
        with os.fdopen(descriptor.detach(), "rb") as file:
            self.value = pickle.loads(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0))


def die_with_parent() -> None:
    """Start a thread that exits this process as soon as its parent is gone."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def init_child_process() -> None:
    """Initialise a pool worker. It ignores Ctrl-C, because its parent stops it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()
