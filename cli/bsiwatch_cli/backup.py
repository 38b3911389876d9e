"""`bsiwatch backup` and `restore`: they go straight to Redis and the archive, and need no key."""

import signal
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli.machine import redis_of, require_service, shell_user
from bsiwatch_cli.options import AsJson
from bsiwatch_cli.output import progress, show
from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DataDir, RedisUrl

ArchiveDir = Annotated[
    Path | None, typer.Option(envvar="BSIWATCH_ARCHIVE_DIR", help="Default: archive in --data-dir")
]


def backup(
    out: Annotated[Path, typer.Option(help="A new folder. It will hold patient data")],
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: RedisUrl = None,
    archive_dir: ArchiveDir = None,
    as_json: AsJson = False,
) -> None:
    """Copy Redis and the archive as of one instant. The service may be running or stopped."""
    import asyncio

    from bsiwatch.formats.archive.files import Archive
    from bsiwatch_service.backup.create import take_backup

    require_service(data_dir, redis_url)
    archive = Archive(archive_dir or data_dir / "archive")
    if out.resolve().is_relative_to(archive.folder.resolve()):
        raise BsiwatchError(f"{out} is inside the archive: choose another --out")
    _tidy_up_when_stopped()
    with (
        redis_of(data_dir, redis_url) as url,
        progress("Kilobytes copied", None) as advance,
    ):
        source = (url, archive, data_dir)
        manifest = asyncio.run(
            take_backup(out, *source, shell_user(), lambda n: advance(n // 1000))
        )
    show(
        as_json,
        {"out": str(out), "taken_at": manifest.taken_at, "bytes": manifest.size()},
        f"{out} holds all that was acknowledged before {manifest.taken_at} "
        f"({manifest.size() / 1e6:,.1f} MB). It is not encrypted.",
    )


def restore(
    folder: Annotated[Path, typer.Argument(help="What `bsiwatch backup` wrote")],
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: RedisUrl = None,
    archive_dir: ArchiveDir = None,
    check: Annotated[bool, typer.Option("--check", help="Only verify the checksums")] = False,
    trial: Annotated[
        bool,
        typer.Option("--trial", envvar="BSIWATCH_TRIAL", help="Allow a Redis that could forget"),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Fill an empty Redis and archive from a backup, before the service starts on them."""
    import asyncio

    from bsiwatch_service.backup.folder import read_manifest, require_empty, verify
    from bsiwatch_service.backup.restore import restore_backup
    from bsiwatch_service.store.cluster import Topology
    from bsiwatch_service.store.embedded import embedded_redis

    manifest = read_manifest(folder)
    archive = archive_dir or data_dir / "archive"
    if not check:
        require_empty(archive)
    with progress("Bytes verified", manifest.size()) as advance:
        verify(folder, manifest, advance)
    fields = {"taken_at": manifest.taken_at, "bytes": manifest.size(), "restored": not check}
    if check:
        return show(as_json, fields, f"{folder}, taken at {manifest.taken_at}, is whole.")
    _tidy_up_when_stopped()
    with (
        nullcontext(redis_url) if redis_url else embedded_redis(data_dir / "redis") as url,
        progress("Keys restored", None) as advance,
    ):
        target = (Topology(url, trial), archive, data_dir)
        count = asyncio.run(restore_backup(folder, manifest, *target, shell_user(), advance))
    show(
        as_json,
        fields | {"keys": count},
        f"Restored to {manifest.taken_at}. Repeat any erasure, revoked key or change of model or "
        "mode since then, and have each sender resend from that time.",
    )


def _tidy_up_when_stopped() -> None:
    """Treat SIGTERM as Ctrl-C, so that it leaves no half copy and no Redis running."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
