"""The MLLP listener. A connection's messages are taken one at a time, in order."""

import asyncio
import ipaddress
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from bsiwatch.formats.hl7v2.message import MAX_BYTES, split_messages
from bsiwatch_service.errors import StartError, log, log_failure
from bsiwatch_service.ingest.messages import MessageService, NotStored
from bsiwatch_service.ingest.mllp_frames import FrameParser, NotMllp, framed
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.settings import Settings

# In the request metrics, MLLP has this route, and the statuses that HTTP would give.
ROUTE = "mllp"
_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 10  # Warnings are this far apart, so that a flood does not flood the log.


class MllpLimits(NamedTuple):
    """One worker's limits on MLLP connections.

    `frame_seconds` also limits a TLS handshake, and how long a sender takes to read an answer.
    `store_seconds` is how long a sender waits for its message to be stored.
    """

    connections: int = 256
    idle_seconds: float = 600
    frame_seconds: float = 30
    bytes_held: int = 16 * MAX_BYTES
    store_seconds: float = 30


def check_settings(settings: Settings) -> None:
    """Raise `StartError` unless the listener, if one is asked for, is safe and can start."""
    if settings.mllp_port is None:
        return
    if any(network.prefixlen == 0 for network in settings.mllp_allow):
        raise StartError("--mllp-allow must name your senders, not every address")
    _tls(settings)
    where = f"{settings.mllp_host}:{settings.mllp_port}"
    try:
        addresses = socket.getaddrinfo(
            settings.mllp_host, settings.mllp_port, type=socket.SOCK_STREAM
        )
        local = all(ipaddress.ip_address(info[4][0]).is_loopback for info in addresses)
        if not (local or settings.mllp_allow or settings.mllp_client_ca):
            raise StartError(
                "MLLP has no keys, so beyond loopback it needs --mllp-client-ca or --mllp-allow"
            )
        # Workers share the port, and would share it as silently with another service.
        for family, _, _, _, address in addresses:
            socket.create_server(address, family=family).close()
    except OSError as error:
        raise StartError(f"cannot listen for MLLP on {where}: {error.strerror}") from None


