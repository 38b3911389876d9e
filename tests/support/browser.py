"""Real Chromium, which reaches nothing but loopback. Import both fixtures into a test file."""

import asyncio
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from bsiwatch_service.auth.api_keys import create_key
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import HashStore
from bsiwatch_service.store.keys import CONTROL
from tests.support.processes import eventually

DESKTOP, TABLET = {"width": 1440, "height": 900}, {"width": 768, "height": 1024}
_OUTSIDE = re.compile(r"^(?!https?://127\.0\.0\.1:\d+/)")
_PATIENCE = 60_000  # only so that a broken test ends
expect.set_options(timeout=_PATIENCE)


@contextmanager
def chromium():
    program = os.environ.get("BSIWATCH_TEST_CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=program))
        launched.close()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """An outside request, a script's error or a breach of the page's policy fails the test."""
    with browser.new_context(viewport=DESKTOP) as context:
        context.set_default_timeout(_PATIENCE)
        tab, faults = context.new_page(), []
        context.route(_OUTSIDE, lambda route: (faults.append(route.request.url), route.abort()))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
        yield tab
    assert faults == []


def new_key(service, name, role):
    async def create():
        link = RedisClient(f"unix://{service.folder}/bsiwatch-data/redis/redis.sock")
        made = await create_key(HashStore(link, CONTROL), name, [role], "test")
        await link.close()
        return made

    with ThreadPoolExecutor(1) as thread:  # Playwright's event loop is running in this one
        key = thread.submit(asyncio.run, create()).result()
    headers = {"Authorization": f"Bearer {key}"}
    eventually(lambda: service.http.get("/v1/models", headers=headers).status_code != 401)
    return key


def visit(page, service, path, key=None):
    """Signed in, without going through the form."""
    page.request.post(f"{service.url}/sign-in", form={"key": key or service.key}, max_redirects=0)
    page.goto(service.url + path)


def assert_accessible(page):
    """axe-core finds nothing of any impact, and nothing runs off the side at a tablet's width."""
    found = Axe().run(page).response["violations"]
    assert not found, [(each["id"], each["nodes"][0]["html"][:200]) for each in found]
    page.set_viewport_size(TABLET)
    assert page.evaluate("document.documentElement.scrollWidth") <= TABLET["width"]
    page.set_viewport_size(DESKTOP)
