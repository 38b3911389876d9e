# ruff: noqa: F811
import re

from playwright.sync_api import expect

from bsiwatch.formats.source import SIMULATED
from tests.support.browser import browser, page  # noqa: F401
from tests.support.processes import BSIWATCH, Service, eventually


def test_the_demos_link_opens_on_a_simulated_ward_with_an_alert(folder, page):
    real = {"BSIWATCH_ARCHIVE_DIR": str(folder / "real"), "BSIWATCH_MODE": "live"}
    options = ("--days", 9, "--beds", 12)
    with Service(folder, *options, program=[*BSIWATCH, "demo"], environment=real) as demo:
        eventually(lambda: "Ctrl-C" in demo.log.read_text(), seconds=180)
        printed = demo.log.read_text()
        assert demo.key in printed
        page.goto(re.search(r"http\S+/sign-in/once\S+", printed)[0])
        expect(page.get_by_role("heading", level=1)).to_have_text("Simulated ICU")
        for link in (page.locator("#waiting a").first, page.get_by_role("link", name="Monitoring")):
            expect(page.get_by_role("banner")).to_contain_text("Simulated patients")
            link.click()
        expect(page.locator("#drift")).to_contain_text("The baseline runs from")
        expect(page.locator("#models")).to_contain_text("Challenger")
        expect(page.get_by_role("banner")).to_contain_text("Simulated patients")
        assert len(list(folder.glob(f"bsiwatch-demo-*/archive/{SIMULATED}"))) == 1
        assert not (folder / "real").exists()
