"""Child processes that do not outlive their parent, even when it is killed outright."""

import multiprocessing
import os
import signal
import threading


def die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def start_helper() -> None:
    """For a pool's process, which its parent stops on Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()
