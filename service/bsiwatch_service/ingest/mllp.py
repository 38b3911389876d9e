"""The MLLP listener. A connection's messages are taken one at a time, in order."""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from bsiwatch.formats.hl7v2.message import MAX_BYTES, split_messages
from bsiwatch_service.errors import StartError, log, log_failure
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.ingest.mllp_frames import FrameParser, NotMllp, framed
from bsiwatch_service.settings import Settings

_RETRY_SECONDS = 1
_QUIET_SECONDS = 10  # Warnings are this far apart, so that a flood does not flood the log.


class MllpLimits(NamedTuple):
    """One worker's limits on MLLP connections.

    `frame_seconds` also limits a TLS handshake, and how long a sender takes to read an answer.
    """

    connections: int = 256
    idle_seconds: float = 600
    frame_seconds: float = 30
    bytes_held: int = 16 * MAX_BYTES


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
    settings: Settings, feeds: MessageService, limits: MllpLimits | None = None
) -> AsyncIterator[None]:
    if settings.mllp_port is None:
        yield
        return
    listener = _Listener(settings, feeds, limits or MllpLimits())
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
    def __init__(self, settings: Settings, feeds: MessageService, limits: MllpLimits) -> None:
        self._allowed = settings.mllp_allow
        self._feeds = feeds
        self.limits = limits
        self.connections: set[asyncio.Task[None]] = set()
        self._held = 0
        self._warned = -float(_QUIET_SECONDS)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = (writer.get_extra_info("peername") or ["0.0.0.0"])[0]
        if self._allowed and not any(
            ipaddress.ip_address(peer) in network for network in self._allowed
        ):
            self._drop(writer, peer, "its address is not in --mllp-allow")
        elif len(self.connections) >= self.limits.connections:
            self._drop(writer, peer, f"there are {self.limits.connections} already")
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
                    return self._drop(writer, peer, "too many large messages are under way")
                for frame in complete:
                    await self._answer(frame, writer, peer)
                if complete:
                    self._held = self._held - counted + frames.held
                    counted = frames.held
                    deadline = 0.0
                if frames.unfinished and (complete or not was_unfinished):
                    deadline = clock() + self.limits.frame_seconds
        except NotMllp:
            self._drop(writer, peer, "it sent bytes outside an MLLP frame")
        except TimeoutError:
            if frames.unfinished or writer.transport.get_write_buffer_size():
                self._drop(writer, peer, "it stalled in the middle of a message")
        except OSError:
            pass  # The sender has gone.
        except Exception as error:
            log_failure("An MLLP connection", error)
        finally:
            self._held -= counted
            writer.close()

    async def _answer(self, frame: bytes, writer: asyncio.StreamWriter, peer: str) -> None:
        for message in split_messages(frame) if len(frame) <= MAX_BYTES else [frame]:
            answer = await self._feeds.ingest_hl7(message, f"mllp:{peer}")
            # A sender that wants no answer cannot be told to retry, so it is kept waiting instead.
            while not answer.stored and not answer.acknowledgements:
                await asyncio.sleep(_RETRY_SECONDS)
                answer = await self._feeds.ingest_hl7(message, f"mllp:{peer}")
            if answer.acknowledgements and not writer.is_closing():
                writer.write(b"".join(map(framed, answer.acknowledgements)))
            if writer.transport.get_write_buffer_size():
                async with asyncio.timeout(self.limits.frame_seconds):
                    await writer.drain()
            if not answer.stored:
                # Without a pause, a sender that retries at once would spin.
                await asyncio.sleep(0.1)

    def _drop(self, writer: asyncio.StreamWriter, peer: str, journal_entry: str) -> None:
        writer.transport.abort()
        if (now := asyncio.get_running_loop().time()) > self._warned + _QUIET_SECONDS:
            self._warned = now
            log.warning("Closed an MLLP connection from %s: %s", peer, journal_entry)
