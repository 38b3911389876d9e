"""Every relative link in the README, the changelog and the docs leads to something."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2].resolve()
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *DOCS]


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links_of(page):
    """Yield the file and the anchor of each relative link and image."""
    for token in tokens_of(page):
        for child in token.children or ():
            if address := child.attrs.get("href") or child.attrs.get("src"):
                url = urlsplit(address)
                if not url.scheme:
                    target = page.parent / unquote(url.path) if url.path else page
                    yield target.resolve(), unquote(url.fragment)


def anchors_of(page):
    """The anchors that GitHub gives to a page's headings."""
    tokens = tokens_of(page)
    counts = Counter()
    anchors = set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            anchors.add(f"{anchor}-{counts[anchor]}" if counts[anchor] else anchor)
            counts[anchor] += 1
    return anchors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{target}#{anchor}" if anchor else str(target)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached = {README}
    unread = [README]
    while unread:
        targets = {target for target, _ in links_of(unread.pop()) if target in DOCS}
        unread += targets - reached
        reached |= targets
    assert [page for page in DOCS if page not in reached] == []
