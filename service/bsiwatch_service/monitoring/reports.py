"""What the archiver last found, as any worker reads it."""

from collections.abc import Mapping
from typing import Any, Literal

import orjson

from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.store.keys import FAULTS
from bsiwatch_service.store.store import Store

ReportName = Literal["drift", "performance"]


class MonitoringReports:
    def __init__(self, store: Store, errands: ArchiverClient) -> None:
        self._store = store
        self._errands = errands
        self.faulty_units: frozenset[str] = frozenset()

    def follow(self, control: Mapping[str, bytes]) -> None:
        self.faulty_units = frozenset(orjson.loads(control.get(FAULTS, b"[]")))

    async def stored(self, name: ReportName) -> dict[str, Any] | None:
        """At once. None until the first assessment."""
        (document,) = await self._store.monitoring.get(name)
        return None if document is None else dict(orjson.loads(document))

    async def latest(self, name: ReportName) -> dict[str, Any]:
        """A replay outruns the hourly assessment, so under the events clock this waits for one."""
        if self._store.clock.follows_events or (found := await self.stored(name)) is None:
            await self._errands.ask("assess", report=name)
            found = await self.stored(name)
        return found or {}
