"""Restoring a backup to an empty Redis and an empty archive."""

from pathlib import Path

from bsiwatch.formats.archive.files import MARKER
from bsiwatch_service.auth.api_keys import ADMIN_KEY_FILE
from bsiwatch_service.auth.audit import audit_entry
from bsiwatch_service.backup import folder
from bsiwatch_service.backup.folder import Advance, Manifest, copy_file
from bsiwatch_service.backup.redis_restorer import RedisRestorer
from bsiwatch_service.store.cluster import Topology
from bsiwatch_service.store.snapshots import redis_failures


async def restore_backup(
    backup: Path,
    manifest: Manifest,
    topology: Topology,
    archive: Path,
    data_dir: Path,
    by: str,
    advance: Advance,
) -> int:
    """Restore a verified backup, and return the number of keys put in Redis.

    `advance` is given the size of each batch. An admin key that is already in `data_dir` stays.
    """
    restorer = RedisRestorer(topology)
    copied = 0
    try:
        with redis_failures(), folder.filling(archive):
            await restorer.begin()
            for name in manifest.under(folder.REDIS):
                source = (backup / name, manifest.redis, manifest.database)
                copied += await restorer.copy(*source, advance)
            # The marker is copied last, since it makes the folder an archive.
            for name in sorted(
                manifest.under(folder.ARCHIVE), key=lambda name: name.endswith(MARKER)
            ):
                copy_file(backup / name, archive / Path(name).relative_to(folder.ARCHIVE))
            if ADMIN_KEY_FILE in manifest.files and not (data_dir / ADMIN_KEY_FILE).exists():
                copy_file(backup / ADMIN_KEY_FILE, data_dir / ADMIN_KEY_FILE)
            await restorer.finish(audit_entry(by, "restore", {"taken_at": manifest.taken_at}))
    finally:
        await topology.close()
    return copied
