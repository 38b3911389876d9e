import os
import shutil

from playwright.sync_api import expect, sync_playwright


def test_the_api_page_works_with_no_outside_request(service):
    with sync_playwright() as playwright:
        chromium = os.environ.get("BSIWATCH_TEST_CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium)
        page, outside = browser.new_page(), []
        page.set_default_timeout(60_000)
        page.route(
            lambda url: not url.startswith(service.url),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.goto(service.url)
        page.get_by_role("button", name="Authorize").first.click()
        page.get_by_label("auth-bearer-value").fill(service.key)
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close", exact=True).last.click()
        page.get_by_text("Post Score").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"scored"', timeout=60_000)
        expect(page.locator(".errors-wrapper")).to_have_count(0)
        browser.close()
    assert outside == []
