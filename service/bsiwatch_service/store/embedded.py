"""The service's own Redis: a child process with a private folder and no network port."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from bsiwatch_service.errors import StartError, log

_SOCKET = "redis.sock"
_MAX_SOCKET_PATH = 100  # The limit is 108 bytes on Linux and 104 on macOS.
_OPTIONS = {
    "port": "0",
    "unixsocket": _SOCKET,
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "auto-aof-rewrite-min-size": "2gb",  # A rewrite takes a core for a while, and frees little.
    "rdbcompression": "no",  # This keeps a rewrite brief.
    "save": "",
    "repl-diskless-sync-delay": "0",  # Otherwise each backup would wait five seconds.
    # Past this it refuses events, which senders keep. Without a limit the kernel would kill it.
    "maxmemory": str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 6 // 10),
    "maxmemory-policy": "noeviction",
    "logfile": "redis.log",
    "loglevel": "warning",
    "crash-log-enabled": "no",  # A crash log would print the command that was running.
    "slowlog-log-slower-than": "-1",
}


@contextmanager
def embedded_redis(folder: Path) -> Iterator[str]:
    """Run Redis on `folder`, starting it again whenever it dies, and give its URL."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise StartError(
            "neither redis-server nor valkey-server is on PATH: install one "
            "(apt install redis-server, brew install redis), or give --redis-url"
        )
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    with ExitStack() as stack:
        if not _locked(stack.enter_context((folder / "service.lock").open("a"))):
            raise StartError(f"another bsiwatch service is using {folder.parent}")
        socket = _reachable(folder.resolve(), stack) / _SOCKET
        client = Redis(unix_socket_path=str(socket), socket_timeout=2, retry=Retry(NoBackoff(), 0))
        stack.callback(client.close)

        # Redis inherits this lock, so it stays held if the service is killed and Redis is not.
        # Two servers on one folder would lose acknowledged writes.
        lock = stack.enter_context((folder / "redis.lock").open("a"))
        if not _within(60, lambda: _locked(lock) or _stop_orphan(client)):
            raise StartError(f"a Redis from an earlier run is using {folder} and will not stop")
        child = stack.enter_context(_Child(program, folder, lock))
        if not _within(3600, lambda: child.exited() or _answers(client)) or child.exited():
            raise StartError(f"Redis did not start: see {folder / 'redis.log'}")
        child.keep_alive()
        yield _url(socket)


@contextmanager
def reach_embedded_redis(folder: Path) -> Iterator[str]:
    """Yield the URL of a running service's Redis or, if there is none, of a temporary one."""
    with ExitStack() as stack:
        if (lock := folder / "service.lock").exists():
            with lock.open("a") as file:
                if not _locked(file):
                    yield _url(_reachable(folder.resolve(), stack) / _SOCKET)
                    return
        yield stack.enter_context(embedded_redis(folder))


def _url(socket: Path) -> str:
    return f"unix://{quote(str(socket))}"


class _Child:
    def __init__(self, program: str, folder: Path, lock: IO[str]) -> None:
        options = [part for name, value in _OPTIONS.items() for part in (f"--{name}", value)]
        self._start: Callable[[], subprocess.Popen[bytes]] = lambda: subprocess.Popen(
            [program, *options],
            cwd=folder,
            pass_fds=[lock.fileno()],
            stdin=subprocess.DEVNULL,
            umask=0o077,
        )
        self._process = self._start()
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "_Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        if self._watcher.is_alive():
            self._watcher.join()
        self._process.terminate()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            # This is safe, since all that was acknowledged is already on disk.
            self._process.kill()
            self._process.wait()

    def exited(self) -> bool:
        return self._process.poll() is not None

    def keep_alive(self) -> None:
        self._watcher.start()

    def _watch(self) -> None:
        while not self._stopping.wait(0.1):
            # Ctrl-C reaches Redis too: the pause lets the service's own stop arrive first.
            if self.exited() and not self._stopping.wait(0.5):
                log.warning("Redis exited with status %s; starting it", self._process.returncode)
                self._process = self._start()


def _reachable(folder: Path, stack: ExitStack) -> Path:
    """Return the folder or, if a socket's path in it would be too long, a short symlink to it."""
    if len(bytes(folder / _SOCKET)) <= _MAX_SOCKET_PATH:
        return folder
    link = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) / "redis"
    link.symlink_to(folder)
    return link


def _locked(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _stop_orphan(client: Redis) -> bool:
    with suppress(RedisError):
        client.shutdown(nosave=True)
    return False


def _answers(client: Redis) -> bool:
    try:
        return bool(client.ping())
    except RedisError:
        return False


def _within(seconds: float, done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
