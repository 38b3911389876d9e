"""A backup's folder: its manifest, its checksums, and writing files that only their owner reads.

backup.json        the manifest, written last
redis/N.rdb        a snapshot of each primary
archive/           the archive as it stood then
admin.key          if the data folder has one
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import orjson
from pydantic import BaseModel, ValidationError, field_validator

from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.archive.files import sync
from bsiwatch_service.store import keys

FORMAT_VERSION = 1
MANIFEST = "backup.json"
REDIS = "redis"
ARCHIVE = "archive"
_CLAIM = ".unfinished"

# A progress callback takes how much more is done.
Advance = Callable[[int], None]


class File(BaseModel):
    """The size and checksum of one file in a backup."""

    bytes: int
    sha256: str


class Manifest(BaseModel):
    """A backup's versions and files.

    All that was acknowledged before `taken_at` is in the backup.
    """

    format_version: int = FORMAT_VERSION
    bsiwatch: str
    taken_at: str
    state_version: int
    redis: str
    database: int
    files: dict[str, File]

    @field_validator("files")
    @classmethod
    def _inside(cls, files: dict[str, File]) -> dict[str, File]:
        if any(path.is_absolute() or ".." in path.parts for path in map(PurePosixPath, files)):
            raise ValueError("a file is outside the backup")
        return files

    def under(self, folder: str) -> list[str]:
        return [name for name in self.files if name.startswith(f"{folder}/")]

    def size(self) -> int:
        return sum(file.bytes for file in self.files.values())


def read_manifest(backup: Path) -> Manifest:
    if not (path := backup / MANIFEST).is_file():
        raise BsiwatchError(f"{backup} is not a finished backup: it has no {MANIFEST}")
    try:
        fields = orjson.loads(path.read_bytes())
        if (version := fields["format_version"]) != FORMAT_VERSION:
            raise BsiwatchError(
                f"{backup} has the unknown format version {version!r}; "
                f"this release reads version {FORMAT_VERSION}"
            )
        manifest = Manifest.model_validate(fields)
        if manifest.state_version != keys.FORMAT_VERSION:
            raise BsiwatchError(
                f"bsiwatch {manifest.bsiwatch} wrote this backup, with state in format version "
                f"{manifest.state_version}; this release reads version {keys.FORMAT_VERSION}"
            )
        if manifest.under(REDIS) and manifest.under(ARCHIVE):
            return manifest
    except (orjson.JSONDecodeError, KeyError, TypeError, ValidationError):
        pass
    raise BsiwatchError(f"{path} is damaged")


def verify(backup: Path, manifest: Manifest, advance: Advance) -> None:
    for name, expected in manifest.files.items():
        if not (path := backup / name).is_file():
            raise BsiwatchError(f"the backup is damaged: {path} is missing")
        if measure(path) != expected:
            raise BsiwatchError(f"the backup is damaged: {path} does not match its checksum")
        advance(expected.bytes)


def measure(path: Path) -> File:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return File(bytes=file.tell(), sha256=digest)


def measure_all(backup: Path) -> dict[str, File]:
    paths = (path for path in sorted(backup.rglob("*")) if path.is_file() and path.name != _CLAIM)
    return {path.relative_to(backup).as_posix(): measure(path) for path in paths}


def require_empty(folder: Path) -> None:
    """Raise unless the folder is empty or absent. The root of a new volume counts as empty."""
    held = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or held - {"lost+found"}:
        raise BsiwatchError(
            f"{folder} is not an empty folder, and nothing is overwritten: "
            "move it aside, or choose another"
        )


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """Claim an empty folder while it is filled, and empty it again if anything fails.

    It is filled in place, since a folder cannot be renamed to become a volume's root.
    """
    require_empty(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # If two commands start at once, one of them stops here.
    (folder / _CLAIM).touch(exist_ok=False)
    try:
        yield
    except BaseException:
        for path in folder.iterdir():
            if path.name not in (_CLAIM, "lost+found"):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        raise
    finally:
        (folder / _CLAIM).unlink()


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    missing = [folder for folder in path.parents if not folder.exists()]
    for folder in reversed(missing):
        folder.mkdir(mode=0o700)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    for folder in path.parents[: len(missing) + 1]:
        sync(folder)


def copy_file(source: Path, path: Path) -> None:
    with source.open("rb") as original, new_file(path) as file:
        shutil.copyfileobj(original, file)
