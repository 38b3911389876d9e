"""What one worker's pages share between requests."""

import time
from datetime import UTC
from functools import cached_property, partial
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.wording import Words
from bsiwatch.formats.source import SIMULATED
from bsiwatch_service.errors import RequestError
from bsiwatch_service.http.dependencies import Context, context_of
from bsiwatch_service.http.guard import GuardedRoute
from bsiwatch_service.patients.wards import Wards
from bsiwatch_service.web.board import Board
from bsiwatch_service.web.monitoring import monitoring_values
from bsiwatch_service.web.page_context import Backdrop, backdrop_of, silent_feeds
from bsiwatch_service.web.rendering import Templates, View, root_of, tag_of
from bsiwatch_service.web.roster import Roster
from bsiwatch_service.web.shared_result import Shared

if TYPE_CHECKING:
    from bsiwatch_service.auth.oidc import Provider

_FEEDS_SECONDS, _MONITORING_SECONDS, _UNWATCHED_SECONDS = 5, 3, 300
_MOST_BOARDS = 1000
_ADDRESS = ("raw_path", "query_string")
_HEADINGS = {403: "You cannot open this page", 404: "Not found", 503: "The service is unavailable"}


class Pages:
    def __init__(self, context: Context) -> None:
        self._context, settings = context, context.settings
        self.words = Words(context.catalogue, context.site.timezone or UTC)
        simulated = (settings.archive / SIMULATED).exists()
        self.templates = Templates(self.words, simulated, settings.clock == "events")
        self.wards = Wards(context.store.link)
        self.roster = Roster(context.store.clock, self.wards)
        self.monitoring = Shared(self._monitoring, _MONITORING_SECONDS)
        self._silent = Shared(partial(silent_feeds, context), _FEEDS_SECONDS)
        self._boards: dict[str, Board] = {}

    @cached_property
    def provider(self) -> "Provider":
        from bsiwatch_service.auth.oidc import Provider  # slow to import, and often unused

        return Provider(self._context.settings)

    async def keep_ready(self) -> None:
        """For the worker to call every few seconds."""
        await self.templates.compile()
        await self.roster.keep_up()

    async def backdrop(self) -> Backdrop:
        return await backdrop_of(self._context, await self._silent.get())

    def board(self, unit: str) -> Board:
        if unit not in self._boards:
            since = time.monotonic() - _UNWATCHED_SECONDS
            watched = [each for each in self._boards.items() if each[1].shared.began > since]
            self._boards = dict(watched[-_MOST_BOARDS:])
            self._boards[unit] = Board(
                unit, self._context, self.wards, self.roster, self.templates, self.backdrop
            )
        return self._boards[unit]

    async def _monitoring(self) -> View:
        now, backdrop = await self._context.store.clock.now() or 0, await self.backdrop()
        values = await monitoring_values(self._context, now)
        html = self.templates.part("monitoring", backdrop=backdrop, root="./", **values)
        return View(html, tag_of(html), self.templates.as_of(now))


def pages_of(request: Request) -> Pages:
    pages: Pages = request.scope["state"]["pages"]
    return pages


def sign_in_page(request: Request, following: str, problem: str | None, status: int) -> Response:
    """`following` is the path to go on to, from the service's root."""
    templates, oidc = pages_of(request).templates, bool(context_of(request).settings.oidc_issuer)
    main = templates.part(
        "sign_in", following=following, problem=problem, oidc=oidc, root=root_of(request)
    )
    return templates.page(request, "Sign in", main, status)


class PageRoute(GuardedRoute):
    """Its errors are pages, and someone who is not signed in is asked to, where they stand."""

    @staticmethod
    def failure(request: Request, error: RequestError) -> Response:
        if error.status == 401:
            path, query = (request.scope[part].decode("latin-1") for part in _ADDRESS)
            return sign_in_page(request, f"{path}?{query}" if query else path, None, 401)
        templates, title = pages_of(request).templates, _HEADINGS.get(error.status, "That failed")
        main = templates.part("failure", title=title, error=error, root=root_of(request))
        return templates.page(request, title, main, error.status)
