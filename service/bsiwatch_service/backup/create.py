"""Taking a backup while the service runs."""

import asyncio
from contextlib import AsyncExitStack
from importlib.metadata import version
from pathlib import Path

import orjson

from bsiwatch.clinical.times import format_time
from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.archive.files import POSITION, Archive
from bsiwatch.formats.archive.tables import SCHEMAS
from bsiwatch_service.auth.api_keys import ADMIN_KEY_FILE
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.backup import folder
from bsiwatch_service.backup.folder import Advance, Manifest, copy_file, new_file
from bsiwatch_service.store import keys, snapshots
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import control_store, monitoring_store
from bsiwatch_service.store.snapshots import RdbSnapshot

_ATTEMPTS = 20
_PAUSE_SECONDS = 1


async def take_backup(
    out: Path, redis_url: str, archive: Archive, data_dir: Path, by: str, advance: Advance
) -> Manifest:
    """Copy Redis and the archive to `out`. `advance` is given the number of bytes copied."""
    client = RedisClient(redis_url, trial=True)  # Only the service checks that Redis is durable.
    try:
        with snapshots.redis_failures():
            await _require_pair(client, archive)
            with folder.filling(out):
                await AuditLog(client).change(by, "backup", {})
                with archive.reading():
                    taken_at = await _copy(out, client, archive, advance)
                if (key := data_dir / ADMIN_KEY_FILE).is_file():
                    copy_file(key, out / ADMIN_KEY_FILE)
                manifest = await _seal(out, client, taken_at)
            await monitoring_store(client).put({"backed_up_at": b"%d" % taken_at})
    finally:
        await client.close()
    return manifest


async def _require_pair(client: RedisClient, archive: Archive) -> None:
    if await snapshots.learn(client.topology) is None:
        raise BsiwatchError("this Redis holds no service's state: give the service's --redis-url")
    (identity,) = await control_store(client).get(keys.ARCHIVE)
    if identity is not None and identity.decode() != archive.identity:
        raise BsiwatchError(
            f"this Redis drains to another archive than {archive.folder}: "
            "give the service's --archive-dir"
        )


async def _copy(out: Path, client: RedisClient, archive: Archive, advance: Advance) -> int:
    """Copy the snapshots and files. Return the instant before which everything is in the copy."""
    for _ in range(_ATTEMPTS):
        await snapshots.until_free_to_fork(client.topology)
        async with AsyncExitStack() as stack:
            # No batch is committed until Redis has forked, so each journal entry is in the snapshot
            # or in these files, and the files hold nothing that the snapshot has yet to learn.
            with archive.paused():
                taken_at = wall_time()
                before = await snapshots.spanning_state(client)
                position = (archive.folder / POSITION).read_bytes()
                files = _files(archive)
                if before is not None:
                    begun = await stack.enter_async_context(snapshots.snapshots_of(client.topology))
            if before is not None and before == await snapshots.spanning_state(client):
                await _save_all(begun, out / folder.REDIS, advance)
                break
        await asyncio.sleep(_PAUSE_SECONDS)
    else:
        raise BsiwatchError(
            "patients were being merged, or the cluster's slots moved, during each of "
            f"{_ATTEMPTS} attempts: run this again once that has ended"
        )
    with new_file(out / folder.ARCHIVE / POSITION) as file:
        file.write(position)
    for path in files:
        copy_file(path, out / folder.ARCHIVE / path.relative_to(archive.folder))
        advance(path.stat().st_size)
    return taken_at


def _files(archive: Archive) -> list[Path]:
    """Return the tables' live files, and the others, such as manifests, criteria and markers."""
    passed_over = {*SCHEMAS, POSITION, "writer.lock", "lost+found"}
    others = [path for path in archive.folder.iterdir() if path.name not in passed_over]
    others += [inner for parent in others for inner in parent.glob("*")]
    rest = [path for path in others if path.is_file() and not path.name.startswith(".")]
    return [*(path for table in SCHEMAS for path in archive.files(table)), *rest]


async def _save_all(begun: list[RdbSnapshot], out: Path, advance: Advance) -> None:
    """Save the snapshots concurrently, since Redis gives up on one that is not being read."""

    async def save(number: int, snapshot: RdbSnapshot) -> None:
        with new_file(out / f"{number}.rdb") as file:
            async for chunk in snapshot.chunks():
                advance(file.write(chunk))

    try:
        async with asyncio.TaskGroup() as tasks:
            for number, snapshot in enumerate(begun):
                tasks.create_task(save(number, snapshot))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def _seal(out: Path, client: RedisClient, taken_at: int) -> Manifest:
    release, database = await snapshots.describe(client.topology)
    manifest = Manifest(
        bsiwatch=version("bsiwatch"),
        taken_at=format_time(taken_at),
        state_version=keys.FORMAT_VERSION,
        redis=release,
        database=database,
        files=folder.measure_all(out),
    )
    with new_file(out / folder.MANIFEST) as file:
        file.write(orjson.dumps(manifest.model_dump(), option=orjson.OPT_INDENT_2))
    return manifest
