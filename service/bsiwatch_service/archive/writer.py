"""Moving the journal's entries to the archive, each exactly once.

The archive itself says how far it has read, and commits that with each batch. A journal is trimmed
only afterwards, so a crash at any point leaves at worst some entries that are skipped as read.
"""

import asyncio
import secrets
from collections.abc import Callable

from bsiwatch.formats.archive.files import Archive, Extent
from bsiwatch.scoring.bundle import MANIFEST
from bsiwatch_service.archive.journal import JournalEntry
from bsiwatch_service.archive.rows import tables_of
from bsiwatch_service.store.keys import JOURNAL, Partition
from bsiwatch_service.store.store import Store

_BATCH_BYTES = 8 * 2**20
_ENTRY_BATCH_SIZE = 200


class ArchiveWriter:
    def __init__(self, store: Store, archive: Archive, token: Callable[[], int]) -> None:
        self._store = store
        self._archive = archive
        self._token = token
        self.lock = asyncio.Lock()  # held by whatever changes the archive's files
        self._models: set[str] = set()

    async def run(self) -> None:
        """Afterwards, all that the journal held when this was called is in the archive alone."""
        async with self.lock:
            if not (ends := await self._store.journal.ends()):
                return
            # A Redis that starts empty has new journals, which the old cursors say nothing about.
            await self._store.control.put_if_absent(JOURNAL, secrets.token_hex(8).encode())
            journal = ((await self._store.control.get(JOURNAL))[0] or b"").decode()
            while ends:
                await self._batch(journal, ends)

    async def _batch(self, journal: str, ends: dict[Partition, bytes]) -> None:
        position = self._archive.position()
        token = self._token()
        entries: list[JournalEntry] = []
        reached: dict[Partition, bytes] = {}
        size = 0
        while ends and size < _BATCH_BYTES:
            partition, end = next(iter(ends.items()))
            if partition not in reached:
                cursor = position.cursors.get(f"{journal}/{partition.number}", "0-0")
                reached[partition] = cursor.encode()
            some = await self._store.journal.read(
                partition, reached[partition], end, _ENTRY_BATCH_SIZE
            )
            if some:
                entries += some
                reached[partition] = some[-1][0]
                size += sum(sum(map(len, fields)) for _, fields in some)
            if len(some) < _ENTRY_BATCH_SIZE:
                del ends[partition]
        if entries:
            tables = await asyncio.to_thread(tables_of, entries)
            for name in ("scores", "hours"):
                await self._keep_manifests(set(tables[name]["model"].unique().to_pylist()))
            times = [int(identifier.partition(b"-")[0]) for identifier, _ in entries]
            extent = Extent(position.batch + 1, position.batch + 1, min(times), max(times))
            cursors = {f"{journal}/{each.number}": last.decode() for each, last in reached.items()}
            await asyncio.to_thread(self._archive.add, extent, tables, token, cursors)
        await self._store.journal.trim(reached)

    async def _keep_manifests(self, models: set[str]) -> None:
        for model in models - self._models:
            (manifest,) = await self._store.bundle(model).get(MANIFEST)
            if manifest is not None:
                await asyncio.to_thread(self._archive.add_manifest, model, manifest)
            self._models.add(model)