@asynccontextmanager
async def serve_mllp(
    settings: Settings, feeds: MessageService, metrics: Metrics, limits: MllpLimits | None = None
) -> AsyncIterator[None]:
    if settings.mllp_port is None:
        yield
        return
    listener = _Listener(settings, feeds, metrics, limits or MllpLimits())
    tls = _tls(settings)
    server = await asyncio.start_server(
        listener.accept,
        settings.mllp_host,
        settings.mllp_port,
        reuse_port=settings.workers > 1,
        ssl=tls,
        ssl_handshake_timeout=listener.limits.frame_seconds if tls else None,
    )
    try:
        yield
    finally:
        server.close()
        # A message that is cut off gets no acknowledgement, so it is sent again.
        for task in listener.connections:
            task.cancel()
        await asyncio.gather(*listener.connections, return_exceptions=True)


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.mllp_client_ca:
            raise StartError("--mllp-client-ca needs --tls-cert and --tls-key")
        return None
    # The default context is not used, since it would trust every public authority's certificates.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.mllp_client_ca:
            context.load_verify_locations(settings.mllp_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        reason = error.strerror or error
        raise StartError(f"cannot load the certificates for MLLP: {reason}") from None
    return context


class _Listener:
    def __init__(
        self, settings: Settings, feeds: MessageService, metrics: Metrics, limits: MllpLimits
    ) -> None:
        self._allowed = settings.mllp_allow
        self._feeds = feeds
        self._metrics = metrics
        self.limits = limits
        self.connections: set[asyncio.Task[None]] = set()
        self._held = 0
        self._warned = -float(_QUIET_SECONDS)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = (writer.get_extra_info("peername") or ["0.0.0.0"])[0]
        if self._allowed and not any(
            ipaddress.ip_address(peer) in network for network in self._allowed
        ):
            self._refuse(writer, peer, 403, "its address is not in --mllp-allow")
        elif len(self.connections) >= self.limits.connections:
            self._refuse(writer, peer, 429, f"there are {self.limits.connections} already")
        else:
            task = asyncio.create_task(self._serve(reader, writer, peer))
            self.connections.add(task)
            task.add_done_callback(self.connections.discard)

    async def _serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: str
    ) -> None:
        frames = FrameParser()
        counted = 0
        clock = asyncio.get_running_loop().time
        deadline = 0.0
        try:
            while True:
                if not frames.unfinished:
                    deadline = deadline or clock() + self.limits.idle_seconds
                async with asyncio.timeout_at(deadline):
                    if not (data := await reader.read(2**16)):
                        return
                was_unfinished = frames.unfinished
                complete = frames.feed(data)
                holding = frames.held + sum(map(len, complete))
                self._held = self._held + holding - counted
                counted = holding
                if self._held > self.limits.bytes_held and holding > 2**16:
                    return self._refuse(writer, peer, 429, "too many large messages are under way")
                for frame in complete:
                    await self._answer(frame, reader, writer, peer)
                if complete:
                    self._held = self._held - counted + frames.held
                    counted = frames.held
                    deadline = 0.0
                if frames.unfinished and (complete or not was_unfinished):
                    deadline = clock() + self.limits.frame_seconds
        except NotStored:
            self._drop(writer, peer, "its message could not be stored, and must be sent again")
        except NotMllp:
            self._refuse(writer, peer, 400, "it sent bytes outside an MLLP frame")
        except TimeoutError:
            if frames.unfinished or writer.transport.get_write_buffer_size():
                self._refuse(writer, peer, 408, "it stalled in the middle of a message")
        except OSError:
            pass  # The sender has gone.
        except Exception as error:
            self._metrics.observe_request(ROUTE, 500, 0)
            log_failure("An MLLP connection", error)
        finally:
            self._held -= counted
            writer.close()

    async def _answer(
        self, frame: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: str
    ) -> None:
        for message in split_messages(frame) if len(frame) <= MAX_BYTES else [frame]:
            acknowledgements = await self._store(message, reader, writer, peer)
            if acknowledgements and not writer.is_closing():
                writer.write(b"".join(map(framed, acknowledgements)))
            if writer.transport.get_write_buffer_size():
                async with asyncio.timeout(self.limits.frame_seconds):
                    await writer.drain()

    async def _store(
        self, message: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: str
    ) -> list[bytes]:
        """Try until a message is stored, and return its acknowledgements. Raises `NotStored`.

        A sender that expects no answer would never send it again, so it waits with no limit.
        """
        started = time.perf_counter()
        deadline = started + self.limits.store_seconds
        while True:
            try:
                acknowledgements = await self._feeds.ingest_hl7(message, f"mllp:{peer}")
            except NotStored as error:
                self._metrics.observe_request(ROUTE, 503, time.perf_counter() - started)
                await asyncio.sleep(_RETRY_SECONDS)
                started = time.perf_counter()
                # A sender that has hung up resends on a new connection. Stored later, this copy
                # could land after the messages that follow it there.
                gone = reader.at_eof() or writer.is_closing()
                if error.awaited and (gone or started >= deadline):
                    raise
            else:
                self._metrics.observe_request(ROUTE, 200, time.perf_counter() - started)
                return acknowledgements

    def _refuse(self, writer: asyncio.StreamWriter, peer: str, status: int, reason: str) -> None:
        self._metrics.observe_request(ROUTE, status, 0)
        self._drop(writer, peer, reason)

    def _drop(self, writer: asyncio.StreamWriter, peer: str, reason: str) -> None:
        writer.transport.abort()
        if (now := asyncio.get_running_loop().time()) > self._warned + _QUIET_SECONDS:
            self._warned = now
            log.warning("Closed an MLLP connection from %s: %s", peer, reason)
