"""The last commit, installed as users install it. Run by scripts/check-install."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.using import use
from tests.support.processes import Service, clean_environment

ROOT = Path(__file__).parents[2]
PACKAGES = ("core", "model_export", "training", "service", "cli")


def call(*command, cwd):
    environment = {k: v for k, v in clean_environment().items() if k != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    call("git", "clone", "--quiet", ROOT, folder, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_install_works_away_from_the_checkout(source, clone, folder):
    """The wheel gets the tested versions of its libraries, and the git URL the newest."""
    if source == "wheel":  # by way of the source distribution
        call(sys.executable, "-m", "build", "--outdir", folder / "dist", clone, cwd=folder)
        wanted = ["--constraint", clone / "constraints.txt", *folder.glob("dist/*.whl")]
    else:
        wanted = [f"git+{clone.as_uri()}"]
    call(sys.executable, "-m", "venv", "venv", cwd=folder)
    python, bsiwatch = folder / "venv/bin/python", folder / "venv/bin/bsiwatch"
    call(python, "-m", "pip", "install", *wanted, cwd=folder)

    (installed,) = folder.glob("venv/lib/*/site-packages")
    tracked = call("git", "ls-files", *PACKAGES, cwd=clone).splitlines()
    assert [name for name in tracked if not (installed / name.partition("/")[2]).exists()] == []
    assert not (installed / "torch").exists()

    for name in (each.name for each in (clone / "core/bsiwatch/bundles").glob("*/")):
        call(python, "-c", f"import bsiwatch; bsiwatch.load({name!r})", cwd=folder)
    call(bsiwatch, "simulate", "--out", "tables", "--stays", 5, cwd=folder)
    call(bsiwatch, "score", "tables", "--out", "scores.csv", cwd=folder)
    assert ",scored," in (folder / "scores.csv").read_text().replace('"', "")

    serve = {"program": [bsiwatch, "serve"], "environment": {"PYTHONPATH": ""}}
    with Service(folder, "--clock", "events", **serve) as service:
        history = use(service)
        call(bsiwatch, "report", "--out", "report", cwd=folder)
        assert "<h1" in (folder / "report/report.html").read_text()
        assert json.loads(call(bsiwatch, "backup", "--out", "copy", "--json", cwd=folder))["bytes"]
    call(bsiwatch, "restore", "copy", "--data-dir", "second/bsiwatch-data", cwd=folder)
    with Service(folder / "second", "--clock", "events", **serve) as service:
        assert service.get("p1", "history") == history
