"""Templates, static files, and the headers that every page carries."""

import asyncio
from collections.abc import MutableMapping
from functools import cache
from hashlib import blake2b
from importlib import resources
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from bsiwatch.clinical import wording
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import DAY
from bsiwatch.formats.source import SIMULATED
from bsiwatch_service.http.guard import principal_of
from bsiwatch_service.settings import Settings
from bsiwatch_service.site_map.current import CurrentSite

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# A page that updates itself sends the tag of what it shows, and gets a <main> only if that is old.
SHOWN = "X-Shown"
STATIC = {"pages.css": "text/css", "pages.js": "text/javascript", "icon.svg": "image/svg+xml"}


class View(NamedTuple):
    """The inside of a page's <main>, a tag for it, and the time that it is true for, in words."""

    html: Markup
    tag: str
    as_of: str


def tag_of(*parts: object) -> str:
    return blake2b("\0".join(map(str, parts)).encode(), digest_size=8).hexdigest()


@cache
def static_file(name: str) -> tuple[bytes, str]:
    content = resources.files(__package__).joinpath("static", name).read_bytes()
    return content, tag_of(content)


def patient_path(patient: Patient, start: str = "patients/", end: str = "", **query: object) -> str:
    named = {"authority": patient.authority} if patient.authority else {}
    path = start + quote(patient.identifier, safe="") + end
    return f"{path}?{urlencode(named | query)}" if named or query else path


def board_path(unit: str) -> str:
    return f"board?{urlencode({'unit': unit})}"


def root_of(request: Request) -> str:
    """Return the relative path to the root, so that pages work under any proxy's prefix."""
    path: bytes = request.scope["raw_path"]
    return "../" * (path.count(b"/") - 1) or "./"


class _Environment(Environment):
    def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        """Return a plain dict, since Jinja's ChainMap takes a fifth of each board row's time."""
        return {**self.globals, **(d or {})}


class Templates:
    """Renders pages and their parts."""

    def __init__(self, site: CurrentSite, settings: Settings) -> None:
        self._site = site
        self._environment = environment = _Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._uncompiled = environment.list_templates()
        environment.filters |= {
            "percent": wording.percent,
            "times": wording.times,
            "hours_ago": wording.hours_ago,
            "sentence": wording.sentence,
            "label": lambda variable: site.words.label(variable),
            "when": lambda *args, **options: site.words.when(*args, **options),
            "icu_day": lambda stay, at: (at - stay.in_care_since()) // DAY + 1,
            "unit_name": lambda unit: unit or "No unit given",
            "formatted": lambda value, form: form.format(value),
            "count": "{:,}".format,
        }
        environment.globals |= {
            "site": site,
            "simulated": (settings.archive / SIMULATED).exists(),
            "replaying": settings.clock == "events",
            "patient_path": patient_path,
            "board_path": board_path,
            "static": lambda name: f"static/{name}?{static_file(name)[1]}",
        }

    def as_of(self, now: int) -> str:
        """Return the time in words. Before a replay's first event, its clock is at 0."""
        return self._site.words.when(now, seconds=True) if now else "the start"

    async def compile(self) -> None:
        """Compile every template now, so that no viewer waits for that."""
        while self._uncompiled:
            self._environment.get_template(self._uncompiled.pop())
            await asyncio.sleep(0.01)

    def part(self, template: str, **values: object) -> Markup:
        return Markup(self._environment.get_template(f"{template}.html.jinja").render(values))

    def page(
        self, request: Request, title: str, main: Markup, status: int = 200, **values: object
    ) -> Response:
        frame = {"view": None, "section": None, "after": "", "csrf": request.scope.get("csrf", "")}
        basics = {"title": title, "main": main, "root": root_of(request)}
        html = self.part("page", principal=principal_of(request), **frame | basics | values)
        return HTMLResponse(html, status, HEADERS)

    def live(
        self, request: Request, title: str, view: View, seconds: int = 1, **values: object
    ) -> Response:
        """Return a page that asks every `seconds` for what has changed."""
        if (shown := request.headers.get(SHOWN)) is None:
            return self.page(request, title, view.html, 200, view=view, seconds=seconds, **values)
        headers = HEADERS | {SHOWN: view.tag, "X-As-Of": view.as_of}
        if shown == view.tag:
            return Response(status_code=204, headers=headers)
        return HTMLResponse(view.html, headers=headers)
