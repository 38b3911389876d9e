"""Erasing one patient from Redis, its files and the archive, in steps that can be run again."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import orjson

from bsiwatch.clinical.events import Patient
from bsiwatch.formats.archive.files import BeingRead
from bsiwatch_service.archive.journal import Journal
from bsiwatch_service.archive.writer import ArchiveWriter
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.ingest.dead_letters import erase_dead_letters
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import HashStore, control_store, until_polled
from bsiwatch_service.store.keys import PatientKeys
from bsiwatch_service.store.persistence import rewrite_files

# This stores how far an erasure has come, in place of the request that asked for it.
SaveProgress = Callable[[dict[str, Any]], Awaitable[None]]
_MAX_ATTEMPTS = 300


class Eraser:
    """Erases patients. It runs in the archiver, which alone may change the archive."""

    def __init__(self, client: RedisClient, writer: ArchiveWriter) -> None:
        self._client = client
        self._writer = writer

    async def erase(self, state: dict[str, Any], save: SaveProgress) -> dict[str, Any]:
        """Go on with an erasure, and return how much it removed.

        `state` starts with `by` and `patient`. By the last step it names no patient any more.
        """
        by = state["by"]
        if "patient" in state:
            identifiers = await MergeStore(self._client).identifiers(Patient(*state["patient"]))
            state = {"by": by, "identifiers": list(map(tuple, identifiers))}
            await save(state)
        if "identifiers" in state:
            counts = await self._remove([Patient(*pair) for pair in state["identifiers"]])
            state = {"by": by, "counts": counts}
            await save(state)
            await AuditLog(self._client).change(by, "erase_patient", counts)
        await rewrite_files(self._client)
        return dict(state["counts"])

    async def _remove(self, identifiers: list[Patient]) -> dict[str, int]:
        client = self._client
        patients = list(map(PatientKeys, identifiers))
        await self._remove_from_transactions(identifiers)
        await client.run(_removal(patients))
        await control_store(client).put({keys.ERASURES: b"%d" % wall_time()})
        # After this wait, whatever was under way for them has reached the journal.
        await until_polled()
        await client.run(_removal(patients))
        messages = await erase_dead_letters(client, identifiers)
        await self._writer.drain()
        await Journal(client).repack(
            {keys.COMMON, *(patient_keys.partition for patient_keys in patients)}
        )
        rows = await self._remove_from_archive(identifiers)
        return {"identifiers": len(identifiers), "archive_rows": rows, "kept_messages": messages}

    async def _remove_from_archive(self, identifiers: list[Patient]) -> int:
        for _ in range(_MAX_ATTEMPTS):
            async with self._writer.lock:
                with suppress(BeingRead):
                    return await asyncio.to_thread(self._writer.archive.erase, identifiers)
            await asyncio.sleep(0.1)
        raise Unavailable("the archive is being read; the erasure goes on once it is free")

    async def _remove_from_transactions(self, identifiers: list[Patient]) -> None:
        def is_erased(named: dict[str, Any]) -> bool:
            return (named.get("authority", ""), named.get("patient")) in identifiers

        unfinished = HashStore(self._client, keys.UNFINISHED)
        for name, packed in (await unfinished.all()).items():
            events = orjson.loads(packed)
            others = [
                event
                for event in events
                if not (is_erased(event) or is_erased(event.get("into", {})))
            ]
            if others != events:
                await unfinished.put({name: orjson.dumps(others)})


def _removal(patients: Sequence[PatientKeys]) -> list[Command]:
    commands: list[Command] = []
    for patient_keys in patients:
        commands.append((b"UNLINK", *patient_keys.keys()))
        commands += [
            (b"ZREM", index, patient_keys.member) for index in patient_keys.partition.indexes
        ]
        commands += [
            (b"ZREM", keys.MERGING, patient_keys.member),
            (b"HDEL", keys.MERGED, patient_keys.member),
        ]
    return commands
