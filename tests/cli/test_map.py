"""`bsiwatch map`, and `inspect` with the draft that it writes."""

import pytest
from typer.testing import CliRunner

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli.main import create_app
from tests.support.messages import obx, oru


def bsiwatch(*arguments):
    unset = {"BSIWATCH_SITE_MAP": None, "BSIWATCH_TIMEZONE": None}
    app = create_app(with_serve_options=False)
    return CliRunner().invoke(app, list(map(str, arguments)), env=unset, catch_exceptions=False)


@pytest.fixture
def feed(tmp_path):
    file = tmp_path / "feed.txt"
    file.write_text(oru(obx("HF^Puls^L", 80, "/min"), obx("2345-7^^LN", 100, "yards")))
    return file


def test_a_confirmed_draft_serves_inspect(feed, tmp_path):
    site = tmp_path / "site.toml"
    assert "1 listed, 1 with a suggestion" in bsiwatch("map", feed, "--out", site).stdout
    assert "Events: 0" in bsiwatch("inspect", feed, "--site-map", site).stdout
    site.write_text(site.read_text().replace('# "L|HF"', '"L|HF"'))
    shown = bsiwatch("inspect", feed, "--site-map", site).stdout
    assert "1  heart_rate" in shown
    assert "[code LN|2345-7]" in shown


def test_a_file_is_replaced_only_by_force_and_never_by_a_failure(feed, tmp_path):
    (site := tmp_path / "site.toml").write_text('decimal = ","')
    with pytest.raises(BsiwatchError, match="--force"):
        bsiwatch("map", feed, "--out", site)
    with pytest.raises(BsiwatchError, match="does not exist"):
        bsiwatch("map", tmp_path / "absent", "--out", site, "--force")
    assert site.read_text() == 'decimal = ","'
    bsiwatch("map", feed, "--out", site, "--site-map", site, "--force")
    assert {'decimal = ","', "[codes]"} <= set(site.read_text().splitlines())
