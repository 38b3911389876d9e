"""How a route gets the objects that it works with. Each worker's lifespan makes one of each."""

from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Depends
from starlette.requests import Request

Service = TypeVar("Service")


def get_service(request: Request, kind: type[Service]) -> Service:
    """Return this worker's one instance of a class."""
    service: Service = request.scope["state"]["services"][kind]
    return service


if TYPE_CHECKING:
    Injected = Annotated[Service, ...]
else:

    class Injected:
        """A route's parameter of type `Injected[T]` is given this worker's `T`."""

        def __class_getitem__(cls, kind):
            async def provide(request: Request):
                return get_service(request, kind)

            return Annotated[kind, Depends(provide)]
