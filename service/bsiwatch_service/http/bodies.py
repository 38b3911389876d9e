"""Reading request bodies within stated limits."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic_core import from_json
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request

from bsiwatch_service.errors import TooLarge, Unavailable, Unprocessable

MAX_BYTES = 8 * 1024 * 1024
MAX_BYTES_HELD = 3 * MAX_BYTES
LARGE_BYTES = 100_000
Result = TypeVar("Result")


class LargeWork(asyncio.Lock):
    """A lock held while a large request is worked on, so that only one at a time uses memory."""


class BodyReader:
    """Reads bodies, and bounds the bytes that one worker holds for the requests under way."""

    def __init__(self) -> None:
        self._held = 0

    async def handle(
        self,
        request: Request,
        work: Callable[[bytes], Awaitable[Result]],
        overloaded: Callable[[], bool] = lambda: False,
    ) -> Result:
        """Run `work` on the body. While `overloaded`, refuse it before it is parsed."""
        declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
        chunks = []
        received = 0
        try:
            while max(declared, received) <= MAX_BYTES:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message["body"])
                received += len(chunks[-1])
                self._held += len(chunks[-1])
                if self._held > MAX_BYTES_HELD and received > LARGE_BYTES:
                    raise Unavailable("too many large requests at once; send the request again")
                if overloaded():
                    raise Unavailable("the service is overloaded; send the request again")
                if not message["more_body"] and received <= MAX_BYTES:
                    chunks = [b"".join(chunks)]
                    return await work(chunks[0])
            raise TooLarge(f"the body is too large: the limit is {MAX_BYTES} bytes")
        finally:
            self._held -= received


class JsonRequest(Request):
    """A request whose body has been read. It is JSON whatever its type says, as with `curl -d`."""

    def __init__(self, request: Request, body: bytes) -> None:
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        super().__init__(request.scope, request.receive)
        self._content = body
        try:
            self._parsed = from_json(body) if body else None
        except ValueError as error:
            raise Unprocessable(f"the body is not valid JSON: {error}") from None

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._parsed
