"""What commit 06ea367 stored must open whole, and give the answers that it gave."""

import json
import tarfile
import time
from pathlib import Path

import pytest

from tests.released.questions import answers
from tests.support.alerting import septic, shifted_clock
from tests.support.events import at
from tests.support.processes import Service, run

DATA = Path(__file__).parent / "v1" / "data.tar.xz"


def assert_holds(found, expected, where):
    """Later releases may add fields. Numbers may differ as processors do."""
    if isinstance(expected, dict):
        if "probabilityDecimal" in expected:  # The changelog has this upgrade step.
            found["probabilityDecimal"] = found["probabilityRange"]["low"]["value"] / 100
        for name, value in expected.items():
            assert_holds(found[name], value, f"{where}.{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for number, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{number}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=1e-5), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("kept_as", ["folders", "backup"])
def test_the_data_of_version_1_gives_the_same_answers(folder, kept_as):
    with tarfile.open(DATA) as tar:
        tar.extractall(folder, filter="data")
    recorded = json.loads((folder / "answers.json").read_text())
    if kept_as == "backup":
        (folder / "bsiwatch-data").rename(folder / "unused")
        restored = run("restore", folder / "backup", "--data-dir", folder / "bsiwatch-data")
        assert restored.returncode == 0, restored.stderr
    # Kept messages expire by the wall clock.
    environment = shifted_clock(folder, recorded["written_at"] - time.time())

    with Service(folder, "--clock", "events", environment=environment) as service:
        assert_holds(answers(service, recorded["key"]), recorded["answers"], "")

        resent = septic("ill", at(260))
        assert service.post(resent)["duplicates"] == len(resent)
        service.post(septic("ill", at(266.5)) + septic("ill", at(268.5)))
        assert service.get("ill", "alerts")["status"] == "escalated"  # its snooze has run out
