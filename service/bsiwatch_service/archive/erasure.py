"""Erasing one patient from Redis, its files and the archive, in steps that can be run again."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import orjson

from bsiwatch.clinical.events import Patient
from bsiwatch.formats.archive.files import Archive, BeingRead
from bsiwatch_service.archive.writer import ArchiveWriter
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.store import keys
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import until_polled
from bsiwatch_service.store.keys import PatientKeys
from bsiwatch_service.store.persistence import remove_patients, rewrite_files
from bsiwatch_service.store.store import Store

# Keeps how far an erasure has come, in place of the errand that asked for it.
Remember = Callable[[dict[str, Any]], Awaitable[None]]
_TRIES = 300


class Erasure:
    def __init__(
        self,
        store: Store,
        archive: Archive,
        drain: ArchiveWriter,
        erase_messages: Callable[[Sequence[Patient]], Awaitable[int]],
    ) -> None:
        self._store = store
        self._archive = archive
        self._drain = drain
        self._erase_messages = erase_messages

    async def run(self, state: dict[str, Any], remember: Remember) -> dict[str, Any]:
        """`state` starts with `by` and `patient`. By the rewrite it names no patient any more."""
        by = state["by"]
        if "patient" in state:
            identifiers = await self._store.merges.identifiers(Patient(*state["patient"]))
            await remember(state := {"by": by, "identifiers": [tuple(e) for e in identifiers]})
        if "identifiers" in state:
            counts = await self._remove([Patient(*each) for each in state["identifiers"]])
            await remember(state := {"by": by, "counts": counts})
            await AuditLog(self._store.journal).change(by, "erase_patient", counts)
        await rewrite_files(self._store.client)
        return dict(state["counts"])

    async def _remove(self, identifiers: list[Patient]) -> dict[str, int]:
        store = self._store
        places = list(map(PatientKeys, identifiers))
        await self._leave_out_of_transactions(identifiers)
        await remove_patients(store.client, places)
        await store.control.put({keys.ERASURES: b"%d" % wall_time()})
        await until_polled()  # and so what was under way for them has reached the journal
        await remove_patients(store.client, places)
        messages = await self._erase_messages(identifiers)
        await self._drain.run()
        await store.journal.repack({keys.COMMON, *(place.partition for place in places)})
        rows = await self._from_archive(identifiers)
        return {"identifiers": len(identifiers), "archive_rows": rows, "kept_messages": messages}

    async def _from_archive(self, identifiers: list[Patient]) -> int:
        for _ in range(_TRIES):
            async with self._drain.lock:
                with suppress(BeingRead):
                    return await asyncio.to_thread(self._archive.erase, identifiers)
            await asyncio.sleep(0.1)
        raise Unavailable("the archive is being read; the erasure goes on once it is free")

    async def _leave_out_of_transactions(self, identifiers: list[Patient]) -> None:
        def theirs(named: dict[str, Any]) -> bool:
            return (named.get("authority", ""), named.get("patient")) in identifiers

        for name, packed in (await self._store.unfinished.all()).items():
            events = orjson.loads(packed)
            others = [e for e in events if not theirs(e) and not theirs(e.get("into", {}))]
            if others != events:
                await self._store.unfinished.put({name: orjson.dumps(others)})
