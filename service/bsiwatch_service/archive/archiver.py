"""The archiver: a process beside each service's workers. The one that holds the lease works."""

import asyncio
import gc
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import orjson

from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import SECOND
from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.archive.files import Archive, Fenced
from bsiwatch_service.archive import client as errands
from bsiwatch_service.archive import reader as lookups
from bsiwatch_service.archive.erasure import Erasure
from bsiwatch_service.archive.writer import ArchiveWriter
from bsiwatch_service.errors import RequestError, Unavailable, log, log_failure
from bsiwatch_service.ingest.dead_letters import erase_dead_letters
from bsiwatch_service.loops import repeat
from bsiwatch_service.monitoring.assessor import Assessor
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import ARCHIVE
from bsiwatch_service.store.store import Store

_DRAIN_AT_ENTRIES = 20_000
_JOIN_SECONDS = 600


def run_archiver(settings: Settings, site: SiteMap, redis_url: str) -> None:
    os.nice(15)  # requests come first
    gc.freeze()
    gc.set_threshold(1_000_000)
    asyncio.run(Archiver(settings, site, redis_url).run())


class Archiver:
    def __init__(self, settings: Settings, site: SiteMap, redis_url: str) -> None:
        self._settings = settings
        self._token = 0
        # The service's own Redis has no other service, and so no other archive.
        self._adopting = settings.new_archive or settings.redis_url is None
        self._store = store = Store(RedisClient(redis_url, settings.trial), settings)
        self._archive = archive = Archive.create(settings.archive)
        self._drain = ArchiveWriter(store, archive, self._own_token)
        organisms = CultureRule(organisms=site.organisms)
        self._assessor = Assessor(store, archive, settings, organisms, self._drain.run)
        self._erasure = Erasure(
            store, archive, self._drain, partial(erase_dead_letters, store.client)
        )
        self._drained = self._joined = time.monotonic()
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._trouble: str | None = None

    async def run(self) -> None:
        await asyncio.gather(
            repeat("Holding the archiver's lease", self._hold_lease, 0.5),
            repeat("Archiving", self._as_holder(self._archive_if_due), 0.1),
            repeat("Assessing drift and performance", self._as_holder(self._assess), 2),
            repeat("Taking errands", self._as_holder(self._take_errands), 0.03),
        )

    def _own_token(self) -> int:
        if not self._token:
            raise Fenced("another process is writing the archive")
        return self._token

    def _as_holder(self, work: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
        async def held() -> None:
            try:
                if self._token:
                    await work()
            except Fenced:
                self._token = 0
            except OSError as error:
                self._complain(
                    f"The archive cannot be used: {error.strerror or type(error).__name__}"
                )
                await asyncio.sleep(1)

        return held

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.error("%s", trouble)
        self._trouble = trouble

    async def _hold_lease(self) -> None:
        control = self._store.control
        own = (self._archive.identity or "").encode()
        if self._adopting:
            await control.put({ARCHIVE: own})
        elif (await control.get(ARCHIVE))[0] is None:
            await control.put_if_absent(ARCHIVE, own)
        if (await control.get(ARCHIVE))[0] != own:
            self._token = 0
            self._complain(
                f"This Redis drains to another archive than {self._settings.archive}, so this "
                "replica cannot take over the archiving. Give all the same --archive-dir or, if "
                "that one is lost, start once with --new-archive"
            )
            return
        self._adopting = False
        above = self._token or self._archive.position().token
        self._token = await self._store.hold_lease(errands.LEASE, above)

    async def _archive_if_due(self) -> None:
        wait = self._settings.archive_seconds
        if time.monotonic() - self._drained < wait:
            await asyncio.sleep(min(wait, 1))
            if sum(await self._store.journal.lengths()) < _DRAIN_AT_ENTRIES:
                return
        began = time.monotonic()
        wall = wall_time()
        await self._drain.run()
        await self._store.monitoring.put({"archived_until": b"%d" % wall})
        if self._trouble:
            log.info("The archive is being written again")
        self._drained = began
        self._trouble = None
        if began - self._joined > _JOIN_SECONDS:
            self._joined = began
            async with self._drain.lock:
                await asyncio.to_thread(self._archive.join_small_files)

    async def _assess(self) -> None:
        began = time.monotonic()
        try:
            await self._assessor.assess_all()
        finally:  # a replay closes hours without pause, and must not be slowed by this
            await asyncio.sleep(min(20 * (time.monotonic() - began), 600))

    async def _take_errands(self) -> None:
        for name, packed in (await self._store.errands.all()).items():
            if name not in self._under_way:
                self._under_way[name] = asyncio.create_task(self._run_errand(name, packed))

    async def _run_errand(self, name: str, packed: bytes) -> None:
        kind, arguments = orjson.loads(packed)
        awaited = wall_time() - int(name.partition("-")[0]) < errands.TIMEOUT_SECONDS * SECOND
        try:
            answer = (
                await self._outcome(name, kind, arguments) if awaited or kind == "erase" else None
            )
            if answer and awaited:
                await self._store.answers.put(name.encode(), orjson.dumps(answer), 30)
            if kind == "erase" and answer and answer[0] != 200:
                await asyncio.sleep(5)  # and again, until it is done
            else:
                await self._store.errands.remove(name)
                await asyncio.sleep(2)  # a read from before the removal may still list it
        except (Unavailable, Fenced):
            pass  # it is still listed, for whoever holds the lease
        finally:
            del self._under_way[name]

    async def _outcome(self, name: str, kind: str, arguments: dict[str, Any]) -> tuple[int, Any]:
        try:
            return 200, await self._do(name, kind, arguments)
        except Fenced:
            raise
        except RequestError as error:
            return error.status, str(error)
        except (OSError, BsiwatchError) as error:
            cause = getattr(error, "strerror", None) or error
            return Unavailable.status, f"the archive cannot be used: {cause}"
        except Exception as error:
            log_failure(f"The errand {kind}", error)
            return 500, "an internal error, which has been logged"

    async def _do(self, name: str, kind: str, arguments: dict[str, Any]) -> Any:
        async def remember(state: dict[str, Any]) -> None:
            await self._store.errands.put({name: orjson.dumps((kind, state))})

        match kind:
            case "assess":
                return await self._assessor.assess(arguments["report"], whatever_is_new=True)
            case "freeze":
                return await self._assessor.freeze(**arguments)
            case "erase":
                return await self._erasure.run(arguments, remember)
        await self._drain.run()
        if kind == "drain":
            return {"batch": self._archive.last_batch()}
        named = arguments.pop("patient")
        identifiers = named and await self._store.merges.identifiers(Patient(*named))
        read: Callable[..., object] = (
            lookups.read_history if kind == "history" else lookups.read_audit
        )
        return await asyncio.to_thread(read, self._archive, identifiers, **arguments)
