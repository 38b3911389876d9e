import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.events import admission, vitals
from tests.support.processes import BSIWATCH, Service, eventually, free_port, run

ROOT = Path(__file__).parents[2]
# Runs the built wheel's code, as if no training library were installed.
WITHOUT_TRAINING = """
import sys
sys.path.insert(0, sys.argv.pop(1))
from importlib.machinery import PathFinder
find, absent = PathFinder.find_spec, ("torch", "onnx", "catboost", "sklearn", "shap", "pandas")
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
import bsiwatch, bsiwatch_cli.main
assert bsiwatch.__file__.startswith(sys.path[0])
bsiwatch_cli.main.main()
"""


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", out, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(out.glob("*.whl"))) as wheel:
        wheel.extractall(out / "site")
    return [sys.executable, "-c", WITHOUT_TRAINING, str(out / "site")]


def test_the_wheels_demo_runs_without_torch(from_wheel, folder):
    with Service(folder, "--days", 3, program=[*from_wheel, "demo"]) as demo:
        eventually(lambda: "Ctrl-C" in demo.log.read_text())
        assert f"{demo.url}/docs" in demo.log.read_text()
        assert "Needs a look" in demo.http.get("/", follow_redirects=True).text
        assert demo.http.get("/static/pages.css").status_code == 200
        patients = demo.http.get("/v1/census").json()["patients"]
        assert sum(each["status"] == "scored" for each in patients) >= 12
        assert all(each["location"] == "Simulated ICU" for each in patients)
        longest = max(patients, key=lambda each: each["icu_hour"])
        hourly = demo.get(longest["patient"], "history", official=True)["scores"]
        assert len(hourly) >= longest["icu_hour"] - 1 > 48
        demo.process.terminate()
        assert demo.process.wait() == 0
    assert not list(folder.glob("bsiwatch-demo-*"))


def test_training_without_its_extra_says_what_to_install(from_wheel, tmp_path):
    command = [*from_wheel, "train", tmp_path, "--out", tmp_path / "bundle"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "[train] extra" in done.stderr) == (1, True)


def test_help_loads_no_heavy_library():
    command = [BSIWATCH[0], "-X", "importtime", *BSIWATCH[1:], "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(r"\| +(numpy|pydantic|fastapi|onnxruntime)$", imported, re.MULTILINE)


def test_the_readme_python_example_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out.startswith("scored 0.")


@pytest.fixture
def events(tmp_path):
    path = tmp_path / "events.ndjson"
    path.write_text("\n".join(map(json.dumps, [admission(), *vitals()])))
    return path


def test_failures_are_one_clear_line(events, tmp_path):
    out, nobody = tmp_path / "scores.csv", f"http://127.0.0.1:{free_port()}"
    (tmp_path / "empty").mkdir()
    for arguments, words in [
        (("score", tmp_path / "absent", "--out", out), "does not exist"),
        (("score", tmp_path / "empty", "--out", out), "is not a source"),
        (("score", events, "--out", out, "--model", "absent"), "nor a shipped bundle"),
        (("score", events, "--out", events), "written as CSV"),
        (("score", events, "--out", tmp_path / "empty"), "is a folder"),
        (("replay", events, "--key", "k", "--url", nobody), "cannot be reached"),
        (("replay", events, "--key", "k", "--url", "localhost"), "is not an address"),
    ]:
        done = run(*arguments)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
        assert words in done.stderr


def test_replay_reports_a_wrong_key_and_a_wrong_clock(events, folder):
    with Service(folder) as service:
        assert "401" in run("replay", events, "--url", service.url, "--key", "wrong").stderr
        done = run("replay", events, "--url", service.url, BSIWATCH_KEY=service.key)
    assert "7 were older than the service's retention" in done.stdout


def test_inspect_shows_one_tables_events_and_rejections(tmp_path):
    rows = ["7;2026-03-02 09:00;glucose;10,5;mmol/L", "7;2026-03-02 09:00;mood;1;1"]
    (tmp_path / "labs.csv").write_text("\n".join(["Patient;Time;Variable;Value;Unit", *rows]))
    shown = json.loads(run("inspect", tmp_path / "labs.csv", "--timezone", "UTC", "--json").stdout)
    assert [(each["value"], each["unit"]) for each in shown["events"]] == [(189.168, "mg/dL")]
    assert shown["rejected"] == [{"file": "labs.csv", "row": 3, "reason": "unknown variable mood"}]
