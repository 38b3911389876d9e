"""JSON answers."""

import orjson
from pydantic import BaseModel, ConfigDict
from starlette.responses import Response


class Schema(BaseModel):
    """The JSON of a request or an answer, which has no field but those declared."""

    model_config = ConfigDict(extra="forbid")


class Problem(BaseModel):
    """What is wrong with a request."""

    detail: str


class JsonResponse(Response):
    """JSON that is never cached, since it may hold patient data."""

    def __init__(
        self, content: object, status: int = 200, media_type: str = "application/json"
    ) -> None:
        super().__init__(
            orjson.dumps(content, default=BaseModel.model_dump),
            status,
            {"cache-control": "no-store"},
            media_type,
        )
