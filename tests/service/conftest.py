import tempfile
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.processes import Service


@pytest.fixture(scope="session")
def service():
    """With every default, so on the wall clock. Tests share it, each with its own patients."""
    with tempfile.TemporaryDirectory() as folder, Service(folder) as running:
        yield running


@pytest.fixture
def replaying(folder):
    with Service(folder, "--clock", "events") as running:
        yield running


@pytest.fixture
def patient():
    return uuid.uuid4().hex


@pytest.fixture
def ago():
    now = datetime.now(UTC)
    return lambda hours: (now - timedelta(hours=hours)).isoformat()
