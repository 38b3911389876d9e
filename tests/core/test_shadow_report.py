"""`bsiwatch report`, and how it decides."""

import csv
import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.times import format_time
from bsiwatch.errors import BsiwatchError
from bsiwatch.evaluation.shadow.criteria import GoLiveCriteria, fix_criteria, read_criteria
from bsiwatch.evaluation.shadow.period import evaluate_period
from bsiwatch.formats.archive.files import Archive
from bsiwatch.reporting.shadow import write_report
from tests.support.archives import START, add, write_ward
from tests.support.processes import run

NAME = "=<img src=x onerror=alert(1)>{}"


def period_of(folder, stays, one_in, strength, criteria=None):
    archive = Archive.create(folder)
    if criteria:
        fix_criteria(archive, criteria)
    write_ward(archive, stays, one_in, {"m": strength})
    period = evaluate_period(archive, "m", CultureRule())
    write_report(period, folder / "report")
    return period


def test_a_good_bundle_needs_more_months_and_then_passes(tmp_path):
    criteria = GoLiveCriteria(max_alerts_per_100_patient_days=30, max_risk_factor=10)
    early = period_of(tmp_path / "early", 60, 10, 3.0, criteria)
    assert (early.decision.verdict, early.decision.episodes) == ("insufficient_evidence", 6)
    # Six episodes took 31.5 days, so fourteen more take 2.4 months.
    assert early.decision.sentence.startswith("Insufficient evidence, about 3 more months")
    sensitivity = next(
        finding for finding in early.decision.findings if finding.name == "sensitivity"
    )
    exact = stats.binomtest(early.alerts["episodes_found"], 6).proportion_ci(0.99)
    assert sensitivity.range == pytest.approx(list(exact), abs=1e-4)
    later = period_of(tmp_path / "later", 300, 10, 3.0, criteria)
    assert (later.decision.verdict, later.terms.origin) == ("met", "fixed")


def test_the_months_to_go_are_those_that_the_exact_range_needs(tmp_path):
    loose = {"max_alerts_per_100_patient_days": 50, "max_risk_factor": 10}
    decision = period_of(
        tmp_path, 120, 5, 3.0, GoLiveCriteria(min_sensitivity=0.9, **loose)
    ).decision
    assert [finding.value for finding in decision.findings if finding.result != "met"] == [1]
    # 51 of 51 is the first to have a 99% range above 0.9, and 24 episodes took 2.02 months.
    assert decision.sentence == "Insufficient evidence, about 3 more months."


def test_a_blind_bundle_fails_and_its_misses_are_listed(tmp_path):
    period = period_of(tmp_path, 120, 5, 0.0)
    failed = {finding.name for finding in period.decision.findings if finding.result == "not_met"}
    assert period.decision.verdict == "not_met"
    assert {"auroc", "sensitivity"} <= failed
    missed = [case for case in period.review if case.kind == "missed"]
    assert len(missed) == 24 - period.alerts["episodes_found"]
    assert (missed[0].patient, missed[0].at) == ("patient-0", "2026-03-04T00:00:00Z")
    assert missed[0].cultures == "bc: Escherichia coli, pathogen"


def test_criteria_count_only_from_when_they_were_fixed(tmp_path):
    easy = GoLiveCriteria(min_episodes=10, min_ppv=0, max_alerts_per_100_patient_days=100)
    period_of(tmp_path, 120, 5, 3.0)
    archive = Archive(tmp_path)
    tried = evaluate_period(archive, "m", CultureRule(), easy)
    assert tried.decision.sentence.startswith("Exploratory, and no basis for going live")
    assert tried.decision.verdict == "exploratory"
    # The defaults were in force already, so fixing them sets no evidence aside.
    assert fix_criteria(archive, GoLiveCriteria()).archive_until is None
    with pytest.raises(BsiwatchError, match="would set aside the 71 days"):
        fix_criteria(archive, easy)
    assert fix_criteria(archive, easy, start_again=True) == fix_criteria(archive, easy)
    fixed = evaluate_period(archive, "m", CultureRule(), easy)
    write_report(fixed, tmp_path / "fixed")
    assert (fixed.terms.origin, len(fixed.terms.history)) == ("fixed", 2)
    assert fixed.decision.sentence == "Insufficient evidence: no hour can be judged yet."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("min_sensitivity = 80", "min_sensitivity: Input should be less than 1"),
        ("min_sensitivty = 0.8", "min_sensitivty: unknown field"),
        ("min_episodes = 3", "greater than or equal to 10"),
        ("", "sets no criterion"),
        ("min_ppv = 0,1", "is not TOML"),
    ],
)
def test_a_bad_criterion_is_named(tmp_path, text, cause):
    (tmp_path / "criteria.toml").write_text(text)
    with pytest.raises(BsiwatchError, match=cause):
        read_criteria(tmp_path / "criteria.toml")


def test_the_command_writes_private_files_that_stand_alone_and_keep_text_as_text(tmp_path):
    archive = Archive.create(tmp_path / "archive")
    out = tmp_path / "out"
    assert "no hourly scores yet" in run("report", "--out", out, "--data-dir", tmp_path).stderr
    write_ward(archive, 60, 5, {"old@1": 1.0, "new@2": 3.0}, NAME)
    alert = {"at": format_time(START), "model": "old@1", "budget": 12.0}
    body = json.dumps({"event": "raised", "alert": alert})
    add(archive, records=[{"patient": "p", "kind": "alert", "body": body}])
    process = run("report", "--out", out, "--json", BSIWATCH_DATA_DIR=str(tmp_path))
    assert process.returncode == 0, process.stderr
    printed = json.loads(process.stdout)
    written = json.loads((out / "report.json").read_text())
    assert (printed["model"], printed["terms"]["criteria"]["alert_budget"]) == ("old@1", 12)
    assert "onerror" not in process.stdout + (out / "summary.html").read_text()
    assert {path.stat().st_mode & 0o077 for path in (out, *out.iterdir())} == {0}
    with (out / "chart-review.csv").open(encoding="utf-8-sig") as file:
        names = [row["patient"] for row in csv.DictReader(file)]
    assert names == ["'" + case["patient"] for case in written["review"]] != []

    with sync_playwright() as playwright:
        chromium = os.environ.get("BSIWATCH_TEST_CHROMIUM") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((out / "report.html").as_uri())
        assert (len(requests), page.locator("img").count()) == (1, 0)
        text = page.inner_text("main")
    for words in (NAME.format(0), "names patients", "new@2 ranks patients' hours better"):
        assert words in text
