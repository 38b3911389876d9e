"""What one worker's pages share between requests."""

import time
from datetime import UTC
from functools import cached_property, partial
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.wording import Wording
from bsiwatch.formats.source import SIMULATED
from bsiwatch_service.errors import RequestError
from bsiwatch_service.http.dependencies import Context, context_of
from bsiwatch_service.http.guard import GuardedRoute
from bsiwatch_service.patients.wards import WardReader
from bsiwatch_service.web.board import Board
from bsiwatch_service.web.monitoring import monitoring_values
from bsiwatch_service.web.page_context import PageContext, page_context_of, silent_feeds
from bsiwatch_service.web.rendering import Templates, View, root_of, tag_of
from bsiwatch_service.web.roster import Roster
from bsiwatch_service.web.shared_result import SharedResult

if TYPE_CHECKING:
    from bsiwatch_service.auth.oidc import OidcProvider

_FEEDS_SECONDS = 5
_MONITORING_SECONDS = 3
_UNWATCHED_SECONDS = 300
_MAX_BOARDS = 1000
_ADDRESS = ("raw_path", "query_string")
_HEADINGS = {403: "You cannot open this page", 404: "Not found", 503: "The service is unavailable"}


class Pages:
    def __init__(self, context: Context) -> None:
        self._context = context
        settings = context.settings
        self.words = Wording(context.catalogue, context.site.timezone or UTC)
        simulated = (settings.archive / SIMULATED).exists()
        self.templates = Templates(self.words, simulated, settings.clock == "events")
        self.wards = WardReader(context.store.client)
        self.roster = Roster(context.store.clock, self.wards)
        self.monitoring = SharedResult(self._monitoring, _MONITORING_SECONDS)
        self._silent = SharedResult(partial(silent_feeds, context), _FEEDS_SECONDS)
        self._boards: dict[str, Board] = {}

    @cached_property
    def provider(self) -> "OidcProvider":
        from bsiwatch_service.auth.oidc import OidcProvider  # slow to import, and often unused

        return OidcProvider(self._context.settings)

    async def keep_ready(self) -> None:
        """For the worker to call every few seconds."""
        await self.templates.compile()
        await self.roster.keep_up()

    async def page_context(self) -> PageContext:
        return await page_context_of(self._context, await self._silent.get())

    def board(self, unit: str) -> Board:
        if unit not in self._boards:
            since = time.monotonic() - _UNWATCHED_SECONDS
            watched = [each for each in self._boards.items() if each[1].shared.began > since]
            self._boards = dict(watched[-_MAX_BOARDS:])
            self._boards[unit] = Board(
                unit, self._context, self.wards, self.roster, self.templates, self.page_context
            )
        return self._boards[unit]

    async def _monitoring(self) -> View:
        now = await self._context.store.clock.now() or 0
        page_context = await self.page_context()
        values = await monitoring_values(self._context, now)
        html = self.templates.part("monitoring", page_context=page_context, root="./", **values)
        return View(html, tag_of(html), self.templates.as_of(now))


def pages_of(request: Request) -> Pages:
    pages: Pages = request.scope["state"]["pages"]
    return pages


def sign_in_page(request: Request, following: str, problem: str | None, status: int) -> Response:
    """`following` is the path to go on to, from the service's root."""
    templates = pages_of(request).templates
    oidc = bool(context_of(request).settings.oidc_issuer)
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
        templates = pages_of(request).templates
        title = _HEADINGS.get(error.status, "That failed")
        main = templates.part("failure", title=title, error=error, root=root_of(request))
        return templates.page(request, title, main, error.status)
