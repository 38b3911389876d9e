import pytest

from bsiwatch.simulation.tables import write_tables


@pytest.fixture(scope="session")
def ward(tmp_path_factory):
    """Simulated site tables with just enough infections to train on."""
    folder = tmp_path_factory.mktemp("simulated") / "site"
    write_tables(folder, 900, "site")
    return folder
