import pytest

from tests.support.in_process import worker_on
from tests.support.processes import RedisServer


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def redis(folder):
    with RedisServer(folder / "redis") as server:
        yield server


@pytest.fixture
async def worker(redis, folder):
    async with worker_on(redis.url, folder / "a") as running:
        yield running
