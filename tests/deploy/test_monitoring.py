"""The alert rules and the dashboard, against a real Prometheus that scrapes a simulated ward."""

import json
import re
import subprocess
import time
from pathlib import Path

import httpx
import pytest
import yaml

from bsiwatch.clinical.events import Observation, known_at
from bsiwatch.clinical.times import DAY, parse_time
from bsiwatch.simulation import course
from bsiwatch.simulation.ward import LOCATION, simulate_ward
from bsiwatch_cli.client import Client
from tests.support.bundles import site_bundle
from tests.support.processes import Service, eventually, free_port, run, stop_group

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PROMETHEUS = ROOT / "deploy" / "prometheus"
GROUPS = yaml.safe_load((PROMETHEUS / "rules.yml").read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/bsiwatch.json").read_text())
QUERIES = [
    (panel["title"], target["expr"], target.get("legendFormat", ""))
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
]
CHARTED = ("heart_rate", "map", "respiratory_rate", "temperature", "glucose")  # for speed
START = parse_time("2026-03-02T00:00:00Z")


def test_the_rules_pass_their_cases():
    command = ["promtool", "test", "rules", *HERE.glob("*_test.yml")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_case_and_a_row_in_the_runbook():
    cases = "".join(each.read_text() for each in HERE.glob("*_test.yml"))
    assert set(re.findall(r"Bsiwatch\w+", cases)) == set(RULES)
    rows = re.findall(r"^\| `(Bsiwatch\w+)` \| (\w+)", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert dict(rows) == {name: rule["labels"]["severity"] for name, rule in RULES.items()}


@pytest.fixture(scope="module")
def ward(tmp_path_factory, catalogue):
    """A baseline, a challenger, and a last day on which glucose is in the wrong unit."""
    folder = tmp_path_factory.mktemp("ward")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(course, "_DAILY_INFECTION_RISK", 0.3)  # so that few days give figures
        events = simulate_ward(catalogue, 24, START, START + 25 * DAY)
    events = [each for each in events if getattr(each, "variable", "glucose") in CHARTED]
    sound = [each for each in events if known_at(each) < START + 24 * DAY]
    broken = [
        each._replace(millionths=each.millionths // 18) if _is_glucose(each) else each
        for each in events[len(sound) :]
    ]
    challenger = site_bundle(folder / "bundle", shift=0.5).folder
    with (
        Service(
            folder, "--clock", "events", "--challenger", challenger, "--archive-seconds", 5
        ) as service,
        Client(service.url, service.key, catalogue) as client,
    ):
        list(client.post(sound))
        client.call("POST", "/v1/monitoring/baseline")
        list(client.post(broken))
        client.call("GET", "/v1/monitoring/drift")
        service.data = ["--data-dir", folder / "bsiwatch-data"]
        assert run("backup", "--out", folder / "backup", *service.data).returncode == 0
        yield service


def _is_glucose(event):
    return isinstance(event, Observation) and event.variable == "glucose"


@pytest.fixture(scope="module")
def query(ward, tmp_path_factory):
    """The shipped configuration, sped up. The service is scraped by two names, as two replicas."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    (folder / "key").write_text(run("keys", "create", "p", "--role", "monitor", *ward.data).stdout)
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / each) for each in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["authorization"]["credentials_file"] = str(folder / "key")
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{ward.port}"], "labels": {"instance": name}} for name in "ab"
    ]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    server = subprocess.Popen(
        ["prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"], start_new_session=True
    )
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def ask(expression):
        answer = http.post("/api/v1/query", data={"query": expression}).json()
        assert answer["status"] == "success", (expression, answer)
        return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

    def has_rates():
        time.sleep(0.3)
        ward.post([])
        return len(ask('rate(bsiwatch_request_seconds_count{route="/v1/events"}[5m]) > 0')) == 2

    try:
        eventually(lambda: http.get("/-/ready").is_success)
        eventually(has_rates)
        eventually(lambda: ask('ALERTS{alertstate="firing"}'))
        yield ask
    finally:
        http.close()
        stop_group(server)


def test_every_query_of_the_dashboard_has_figures_and_its_legends_labels(query):
    for title, expression, metadata in QUERIES:
        found = query(expression.replace("$__rate_interval", "5m"))
        assert found, f"{title} is empty"
        for labels, value in found:
            assert value == value, f"{title} is NaN"
            assert set(re.findall(r"{{(\w+)}}", metadata)) <= set(labels), title
            assert "instance" not in labels, f"{title} is shown once for each replica"


def test_two_replicas_do_not_double_a_gauge(query, ward):
    (patients,) = (expression for title, expression, _ in QUERIES if title == "Patients")
    (line,) = re.findall(r"^bsiwatch_active_patients (.*)", ward.http.get("/metrics").text, re.M)
    assert query(patients) == [({}, float(line))]


def test_every_metric_that_a_rule_names_is_scraped(query):
    named = set(re.findall(r"bsiwatch_\w+", " ".join(rule["expr"] for rule in RULES.values())))
    assert [name for name in sorted(named) if not query(name)] == []


def test_the_wrong_unit_pages_once_and_nothing_but_drift_is_raised(query):
    raised = [labels for labels, _ in query("ALERTS")]
    glucose = [each for each in raised if each.get("variable") == "glucose"]
    assert {each["unit"] for each in glucose} == {LOCATION}
    assert len(glucose) == len({each["kind"] for each in glucose})
    assert {e["alertname"] for e in raised if e["alertstate"] == "firing"} == {"BsiwatchDrift"}
