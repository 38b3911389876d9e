"""Signing in and out: with a named key, at the hospital's provider, or by a one-time link."""

import asyncio
import hmac
import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import APIRouter, Query
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.authenticator import Authenticator
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.auth.sessions import COOKIE, TICKET_SECONDS
from bsiwatch_service.errors import Forbidden, NotFound, RequestError, TooLarge, Unauthorized
from bsiwatch_service.http.dependencies import get_service
from bsiwatch_service.http.guard import GuardedRoute, principal_of, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.settings import Settings
from bsiwatch_service.web.failures import sign_in_page
from bsiwatch_service.web.rendering import HEADERS, root_of

if TYPE_CHECKING:
    from bsiwatch_service.auth.oidc import OidcProvider

ATTEMPT_COOKIE = "bsiwatch_sign_in"
_ATTEMPT_SECONDS = 600
_MAX_FORM_BYTES = 16_384
_FORM_SECONDS = 5
# Only the service's pages match, so that no spelling of another site's address can pass.
_PAGE = re.compile(r"/(board|monitoring|model|patients|estimates)([/?][!-\[\]-~]{0,2000})?")
Following = Annotated[str, Query(alias="next")]


class OidcLoader:
    """Makes the OIDC provider on first use, since it is slow to import and often unused."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def provider(self) -> "OidcProvider":
        from bsiwatch_service.auth.oidc import OidcProvider

        return OidcProvider(self._settings)


class _SignInRoute(GuardedRoute):
    @staticmethod
    def failure(request: Request, error: RequestError) -> Response:
        return sign_in_page(request, request.scope.get("following", "/"), str(error), error.status)


router = APIRouter(route_class=_SignInRoute, include_in_schema=False)


def redirect(request: Request, path: str) -> Response:
    """Redirect to `path`, which is relative to the service's root and has no leading slash."""
    return RedirectResponse(root_of(request) + path, 303, HEADERS)


def home_of(principal: Principal) -> str:
    if not principal.has_role("clinician") and not principal.has_role("monitor"):
        raise Forbidden(
            f"pages need the clinician or the monitor role, and {principal.name} has neither"
        )
    return "board" if principal.has_role("clinician") else "monitoring"


@router.get("/sign-in", **route_options("public"))
async def get_sign_in(request: Request, following: Following = "/") -> Response:
    return sign_in_page(request, following, None, 200)


@router.post("/sign-in", **route_options("public"))
async def post_sign_in(request: Request) -> Response:
    _require_own_origin(request)
    if int(request.headers.get("content-length", _MAX_FORM_BYTES + 1)) > _MAX_FORM_BYTES:
        raise TooLarge("that is too long to be a key")
    try:
        # Without a timeout, strangers could hold every public slot.
        async with asyncio.timeout(_FORM_SECONDS):
            form = dict(parse_qsl((await request.body()).decode("latin-1")))
    except TimeoutError:
        raise RequestError("the form took too long to arrive: send it again") from None
    request.scope["following"] = following = form.get("next", "/")
    return await _enter(
        request, get_service(request, Authenticator).holder_of(form.get("key", "")), following
    )


@router.post("/sign-out", **route_options("public"))
async def post_sign_out(request: Request) -> Response:
    _require_own_origin(request)
    if cookie := request.cookies.get(COOKIE):
        await get_service(request, Authenticator).sessions.close(cookie)
    return _with_cookie(request, redirect(request, "sign-in"), COOKIE, "", 0)


async def post_link(request: Request) -> Response:
    """Return a link that signs a browser in as this key, once."""
    settings = get_service(request, Settings)
    if not request.headers.get("authorization"):  # Otherwise a session could renew itself for ever.
        raise Forbidden("this needs the key itself, and not a session")
    ticket = await get_service(request, Authenticator).sessions.issue_ticket(principal_of(request))
    address = (settings.public_url or settings.address).rstrip("/")
    link = {
        "url": f"{address}/sign-in/once?ticket={ticket}",
        "expires_in_seconds": TICKET_SECONDS,
    }
    return JsonResponse(link)


