"""The archiver: a process beside each service's workers. The one that holds the lease works."""

import asyncio
import gc
import os
import time
from typing import Any, assert_never

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.archive.files import Archive, Fenced
from bsiwatch_service.archive.client import LEASE, RequestKind
from bsiwatch_service.archive.erasure import Eraser, SaveProgress
from bsiwatch_service.archive.journal import Journal
from bsiwatch_service.archive.requests import RequestServer
from bsiwatch_service.archive.writer import ArchiveWriter
from bsiwatch_service.errors import log
from bsiwatch_service.loops import Work, repeat
from bsiwatch_service.monitoring.assessor import Assessor
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import control_store, monitoring_store
from bsiwatch_service.store.keys import ARCHIVE
from bsiwatch_service.store.lease import Lease

_DRAIN_AT_ENTRIES = 20_000
_JOIN_SECONDS = 600


def run_archiver(settings: Settings, site: SiteMap, redis_url: str) -> None:
    os.nice(15)  # Requests come first.
    gc.freeze()
    gc.set_threshold(1_000_000)
    asyncio.run(Archiver(RedisClient(redis_url, settings.trial), settings, site).run())


class Archiver:
    """Drains the journal, assesses drift and performance, and answers workers' requests."""

    def __init__(self, client: RedisClient, settings: Settings, site: SiteMap) -> None:
        self._client = client
        self._settings = settings
        self._lease = Lease(client, LEASE)
        # The service's own Redis has no other service, and so no other archive.
        self._adopting = settings.new_archive or settings.redis_url is None
        self._archive = Archive.create(settings.archive)
        self._writer = ArchiveWriter(client, self._archive)
        self._assessor = Assessor(client, self._writer, settings, site)
        self._drained = self._joined = time.monotonic()
        self._trouble: str | None = None

    async def run(self) -> None:
        requests = RequestServer(self._client, self._handle)
        await asyncio.gather(
            repeat("Holding the archiver's lease", self._hold_lease, 0.5),
            repeat("Archiving", self._as_holder(self._archive_if_due), 0.1),
            repeat("Assessing drift and performance", self._as_holder(self._assess), 2),
            repeat("Taking workers' requests", self._as_holder(requests.take_new), 0.03),
        )

    def _as_holder(self, work: Work) -> Work:
        async def held() -> None:
            try:
                if self._writer.token:
                    await work()
            except Fenced:
                self._writer.token = 0
            except OSError as error:
                cause = error.strerror or type(error).__name__
                self._log_once(f"The archive cannot be used: {cause}")
                await asyncio.sleep(1)

        return held

    def _log_once(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.error("%s", trouble)
        self._trouble = trouble

    async def _hold_lease(self) -> None:
        control = control_store(self._client)
        identity = (self._archive.identity or "").encode()
        if self._adopting:
            await control.put({ARCHIVE: identity})
        elif await control.get(ARCHIVE) == [None]:
            await control.put_if_absent(ARCHIVE, identity)
        if await control.get(ARCHIVE) != [identity]:
            self._writer.token = 0
            self._log_once(
                f"This Redis drains to another archive than {self._settings.archive}, so this "
                "replica cannot take over the archiving. Give all the same --archive-dir or, if "
                "that one is lost, start once with --new-archive"
            )
            return
        self._adopting = False
        above = self._writer.token or self._archive.position().token
        self._writer.token = await self._lease.hold(above)

    async def _archive_if_due(self) -> None:
        wait = self._settings.archive_seconds
        if time.monotonic() - self._drained < wait:
            await asyncio.sleep(min(wait, 1))
            if await Journal(self._client).length() < _DRAIN_AT_ENTRIES:
                return
        began = time.monotonic()
        archived_until = wall_time()
        await self._writer.drain()
        await monitoring_store(self._client).put({"archived_until": b"%d" % archived_until})
        if self._trouble:
            log.info("The archive is being written again")
        self._drained = began
        self._trouble = None
        if began - self._joined > _JOIN_SECONDS:
            self._joined = began
            async with self._writer.lock:
                await asyncio.to_thread(self._archive.join_small_files)

    async def _assess(self) -> None:
        began = time.monotonic()
        try:
            await self._assessor.assess("drift")
            await self._assessor.assess("performance")
        finally:  # A replay closes hours without pause, and must not be slowed by this.
            await asyncio.sleep(min(20 * (time.monotonic() - began), 600))

    async def _handle(
        self, kind: RequestKind, arguments: dict[str, Any], save: SaveProgress
    ) -> object:
        match kind:
            case "drain":
                await self._writer.drain()
                return {"batch": self._archive.last_batch()}
            case "assess":
                await self._assessor.assess(arguments["report"], on_new_records=True)
                return None
            case "freeze":
                return await self._assessor.freeze(**arguments)
            case "erase":
                return await Eraser(self._client, self._writer).erase(arguments, save)
            case _:
                assert_never(kind)
