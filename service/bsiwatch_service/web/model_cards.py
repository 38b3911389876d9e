"""A bundle's card and report. An admin uploaded them, so nothing in them may act."""

from markdown_it import MarkdownIt
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from bsiwatch.scoring.bundle import CARD, REPORT_PAGE, Bundle
from bsiwatch_service.errors import NotFound
from bsiwatch_service.web.rendering import HEADERS

# With no rule for HTML, links or images, those stay text.
_MARKDOWN = MarkdownIt("zero").enable(
    ["heading", "table", "list", "emphasis", "backticks", "fence", "escape"]
)
# A sandbox has no scripts, forms or cookies, and is not of this service's origin.
_INERT = "sandbox; default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_MAX_CARD_LENGTH = 100_000


def card_of(bundle: Bundle) -> Markup | None:
    if not (path := bundle.folder / CARD).is_file():
        return None
    html = _MARKDOWN.render(path.read_text("utf-8", "replace")[:_MAX_CARD_LENGTH])
    # An empty header cell would give a screen reader a column with no name.
    return Markup(html.replace("<th></th>", "<td></td>"))


def has_report(bundle: Bundle) -> bool:
    return (bundle.folder / REPORT_PAGE).is_file()


def report_of(bundle: Bundle) -> Response:
    if not has_report(bundle):
        raise NotFound("this model has no report")
    headers = HEADERS | {"Content-Security-Policy": _INERT}
    return HTMLResponse((bundle.folder / REPORT_PAGE).read_bytes(), headers=headers)
