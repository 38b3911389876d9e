"""Errors as pages."""

from starlette.requests import Request
from starlette.responses import Response

from bsiwatch_service.errors import RequestError
from bsiwatch_service.http.dependencies import get_service
from bsiwatch_service.http.guard import GuardedRoute
from bsiwatch_service.settings import Settings
from bsiwatch_service.web.rendering import Templates, root_of

_HEADINGS = {403: "You cannot open this page", 404: "Not found", 503: "The service is unavailable"}


def sign_in_page(request: Request, following: str, problem: str | None, status: int) -> Response:
    """Return the form. `following` is the path to go on to, from the service's root."""
    templates = get_service(request, Templates)
    oidc = bool(get_service(request, Settings).oidc_issuer)
    main = templates.part(
        "sign_in", following=following, problem=problem, oidc=oidc, root=root_of(request)
    )
    return templates.page(request, "Sign in", main, status)


class PageRoute(GuardedRoute):
    """A route whose errors are pages. Someone who is not signed in is asked to, at that address."""

    @staticmethod
    def failure(request: Request, error: RequestError) -> Response:
        if error.status == 401:
            path = request.scope["raw_path"].decode("latin-1")
            query = request.scope["query_string"].decode("latin-1")
            return sign_in_page(request, f"{path}?{query}" if query else path, None, 401)
        templates = get_service(request, Templates)
        title = _HEADINGS.get(error.status, "That failed")
        main = templates.part("failure", title=title, error=error, root=root_of(request))
        return templates.page(request, title, main, error.status)