router.add_api_route(
    "/sign-in/links",
    post_link,
    methods=["POST"],
    route_class_override=GuardedRoute,
    **route_options("admin"),
)


@router.get("/sign-in/once", **route_options("public"))
async def get_link(request: Request, ticket: str = "") -> Response:
    principal = await get_service(request, Authenticator).sessions.redeem(ticket)
    if principal is None:
        raise Unauthorized("this link has been used, or is over an hour old")
    return await _enter(request, principal, "/", by="link")


@router.get("/sign-in/oidc", **route_options("public"))
async def get_oidc(request: Request, following: Following = "/") -> Response:
    _require_oidc(request)
    request.scope["following"] = following
    url, attempt = await get_service(request, OidcLoader).provider.begin()
    # The attempt is kept in the browser, so that strangers can store nothing in Redis.
    cookie = urlencode(attempt._asdict() | {"next": _page_or(following, "")})
    response = RedirectResponse(url, 303, HEADERS)
    return _with_cookie(request, response, ATTEMPT_COOKIE, cookie, _ATTEMPT_SECONDS)


@router.get("/sign-in/oidc/callback", **route_options("public"))
async def get_oidc_callback(request: Request, state: str = "", code: str = "") -> Response:
    _require_oidc(request)
    from bsiwatch_service.auth.oidc import LoginAttempt

    saved = dict(parse_qsl(request.cookies.get(ATTEMPT_COOKIE, "")))
    request.scope["following"] = following = "/" + saved.get("next", "")
    if not code:
        raise Unauthorized("the hospital's sign-in service did not sign you in")
    attempt = LoginAttempt(*(saved.get(name, "") for name in LoginAttempt._fields))
    if not all(attempt) or not hmac.compare_digest(state.encode(), attempt.state.encode()):
        raise Unauthorized(
            "this sign-in did not start in this browser, or took too long: try again"
        )
    principal, subject = await get_service(request, OidcLoader).provider.finish(attempt, code)
    response = await _enter(request, principal, following, by="oidc", subject=subject)
    return _with_cookie(request, response, ATTEMPT_COOKIE, "", 0)


async def _enter(
    request: Request, principal: Principal, following: str, by: str = "key", **details: str
) -> Response:
    sessions = get_service(request, Authenticator).sessions
    home = home_of(principal)
    if former := request.cookies.get(COOKIE):
        await sessions.close(former)
    audit_details = {"with": by, "roles": sorted(principal.roles), **details}
    await get_service(request, AuditLog).change(principal.name, "sign_in", audit_details)
    cookie = await sessions.open(principal)
    return _with_cookie(request, redirect(request, _page_or(following, home)), COOKIE, cookie, None)


def _page_or(following: str, otherwise: str) -> str:
    return following[1:] if _PAGE.fullmatch(following) else otherwise


def _with_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int | None
) -> Response:
    """Set a cookie on the response.

    With no `seconds`, the browser forgets it on closing. SameSite=Lax lets an EHR's links work.
    """
    settings = get_service(request, Settings)
    addresses = (settings.public_url, settings.address, request.headers.get("origin"))
    secure = any(address and address.startswith("https:") for address in addresses)
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="lax")
    return response


def _require_own_origin(request: Request) -> None:
    """Refuse a form that another site's page sent.

    Browsers send at least one of these headers with a form, and other clients pose no such threat.
    """
    site = request.headers.get("sec-fetch-site")
    origin = request.headers.get("origin")
    public = urlsplit(get_service(request, Settings).public_url or "").netloc or None
    if site is not None:
        same_origin = site in ("same-origin", "none")
    else:
        same_origin = origin is None or origin.partition("://")[2] in (
            request.headers.get("host"),
            public,
        )
    if not same_origin:
        raise Forbidden("that form was not sent from this service's own page")


def _require_oidc(request: Request) -> None:
    if get_service(request, Settings).oidc_issuer is None:
        raise NotFound("this service has no hospital sign-in")
