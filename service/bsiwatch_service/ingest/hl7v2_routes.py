"""HL7 v2 over HTTP."""

from itertools import islice

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.formats.hl7v2.message import split_messages
from bsiwatch_service.errors import RequestError, TooLarge
from bsiwatch_service.http.bodies import BodyReader
from bsiwatch_service.http.dependencies import get_service
from bsiwatch_service.http.guard import GuardedRoute, route_options
from bsiwatch_service.ingest.json_routes import channel_of
from bsiwatch_service.ingest.messages import MessageService

MEDIA_TYPE = "x-application/hl7-v2+er7"
MAX_MESSAGES = 1000

router = APIRouter(route_class=GuardedRoute, tags=["HL7 v2"])
_RULES = route_options("ingest", 400, 413)
_RULES["openapi_extra"]["requestBody"] = {
    "required": True,
    "content": {MEDIA_TYPE: {"schema": {"type": "string"}}},
}


class Hl7Response(Response):
    """A response that holds HL7 v2 acknowledgements."""

    media_type = MEDIA_TYPE


@router.post("/hl7v2", response_class=Hl7Response, **_RULES)
async def post_hl7v2(request: Request) -> Response:
    """Store ADT and ORU messages durably, and answer each with its last acknowledgement.

    A rejected message is answered 200, and must not be sent again. A 503 holds no acknowledgement:
    send the whole body again.
    """
    messages = get_service(request, MessageService)

    async def store(body: bytes) -> Response:
        parts = list(islice(split_messages(body), MAX_MESSAGES + 1))
        if not parts:
            raise RequestError("the body holds no message")
        if len(parts) > MAX_MESSAGES:
            raise TooLarge(f"the limit is {MAX_MESSAGES} messages in one request")
        answers = []
        for message in parts:
            answers += (await messages.ingest_hl7(message, channel_of(request)))[-1:]
        headers = {"Cache-Control": "no-store"}
        return Hl7Response(b"".join(answers), 200 if answers else 204, headers)

    return await get_service(request, BodyReader).handle(request, store, messages.overloaded)
