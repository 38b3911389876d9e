"""Keeping the archiver running beside the workers."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bsiwatch.errors import BsiwatchError
from bsiwatch.processes import init_child_process
from bsiwatch_service.errors import log, log_failure
from bsiwatch_service.logs import set_up_logging
from bsiwatch_service.settings import Settings


@contextmanager
def archiver_process(settings: Settings, main: Callable[[], None]) -> Iterator[None]:
    """Keep `main` running in a child process. It is killed at the end, which is always safe."""
    stopping = threading.Event()

    def keep_alive() -> None:
        pause = 0.0
        while not stopping.wait(pause):
            process = multiprocessing.get_context("spawn").Process(
                target=_run, args=(settings, main), name="archiver"
            )
            process.start()
            log.info("The archiver has started", extra={"details": {"archiver": process.pid}})
            while process.is_alive() and not stopping.wait(0.1):
                pass
            process.kill()
            process.join()
            pause = 10 if process.exitcode == 1 else 0.2

    keeper = threading.Thread(target=keep_alive, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()


def _run(settings: Settings, main: Callable[[], None]) -> None:
    init_child_process()
    set_up_logging(settings)
    try:
        main()
    except (OSError, BsiwatchError) as error:
        log.error("The archive cannot be used: %s", error)
    except Exception as error:
        log_failure("The archiver", error)
    sys.exit(1)
