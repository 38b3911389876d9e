from playwright.sync_api import expect

from tests.support.browser import browser, page  # noqa: F401


def test_the_api_page_works_with_no_outside_request(service, page):  # noqa: F811
    page.goto(service.url)
    page.get_by_role("link", name="the API").click()
    page.get_by_role("button", name="Authorize").first.click()
    page.get_by_label("auth-bearer-value").fill(service.key)
    page.get_by_role("button", name="Apply credentials").click()
    page.get_by_role("button", name="Close", exact=True).last.click()
    page.get_by_text("Post Score").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"scored"')
    expect(page.locator(".errors-wrapper")).to_have_count(0)
