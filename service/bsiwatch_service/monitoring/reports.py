"""What the archiver last found, as any worker reads it."""

from typing import Any, Literal

import orjson

from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.hashes import monitoring_store

ReportName = Literal["drift", "performance"]


class MonitoringReports:
    """Reads the reports that the archiver's `Assessor` has stored."""

    def __init__(self, client: RedisClient, clock: Clock, archiver: ArchiverClient) -> None:
        self._stored = monitoring_store(client)
        self._clock = clock
        self._archiver = archiver

    async def stored(self, name: ReportName) -> dict[str, Any] | None:
        """Return the last report at once, or None before the first."""
        (document,) = await self._stored.get(name)
        return None if document is None else dict(orjson.loads(document))

    async def latest(self, name: ReportName) -> dict[str, Any]:
        """Return the last report. A replay outruns the assessor, so it waits for a new one."""
        if self._clock.follows_events or (report := await self.stored(name)) is None:
            await self._archiver.ask("assess", report=name)
            report = await self.stored(name)
        return report or {}
