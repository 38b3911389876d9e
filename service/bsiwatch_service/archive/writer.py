"""Moving the journal's entries to the archive, each exactly once.

The archive itself says how far it has read, and commits that with each batch. A journal is trimmed
only afterwards, so a crash at any point leaves at worst some entries that are skipped as read.
"""

import asyncio
import secrets

from bsiwatch.formats.archive.files import Archive, Extent, Fenced
from bsiwatch.scoring.bundle import MANIFEST
from bsiwatch_service.archive.entries import RawEntry
from bsiwatch_service.archive.journal import Journal
from bsiwatch_service.archive.rows import tables_of
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import bundle_store, control_store
from bsiwatch_service.store.keys import JOURNAL, Partition

_BATCH_BYTES = 8 * 2**20
_ENTRY_BATCH_SIZE = 200


class ArchiveWriter:
    """Drains the journal into the archive.

    `token` is the fencing token of the archiver's lease, or 0 while another process holds it.
    `lock` is held by whatever changes the archive's files.
    """

    def __init__(self, client: RedisClient, archive: Archive) -> None:
        self._client = client
        self._journal = Journal(client)
        self._models: set[str] = set()
        self.archive = archive
        self.token = 0
        self.lock = asyncio.Lock()

    async def drain(self) -> None:
        """Move all that the journal holds now to the archive."""
        async with self.lock:
            if not (ends := await self._journal.ends()):
                return
            # A Redis that starts empty has new streams, which the old cursors say nothing about.
            control = control_store(self._client)
            await control.put_if_absent(JOURNAL, secrets.token_hex(8).encode())
            (journal_id,) = await control.get(JOURNAL)
            while ends:
                await self._write_batch((journal_id or b"").decode(), ends)

    async def _write_batch(self, journal_id: str, ends: dict[Partition, bytes]) -> None:
        """Archive one batch, and take the partitions that it finishes out of `ends`."""
        position = self.archive.position()
        if not (token := self.token):
            raise Fenced("another process is writing the archive")
        entries: list[RawEntry] = []
        reached: dict[Partition, bytes] = {}
        size = 0
        while ends and size < _BATCH_BYTES:
            partition, end = next(iter(ends.items()))
            if partition not in reached:
                cursor = position.cursors.get(f"{journal_id}/{partition.number}", "0-0")
                reached[partition] = cursor.encode()
            page = await self._journal.read(partition, reached[partition], end, _ENTRY_BATCH_SIZE)
            if page:
                entries += page
                reached[partition] = page[-1][0]
                size += sum(sum(map(len, fields)) for _, fields in page)
            if len(page) < _ENTRY_BATCH_SIZE:
                del ends[partition]
        if entries:
            tables = await asyncio.to_thread(tables_of, entries)
            for name in ("scores", "hours"):
                await self._keep_manifests(set(tables[name]["model"].unique().to_pylist()))
            times = [int(identifier.partition(b"-")[0]) for identifier, _ in entries]
            extent = Extent(position.batch + 1, position.batch + 1, min(times), max(times))
            cursors = {
                f"{journal_id}/{partition.number}": last.decode()
                for partition, last in reached.items()
            }
            await asyncio.to_thread(self.archive.add, extent, tables, token, cursors)
        await self._journal.trim(reached)

    async def _keep_manifests(self, models: set[str]) -> None:
        for model in models - self._models:
            (manifest,) = await bundle_store(self._client, model).get(MANIFEST)
            if manifest is not None:
                await asyncio.to_thread(self.archive.add_manifest, model, manifest)
            self._models.add(model)
