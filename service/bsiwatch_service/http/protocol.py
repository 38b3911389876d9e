"""uvicorn's HTTP protocol, with limits on a request's header size and arrival time.

All that one turn of the loop writes is sent in one system call. Otherwise each response's headers
and body are two calls, and each wakes the caller.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 128 * 1024
ARRIVAL_SECONDS = 30


class _Corked:
    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._call_soon = loop.call_soon
        self._held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        self._flush()  # Buffered bytes must go out before any other call, above all `close`.
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._call_soon(self._flush)
        self._held += data

    def _flush(self) -> None:
        if self._held and not self.is_closing():
            self._transport.write(self._held)
        self._held = b""


class HttpProtocol(HttpToolsProtocol):
    """An HTTP connection that buffers its writes, and drops oversized or stalled requests."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Corked(transport, self.loop))
        self._header_scope: object = None
        self._header_bytes = 0
        self._watch(before=False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is None or self.cycle.scope is not self.scope:
            # The headers' first piece is not counted, since it may also end the previous request.
            self._header_bytes = (
                self._header_bytes + len(data) if self._header_scope is self.scope else 0
            )
            self._header_scope = self.scope
            if self._header_bytes > MAX_HEADER_BYTES:
                self.send_400_response("The request's head is too large.")

    def _watch(self, before: object) -> None:
        """Close the connection if one request is still arriving at two checks in a row."""
        whole = self.cycle and self.cycle.scope is self.scope and not self.cycle.more_body
        if not whole and before is self.scope:
            self.transport.abort()
        self._timer = self.loop.call_later(ARRIVAL_SECONDS, self._watch, not whole and self.scope)
