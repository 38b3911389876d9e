"""The tutorial's shell blocks, run in order in one shell, as a reader would run them."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import clean_environment, eventually, free_port, is_free, stop_group

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
END_OF_BLOCK = "=== end of block ==="


class Transcript:
    """What each of the tutorial's blocks printed, and the folder in which they ran."""

    def __init__(self, folder, blocks, outputs):
        self.folder = folder
        self._outputs = dict(zip(blocks, outputs, strict=True))

    def output_of(self, command):
        """The output of the one block that contains `command`."""
        (output,) = (output for block, output in self._outputs.items() if command in block)
        return output

    def read_json(self, path):
        return json.loads((self.folder / path).read_text())


def run_blocks(blocks, folder, ports):
    """Run the blocks with other ports in place of the tutorial's. Any failed command is fatal."""
    script = "".join(f"{block}echo '{END_OF_BLOCK}'\n" for block in blocks)
    script = re.sub(r"\b800[01]\b", lambda port: str(ports[port[0]]), script)
    environment = clean_environment(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        TMPDIR=str(folder),
        no_proxy="127.0.0.1",
    )
    log = folder / "terminal.log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(timeout=1800) == 0, log.read_text()
        # The tutorial must stop both of the services that it started.
        eventually(lambda: all(map(is_free, ports.values())))
    finally:
        stop_group(shell)
    return log.read_text().split(END_OF_BLOCK)[:-1]


@pytest.fixture(scope="module")
def transcript():
    blocks = re.findall(r"^```sh\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE)
    ports = {"8000": free_port(), "8001": free_port()}
    # The path of tmp_path is too long to hold Redis's Unix socket.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as path:
        folder = Path(path)
        yield Transcript(folder, blocks, run_blocks(blocks, folder, ports))


@pytest.fixture(scope="module")
def model(transcript):
    """The trained bundle's full name."""
    return transcript.read_json("my-model/report.json")["model"]


def test_the_service_starts_in_shadow_mode_with_the_stand_in(transcript):
    ready = json.loads(transcript.output_of("--trial"))
    assert ready["mode"] == "shadow"
    assert ready["model"].startswith("sepsis-stand-in@")


def test_the_patient_is_scored_explained_and_flagged(transcript):
    answer = json.loads(transcript.output_of("/v1/events"))
    assert (answer["accepted"], answer["rejected"]) == (4, [])
    (score,) = answer["scores"]
    assert (score["status"], score["stand_in"]) == ("scored", True)
    assert score["attributions"]["temperature"] > 0
    assert [(flag["kind"], flag["variable"]) for flag in score["flags"]] == [
        ("critical_value", "temperature")
    ]


def test_the_trained_bundle_lacks_only_an_approval(transcript, model):
    assert (transcript.folder / "my-model" / "report.html").is_file()
    listing = transcript.output_of("models promote").rpartition("Mode: shadow")[2]
    champion, challenger = listing.split("challenger")
    assert model in champion
    assert re.findall("not for live mode: (.*)", champion) == [
        "nobody has approved it (bsiwatch models approve)"
    ]
    assert "sepsis-stand-in@" in challenger


def test_the_rehearsal_gives_a_report_with_too_little_evidence(transcript, model):
    assert "Rejected by the service" not in transcript.output_of("bsiwatch replay")
    report = transcript.read_json("shadow-report/report.json")
    assert report["simulated"]
    assert report["decision"]["verdict"] == "insufficient_evidence"
    assert report["decision"]["episodes"] < 20
    assert model in transcript.output_of("bsiwatch report")


def test_live_mode_is_refused_until_the_bundle_is_approved(transcript, model):
    refusal = transcript.output_of("Refused, as expected")
    assert "nobody has approved it" in refusal
    assert "Refused, as expected" in refusal
    assert "Mode: live" in transcript.output_of("models approve")
    score = json.loads(transcript.output_of("/v1/patients/p1/score"))
    assert (score["status"], score["model"], score["mode"]) == ("scored", model, "live")
    assert not score["stand_in"]


def test_the_audit_trail_shows_each_change(transcript):
    output = transcript.output_of("bsiwatch audit")
    assert "Mode: shadow" in output
    for action in ("create_key", "add_model", "promote_model", "approve_model", "set_mode"):
        assert action in output
