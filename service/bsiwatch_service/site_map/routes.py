"""An admin's routes to the site map."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field
from starlette.responses import Response

from bsiwatch_service.errors import NotFound
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse, Schema
from bsiwatch_service.site_map.current import CurrentSite

MAX_CHARACTERS = 1_000_000
router = APIRouter(route_class=GuardedRoute, tags=["Feeds"])


class SiteMapText(Schema):
    """A site map's TOML."""

    text: Annotated[str, Field(max_length=MAX_CHARACTERS)]


@router.get("/v1/site-map", response_model=SiteMapText, **route_options("admin", 404))
async def get_site_map(site: Injected[CurrentSite]) -> Response:
    """The site map that was last loaded."""
    if (text := await site.store.text()) is None:
        raise NotFound("no site map has been loaded, so each replica uses its own --site-map")
    return JsonResponse({"text": text})


@router.put("/v1/site-map", response_model=SiteMapText, **route_options("admin", 409, 413, 422))
async def put_site_map(caller: Caller, site: Injected[CurrentSite], body: SiteMapText) -> Response:
    """Check a site map, and have every worker use it from now on."""
    await site.load(caller.name, body.text)
    return JsonResponse(body)
