from pathlib import Path

import pytest
from typer.testing import CliRunner

from bsiwatch_cli.main import create_app
from bsiwatch_service import server
from scripts import reference


@pytest.mark.parametrize(("name", "content"), reference.pages().items(), ids=reference.pages())
def test_the_reference_is_current(name, content):
    assert (reference.FOLDER / name).read_text() == content, "run `make reference`"


def test_a_flag_wins_over_its_variable_and_no_secret_has_one(monkeypatch):
    served = []
    monkeypatch.setattr(server, "serve", served.append)
    variables = {"BSIWATCH_PORT": "1", "BSIWATCH_WORKERS": "3", "BSIWATCH_MLLP_ALLOW": "10.0.0.0/8"}
    flags = "serve --port 2 --trial --challenger a --challenger b --data-dir here"
    assert CliRunner().invoke(create_app(), flags, env=variables).exit_code == 0
    (settings,) = served
    assert (settings.port, settings.workers, settings.trial) == (2, 3, True)
    assert (settings.challenger, settings.archive) == (("a", "b"), Path("here/archive"))
    assert list(map(str, settings.mllp_allow)) == ["10.0.0.0/8"]
    assert CliRunner().invoke(create_app(), ["serve", "--admin-key", "k"]).exit_code == 2
