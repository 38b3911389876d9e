"""Pages under other models and modes, on the wall clock, and a bundle's files served inert."""

# ruff: noqa: F811
import json
import os
import re
import signal
import tempfile
from base64 import b64encode
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from bsiwatch.scoring.bundle import CARD, GRAPH, REPORT_PAGE, WEIGHTS, open_bundle
from bsiwatch.scoring.manifest import GraphFacts, ModelFacts
from bsiwatch.scoring.writing import write_bundle
from bsiwatch_service.models.cache import files_of
from bsiwatch_service.store import keys
from tests.support.alerting import SiteService
from tests.support.browser import browser, page, visit  # noqa: F401
from tests.support.bundles import go_live

SCRIPT = "<script>document.title = 'ran'</script>"
ACTIVE = {
    CARD: f"# Card\n\n**Bold** {SCRIPT} [link](javascript:alert(1)) ![picture](/healthz)",
    REPORT_PAGE: f'<title>Report</title><meta http-equiv="refresh" content="0;url=/">{SCRIPT}Text',
}


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory() as folder, SiteService(Path(folder)) as service:
        yield service


def unexplained(out):
    """The stand-in less its attributions, which is how a bundle of the `paper` recipe scores."""
    shipped = open_bundle()
    graph = onnx.load_from_string(shipped.graph)
    del graph.graph.output[1]
    fields = shipped.manifest.model_dump(include=set(ModelFacts.model_fields))
    count = len(fields["variables"]) + 2
    fields |= {"name": "plain", "recipe": "paper", "attribution_method": "kernel_shap_on_request"}
    fields["preparation"]["constants"] |= {"mean": [50] * count, "deviation": [1] * count}
    files = {GRAPH: graph.SerializeToString(), WEIGHTS: (shipped.folder / WEIGHTS).read_bytes()}
    return write_bundle(
        ModelFacts.model_validate(fields), GraphFacts(None, False), files, lambda _: ACTIVE, out
    )


def promote(service, bundle):
    files = {name: b64encode(content).decode() for name, content in files_of(bundle).items()}
    service.http.post("/v1/models", json={"files": files}).raise_for_status()
    service.http.post(f"/v1/models/{bundle.model}/promote").raise_for_status()


def test_an_open_board_follows_the_first_admission_and_the_mode(site, page):
    visit(page, site, "/monitoring")
    expect(page.locator("#senders")).to_contain_text("No message has arrived")
    page.get_by_role("link", name="Ward").click()
    expect(page.locator("main")).to_contain_text("No patient has an open ICU stay")
    site.admit("p1")
    page.get_by_role("link", name="No unit given").click()
    expect(page.locator("main")).to_contain_text("not for patient care")
    expect(page.locator(".outcome")).to_contain_text("a new bloodstream infection")
    assert "stand-in" not in page.locator("main").inner_text()
    go_live(site)
    site.alert("p1")
    expect(page.locator("tbody#waiting")).to_contain_text("New alert")
    expect(page.locator("main")).not_to_contain_text("not for patient care")
    site.http.put("/v1/mode", json={"mode": "shadow"}).raise_for_status()
    expect(page.locator("main")).to_contain_text("not for patient care")


def test_a_model_without_attributions_offers_an_estimate(site, page, tmp_path):
    site.admit("p2")
    site.alert("p2")
    promote(site, unexplained(tmp_path / "plain"))
    visit(page, site, "/")
    expect(page.locator(".drivers i").first).to_have_text("Open the patient for an estimate")
    page.get_by_role("link", name="p2").click()
    expect(page.locator("#course")).to_contain_text("An earlier model")
    page.get_by_role("link", name="Estimate the reasons").click()
    expect(page.locator("main")).to_contain_text("These are estimates")
    risk = site.get("p2", "score")["risk"]
    expect(page.locator("#waterfall tr").last).to_contain_text(f"{risk:.1%}")

    page.get_by_role("link", name="Model card").click()
    expect(page.locator(".prose strong")).to_have_text("Bold")
    expect(page.locator(".prose")).to_contain_text(SCRIPT)
    expect(page.locator(".prose :is(script, a, img)")).to_have_count(0)
    page.get_by_role("link", name="Full report").click()
    expect(page.locator("body")).to_have_text("Text")
    assert (page.title(), page.evaluate("origin")) == ("Report", "null")
    assert page.url.endswith("/model/report")


def test_a_model_with_no_threshold_says_that_it_raises_no_alerts(site, page):
    site.admit("p3")
    promote(site, open_bundle("bacteremia-labs"))
    for path in ("/", "/patients/p3"):
        visit(page, site, path)
        expect(page.locator("main")).to_contain_text("This model raises no alerts")
        expect(page.locator("main")).to_contain_text("bacteraemia in a blood culture")
    page.goto(f"{site.url}/monitoring")
    expect(page.locator("#models li")).to_have_text(
        [re.compile("bacteremia-labs.*In service"), *[re.compile("Challenger")] * 2]
    )


def test_old_findings_are_not_shown_as_current_and_a_faulty_unit_is_marked(site, page):
    """Last, since it stops the archiver."""
    report = site.http.get("/v1/monitoring/drift").json()
    os.kill(int(re.findall(r'"archiver":(\d+)', site.log.read_text())[-1]), signal.SIGSTOP)
    alarm = {"unit": "", "variable": "wbc", "kind": "vanished", "message": "No <white> cells."}
    with site.redis() as redis:
        redis.hset(keys.MONITORING, "drift", json.dumps(report | {"alarms": [alarm]}))
        redis.hset(keys.CONTROL, keys.FAULTS, '[""]')
    visit(page, site, "/")
    expect(page.locator("#feeds")).to_contain_text("This unit's data has a feed or drift alarm")
    site.move_clock(3)
    page.goto(f"{site.url}/monitoring")
    expect(page.locator("#drift")).to_contain_text("No unit given: No <white> cells.")
    expect(page.locator(".tiles")).to_contain_text("Out of date")
