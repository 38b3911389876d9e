"""Running the service: its data folder, its Redis, its port, its workers and its archiver."""

import asyncio
import ipaddress
import multiprocessing
import os
import signal
import socket
import ssl
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from bsiwatch.clinical.site_map import SiteMap, read_site_map
from bsiwatch.processes import SpawnPayload, die_with_parent
from bsiwatch.scoring.bundle import open_bundle
from bsiwatch_service.app import create_app
from bsiwatch_service.archive.process import archiver_process
from bsiwatch_service.auth import oidc_settings
from bsiwatch_service.auth.api_keys import ADMIN_KEY_FILE, stored_admin_key
from bsiwatch_service.auth.ehr_tokens import read_trusted_keys
from bsiwatch_service.errors import StartError, Unavailable, log
from bsiwatch_service.http.protocol import HttpProtocol
from bsiwatch_service.ingest import mllp
from bsiwatch_service.logs import set_up_logging
from bsiwatch_service.metrics import SHARED_FOLDER_VARIABLE
from bsiwatch_service.models.cache import Files, files_of
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.outbound.webhook import Webhook
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.embedded import embedded_redis
from bsiwatch_service.worker import WorkerConfig

MIN_EXPOSED_KEY_LENGTH = 16


def serve(settings: Settings, on_bound: Callable[[], None] = lambda: None) -> None:
    """Run until SIGINT or SIGTERM. `on_bound` is called once the port and Redis are held."""
    set_up_logging(settings)
    site = read_site_map(settings.site_map)
    bundles = [files_of(open_bundle(name)) for name in (settings.model, *settings.challenger)]
    check_settings(settings)
    # SIGTERM must unwind the stack, so that Redis is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings))
        admin_key = _admin_key(settings, listener)
        redis_url = _redis(settings, stack)
        redis_url = asyncio.run(_apply_flags(settings, site, bundles, redis_url))
        _check_archive(settings)
        payload = SpawnPayload(WorkerConfig(settings, site, bundles, redis_url, admin_key))
        config = uvicorn.Config(
            partial(_worker_app, payload),
            factory=True,
            workers=settings.workers,
            lifespan="on",
            http=HttpProtocol,
            ws="none",
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            access_log=False,  # Paths carry patients' identifiers.
            log_config=None,
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
            timeout_worker_healthcheck=30,
        )
        listener.listen(config.backlog)
        stack.enter_context(archiver_process(settings, partial(_archiver_main, payload)))
        on_bound()
        if settings.workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            shared = stack.enter_context(tempfile.TemporaryDirectory(prefix="bsiwatch-"))
            os.environ[SHARED_FOLDER_VARIABLE] = shared
            Multiprocess(config, [listener]).run()


def _worker_app(payload: SpawnPayload[WorkerConfig]) -> ASGIApp:
    if multiprocessing.parent_process() is not None:
        set_up_logging(payload.value.settings)
        die_with_parent()  # An orphan would hold the port against the next start.
    return create_app(payload.value)


def _archiver_main(payload: SpawnPayload[WorkerConfig]) -> None:
    from bsiwatch_service.archiver import run_archiver  # Only its process loads Arrow and SciPy.

    run_archiver(payload.value.settings, payload.value.site, payload.value.redis_url)


def check_settings(settings: Settings) -> None:
    """Refuse, before any worker starts, settings that could never work."""
    _check_tls(settings)
    mllp.check_settings(settings)
    if settings.webhook_url:
        Webhook(settings)
    read_trusted_keys(settings)
    oidc_settings.check(settings)


def _check_tls(settings: Settings) -> None:
    if settings.tls_cert is None and settings.tls_key is None:
        return
    if settings.tls_cert is None or settings.tls_key is None:
        raise StartError("TLS needs both --tls-cert and --tls-key")
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror
        raise StartError(
            f"{settings.tls_cert} and {settings.tls_key} are not a PEM certificate and its "
            f"unencrypted key ({cause})"
        ) from None


def _check_archive(settings: Settings) -> None:
    """Refuse to start on an archive that cannot be written.

    A later failure only makes the journal wait, and raises an alarm.
    """
    try:
        settings.archive.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.archive).close()
    except OSError as error:
        if not (settings.archive / "archive.json").exists():
            raise StartError(
                f"cannot write the archive {settings.archive}: {error.strerror}"
            ) from None


def _listen(settings: Settings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise StartError(f"cannot listen on {settings.address}: {error.strerror}") from None
    return listener


def _admin_key(settings: Settings, listener: socket.socket) -> str:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if settings.admin_key is None:
        log.info("The admin key is in %s", settings.data_dir / ADMIN_KEY_FILE)
        key = stored_admin_key(settings.data_dir)
    elif not (key := settings.admin_key.get_secret_value().strip()):
        raise StartError("BSIWATCH_ADMIN_KEY is blank")
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        if len(key) < MIN_EXPOSED_KEY_LENGTH:
            raise StartError(f"beyond loopback, the key needs {MIN_EXPOSED_KEY_LENGTH} characters")
        if settings.tls_cert is None:
            log.warning(
                "This port speaks plain HTTP: give --tls-cert, or put a TLS proxy before it"
            )
    return key


def _redis(settings: Settings, stack: ExitStack) -> str:
    if settings.redis_url is None:
        return stack.enter_context(embedded_redis(settings.data_dir / "redis"))
    return settings.redis_url.get_secret_value()


async def _apply_flags(
    settings: Settings, site: SiteMap, bundles: Sequence[Files], redis_url: str
) -> str:
    """Apply the model and mode flags, and return the URLs of every known Redis node.

    Doing it here makes a refusal one line. If Redis is down, the workers apply them once it is
    back.
    """
    client = RedisClient(redis_url, settings.trial)
    models = ModelService(client, settings, site.catalogue(), site.organisms, bundles)
    try:
        if await client.check():
            registry = await models.start()
            if registry.mode == "live":
                for warning in (await models.verdict(registry.champion, registry)).warnings:
                    log.warning("%s stays live, but %s", registry.champion, warning)
    except Unavailable:
        pass
    finally:
        await client.close()
    registry = models.registry
    log.info(
        "Serving %s in %s mode on %s (outcome: %s)",
        *(registry.champion, registry.mode, settings.address),
        models.cache[registry.champion].bundle.manifest.outcome,
    )
    return client.topology.urls()
