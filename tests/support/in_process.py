"""A worker and an archiver in the test's own event loop, on a real Redis."""

import asyncio
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.scoring.bundle import open_bundle
from bsiwatch_service.app import create_app
from bsiwatch_service.archiver import Archiver
from bsiwatch_service.models.cache import files_of
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.worker import Services, WorkerConfig, run_worker
from tests.support.processes import KEY


class Worker(NamedTuple):
    services: Services
    http: httpx.AsyncClient

    async def post(self, events):
        response = await self.http.post("/v1/events", json={"events": events})
        assert response.status_code == 200, response.text
        return response.json()

    async def get(self, path, **query):
        response = await self.http.get(path, params=query)
        assert response.status_code == 200, response.text
        return response


@asynccontextmanager
async def worker_on(url, folder, site=None, clock="events", **options):
    folder.mkdir(exist_ok=True)
    settings = Settings(data_dir=folder, redis_url=url, clock=clock, **options)
    config = WorkerConfig(
        settings, site or SiteMap(), [files_of(open_bundle(settings.model))], url, KEY
    )
    app = create_app(config)
    async with run_worker(config) as services:

        async def with_state(scope, receive, send):
            await app(scope | {"state": {"services": services}}, receive, send)

        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(with_state),
            base_url="http://bsiwatch.test",
            headers={"Authorization": f"Bearer {KEY}"},
        ) as http:
            yield Worker(services, http)


@asynccontextmanager
async def archiver_of(worker):
    settings = worker.services.one(Settings)
    client = RedisClient(settings.redis_url.get_secret_value())
    task = asyncio.create_task(Archiver(client, settings, SiteMap()).run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        await client.close()


async def until(check):
    """Wait for `check` to give a true value. The limit only keeps a broken test from hanging."""
    async with asyncio.timeout(60):
        while not (result := await check()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return result
