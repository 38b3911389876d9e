import asyncio

import pytest
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from bsiwatch_service.http import protocol
from tests.support.processes import free_port

WHOLE = b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nok"


async def echo(scope, receive, send):
    try:
        body = await Request(scope, receive).body()
    except ClientDisconnect:
        return
    await asyncio.sleep(0.3)  # for several looks, which must not end a request that has arrived
    await Response(body)(scope, receive, send)


def answer_to(pieces):
    """All that comes back before the echo's end or the connection's."""

    async def talk():
        port = free_port()
        config = uvicorn.Config(
            echo, port=port, http=protocol.HttpProtocol, lifespan="off", ws="none"
        )
        serving = asyncio.create_task((server := uvicorn.Server(config)).serve())
        while not server.started:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            for piece in pieces:
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0.001)
            return await asyncio.wait_for(reader.readuntil(b"\r\n\r\nok"), 30)
        except (asyncio.IncompleteReadError, ConnectionError):
            return b"closed"
        finally:
            writer.close()
            server.should_exit = True
            await serving

    return asyncio.run(talk())


@pytest.mark.parametrize("sent", [b"", WHOLE[:10], WHOLE[:-1], WHOLE])
def test_a_request_that_never_arrives_is_closed(monkeypatch, sent):
    monkeypatch.setattr(protocol, "ARRIVAL_SECONDS", 0.1)
    assert (answer_to([sent]) == b"closed") == (sent != WHOLE)


@pytest.mark.parametrize(("kilobytes", "refused"), [(64, False), (1024, True)])
def test_a_head_past_the_limit_is_refused(kilobytes, refused):
    pieces = [WHOLE[:17] + b"X: ", *[b"x" * 8192] * (kilobytes // 8), WHOLE[15:]]
    assert (answer_to(pieces) == b"closed") == refused
