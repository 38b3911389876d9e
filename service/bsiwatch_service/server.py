"""Running the service: its data folder, its Redis, its port and its workers."""

import asyncio
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.site_map import read_site_map
from bsiwatch.processes import die_with_parent
from bsiwatch.scoring.bundle import Bundle, open_bundle
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.access.keys import ADMIN_KEY_FILE, stored_admin_key
from bsiwatch_service.api.protocol import Protocol
from bsiwatch_service.app import create_app
from bsiwatch_service.errors import StartError, log
from bsiwatch_service.metrics import SHARED_FOLDER_VARIABLE
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.link import Link
from bsiwatch_service.store.private_redis import private_redis

SHORTEST_EXPOSED_KEY = 16


def serve(settings: Settings, on_bound: Callable[[], None] = lambda: None) -> None:
    """Run until SIGINT or SIGTERM. `on_bound` is called once the port and Redis are held."""
    _set_up_logging()
    bundle = open_bundle(settings.model)
    catalogue = read_site_map(settings.site_map).catalogue()
    Scorer(bundle, catalogue)  # fails here, in one line, and not in each worker
    if settings.mode == "live":
        raise StartError(
            "live mode needs an approved BSI bundle from this site, and alerts, which this "
            "release does not have: use --mode shadow"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Redis is stopped too
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings))
        admin_key = _admin_key(settings, listener)
        redis_url = _redis(settings, stack)
        log.info(
            "Serving %s in %s mode on %s (outcome: %s)",
            *(bundle.model, settings.mode, address(settings), bundle.manifest.outcome),
        )
        config = uvicorn.Config(
            partial(_worker_app, settings, bundle, catalogue, redis_url, admin_key),
            factory=True,
            workers=settings.workers,
            lifespan="on",
            http=Protocol,
            ws="none",
            access_log=False,  # paths carry patients' identifiers
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
            timeout_worker_healthcheck=30,
        )
        listener.listen(config.backlog)
        on_bound()
        if settings.workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            shared = stack.enter_context(tempfile.TemporaryDirectory(prefix="bsiwatch-"))
            os.environ[SHARED_FOLDER_VARIABLE] = shared
            Multiprocess(config, [listener]).run()


def address(settings: Settings) -> str:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    return f"http://{host}:{settings.port}"


def _worker_app(
    settings: Settings, bundle: Bundle, catalogue: Catalogue, redis_url: str, admin_key: str
) -> ASGIApp:
    if multiprocessing.parent_process() is not None:
        _set_up_logging()
        die_with_parent()  # an orphan would hold the port against the next start
    return create_app(settings, Scorer(bundle, catalogue), redis_url, admin_key)


def _listen(settings: Settings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise StartError(f"cannot listen on {address(settings)}: {error.strerror}") from None
    return listener


def _admin_key(settings: Settings, listener: socket.socket) -> str:
    if settings.admin_key is None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        log.info("The admin key is in %s", settings.data_dir / ADMIN_KEY_FILE)
        key = stored_admin_key(settings.data_dir)
    elif not (key := settings.admin_key.get_secret_value().strip()):
        raise StartError("BSIWATCH_ADMIN_KEY is blank")
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        if len(key) < SHORTEST_EXPOSED_KEY:
            raise StartError(f"beyond loopback, the key needs {SHORTEST_EXPOSED_KEY} characters")
        log.warning("This port speaks plain HTTP: put a TLS proxy in front of it")
    return key


def _redis(settings: Settings, stack: ExitStack) -> str:
    if settings.redis_url is None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = stack.enter_context(private_redis(settings.data_dir / "redis"))
    else:
        url = settings.redis_url.get_secret_value()

    async def check() -> None:
        link = Link(url)
        try:
            await link.check()
        finally:
            await link.close()

    asyncio.run(check())
    return url


def _set_up_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
