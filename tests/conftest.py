import os
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import bsiwatch
from bsiwatch.clinical.catalogue import load_catalogue

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def catalogue():
    return load_catalogue()


@pytest.fixture(scope="session")
def scorer():
    return bsiwatch.load()


@pytest.fixture
def folder():
    """Like tmp_path, but short enough to hold a Unix socket."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


@pytest.fixture(scope="session")
def shared_data():
    path = Path(os.environ.get("BSIWATCH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not path.is_dir():
        pytest.skip(f"no real data in {path}: set BSIWATCH_TEST_DATA")
    return path


@pytest.fixture(scope="session")
def real_stays(shared_data, tmp_path_factory):
    """Forty real stays from each PhysioNet 2019 hospital."""
    out = tmp_path_factory.mktemp("physionet")
    for hospital in "AB":
        with tarfile.open(shared_data / "physionet2019" / f"training_set{hospital}.tar.xz") as tar:
            for member in islice((each for each in tar if each.isfile()), 40):
                tar.extract(member, out, filter="data")
    return out


def pytest_collection_modifyitems(items):
    """The longest files first, so that no worker is left running one alone at the end."""
    slow = ("test_train.py", "test_loop.py", "test_tutorial.py", "test_no_skew.py")
    items.sort(key=lambda item: item.path.name not in slow)
