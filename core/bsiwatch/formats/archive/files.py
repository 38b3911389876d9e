"""The archive's folder: which files are live, and how to change them safely across a crash.

A file is `TABLE/date=DAY/FIRST-LAST_FROM-TO.parquet`. It holds the batches FIRST to LAST, which are
the journal's entries from millisecond FROM to TO. A batch is live once `position.json` names it. A
file whose batches another file also holds is left over from joining them, and is not live.
"""

import fcntl
import json
import os
import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import to_datetime
from bsiwatch.errors import BsiwatchError, SourceError
from bsiwatch.formats.archive.tables import FORMAT_VERSION, SCHEMAS, Table

MARKER = "archive.json"
POSITION = "position.json"
_FILE_NAME = re.compile(r"(\d+)-(\d+)_(\d+)-(\d+)\.parquet")
_MAX_JOINED_BYTES = 128 * 2**20
_ROW_GROUP_SIZE = 65_536


class Extent(NamedTuple):
    """The range of batches and of journal time that one file holds, which is also its name."""

    first_batch: int
    last_batch: int
    from_ms: int
    to_ms: int

    def name(self) -> str:
        return "{:010d}-{:010d}_{}-{}.parquet".format(*self)


class Position(NamedTuple):
    """The last batch, its writer's fencing token, and the last entry taken from each journal."""

    batch: int
    token: int
    cursors: dict[str, str]


class Fenced(BsiwatchError):
    """Raised when another writer has taken over the archive."""


class BeingRead(BsiwatchError):
    """Raised when no file can be removed, because the archive is being read."""


class Archive:
    """The service's permanent record: a folder of Parquet tables, with one writer at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            marker = json.loads((folder / MARKER).read_bytes())
            version = marker["format_version"]
            self.identity = marker.get("identity")
        except (OSError, ValueError, KeyError, TypeError):
            raise SourceError(f"{folder} is not an archive: it has no readable {MARKER}") from None
        if version != FORMAT_VERSION:
            raise SourceError(
                f"{folder} has the unknown format version {version!r}; "
                f"this release reads version {FORMAT_VERSION}"
            )

    @classmethod
    def create(cls, folder: Path) -> "Archive":
        """Open an archive, creating it first if it does not exist."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _writer_lock(folder):
            if not (folder / MARKER).exists():
                marker = {"format_version": FORMAT_VERSION, "identity": secrets.token_hex(8)}
                _write_atomically(
                    folder / POSITION, json.dumps(Position(0, 0, {})._asdict()).encode()
                )
                _write_atomically(folder / MARKER, json.dumps(marker).encode())
        return cls(folder)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold a shared lock, during which no file is removed. New ones may still be added."""
        with _locked(self.folder / MARKER, "r", fcntl.LOCK_SH):
            yield

    def paused(self) -> AbstractContextManager[None]:
        """Hold the writer's lock, during which no batch is committed."""
        return _writer_lock(self.folder)

    def position(self) -> Position:
        return Position(**json.loads((self.folder / POSITION).read_bytes()))

    def files(self, table: Table) -> list[Path]:
        """A table's live files, oldest first."""
        return [path for _, path, live in self._listing(table) if live]

    def read(
        self, table: Table, columns: Sequence[str] | None = None, where: pc.Expression | None = None
    ) -> pa.Table:
        with self._dataset(table) as files:
            return files.to_table(columns and list(columns), where)

    def read_sparse(self, table: Table, where: pc.Expression) -> pa.Table:
        """`read` for a few rows: other columns are read only where the filter finds some."""
        with self._dataset(table) as files:
            groups = [
                group for file in files.get_fragments() for group in file.split_by_row_group(where)
            ]
            matching = [group for group in groups if group.count_rows(where)]
            return ds.FileSystemDataset(matching, files.schema, files.format).to_table(filter=where)

    @contextmanager
    def _dataset(self, table: Table) -> Iterator[ds.Dataset]:
        with self.reading():
            try:
                yield ds.dataset(list(map(str, self.files(table))), SCHEMAS[table], "parquet")
            except (pa.ArrowInvalid, OSError) as error:
                cause = str(error).splitlines()[0]
                raise SourceError(f"a file in {self.folder / table} is damaged: {cause}") from None

    def manifests(self) -> dict[str, bytes]:
        """The manifest of each bundle that has scored, by the name that its scores carry."""
        return {path.stem: path.read_bytes() for path in sorted(self.folder.glob("models/*.json"))}

    def add_manifest(self, model: str, manifest: bytes) -> None:
        with _writer_lock(self.folder):
            _write_atomically(self.folder / "models" / f"{model}.json", manifest)

    def last_batch(self) -> int:
        return self.position().batch

    def add(
        self,
        extent: Extent,
        tables: Mapping[Table, pa.Table],
        token: int = 0,
        cursors: Mapping[str, str] | None = None,
    ) -> None:
        """Commit a batch atomically. Raises `Fenced`, and adds nothing, if it is not the next."""
        # Drafts are written outside the lock, so that a hung writer does not block its successor.
        drafts = {
            table: _write_draft(self.folder, table, [rows])
            for table, rows in tables.items()
            if len(rows)
        }
        day = f"date={to_datetime(extent.to_ms * 1000).date()}"
        try:
            with _writer_lock(self.folder):
                before = self.position()
                if token < before.token or extent.first_batch != before.batch + 1:
                    raise Fenced("another process is writing the archive")
                for uncommitted in self.folder.glob(f"*/date=*/{extent.first_batch:010d}-*"):
                    uncommitted.unlink()
                    sync(uncommitted.parent)
                for table, draft in drafts.items():
                    _publish(draft, self.folder / table / day / extent.name())
                after = Position(extent.last_batch, token, before.cursors | dict(cursors or {}))
                _write_atomically(self.folder / POSITION, json.dumps(after._asdict()).encode())
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def join_small_files(self, min_files: int = 60) -> None:
        """Join each past day's files, and the newest day's once there are `min_files` new ones.

        Does nothing while the archive is being read.
        """
        with suppress(BlockingIOError), self._exclusive():
            for table in SCHEMAS:
                listed = [(extent, path) for extent, path, live in self._listing(table) if live]
                for day, group in groupby(listed, lambda file: file[1].parent):
                    day_files = list(group)
                    newest = day == listed[-1][1].parent
                    # Files from earlier joins are skipped, or every join would rewrite them.
                    if newest:
                        joined = [
                            number
                            for number, (extent, _) in enumerate(day_files, 1)
                            if extent.first_batch != extent.last_batch
                        ]
                        day_files = day_files[max(joined, default=0) :]
                    for run in _runs(day_files):
                        if len(run) >= (min_files if newest else 2):
                            self._join(table, run)

    def erase(self, patients: Collection[Patient]) -> int:
        """Rewrite every file without these patients, and count the rows. Waits for no reader."""
        their_rows = rows_of(patients)
        erased = 0
        try:
            with self._exclusive():
                for table, path in ((name, path) for name in SCHEMAS for path in self.files(name)):
                    file = ds.dataset(path, SCHEMAS[table], "parquet")
                    if count := file.count_rows(their_rows):
                        others = file.to_batches(filter=~their_rows | their_rows.is_null())
                        _publish(_write_draft(self.folder, table, others), path)
                        erased += count
        except BlockingIOError:
            raise BeingRead("the archive is being read") from None
        return erased

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Lock out readers and other writers, and afterwards delete every file that is not live."""
        lock_flags = fcntl.LOCK_EX | fcntl.LOCK_NB
        with _writer_lock(self.folder), _locked(self.folder / MARKER, "r+", lock_flags):
            yield
            dead = [path for table in SCHEMAS for _, path, live in self._listing(table) if not live]
            for path in (*dead, *self.folder.glob(".draft-*")):
                path.unlink(missing_ok=True)

    def _join(self, table: Table, run: list[tuple[Extent, Path]]) -> None:
        extents = [extent for extent, _ in run]
        joined = Extent(
            extents[0].first_batch,
            extents[-1].last_batch,
            min(extent.from_ms for extent in extents),
            max(extent.to_ms for extent in extents),
        )
        files = ds.dataset([str(path) for _, path in run], SCHEMAS[table], "parquet")
        draft = _write_draft(self.folder, table, files.to_batches(fragment_readahead=1))
        _publish(draft, run[0][1].with_name(joined.name()))

    def _listing(self, table: Table) -> list[tuple[Extent, Path, bool]]:
        """Each of a table's files, oldest first, with its extent and whether it is live."""
        committed = self.last_batch()
        files = [
            (Extent(*map(int, match.groups())), path)
            for path in self.folder.glob(f"{table}/date=*/*.parquet")
            if (match := _FILE_NAME.fullmatch(path.name))
        ]
        listing = []
        covered = 0
        files.sort(key=lambda file: (file[0].first_batch, -file[0].last_batch))
        for extent, path in files:
            listing.append((extent, path, covered < extent.last_batch <= committed))
            covered = max(covered, extent.last_batch)
        return listing


def rows_of(patients: Iterable[Patient]) -> pc.Expression:
    """A filter that matches the rows of these patients."""
    condition = pc.scalar(False)
    for authority, identifier in patients:
        condition |= (pc.field("authority") == authority) & (pc.field("patient") == identifier)
    return condition


def _runs(files: list[tuple[Extent, Path]]) -> Iterator[list[tuple[Extent, Path]]]:
    """Split files into consecutive runs that are small enough to join."""
    run: list[tuple[Extent, Path]] = []
    size = 0
    for file in files:
        file_size = file[1].stat().st_size
        if size + file_size > _MAX_JOINED_BYTES:
            yield run
            run = []
            size = 0
        run.append(file)
        size += file_size
    yield run


def _write_draft(folder: Path, table: Table, parts: Iterable[pa.Table | pa.RecordBatch]) -> Path:
    draft = folder / f".draft-{secrets.token_hex(8)}"
    try:
        with pq.ParquetWriter(draft, SCHEMAS[table], compression="zstd") as writer:
            buffered: list[pa.Table] = []
            for part in parts:
                buffered.append(pa.table(part))
                if sum(map(len, buffered)) >= _ROW_GROUP_SIZE:
                    writer.write_table(pa.concat_tables(buffered), 2 * _ROW_GROUP_SIZE)
                    buffered = []
            if buffered:
                writer.write_table(pa.concat_tables(buffered), 2 * _ROW_GROUP_SIZE)
    except BaseException:
        draft.unlink(missing_ok=True)  # The draft may be what has filled the disk.
        raise
    return draft


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_bytes(content)
    _publish(draft, path)


def _publish(draft: Path, path: Path) -> None:
    """Rename a draft to `path` durably, so that a power failure cannot lose or truncate it."""
    created = [folder for folder in path.parents[:2] if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    sync(draft)
    draft.replace(path)
    for folder in (path.parent, *(new_folder.parent for new_folder in created)):
        sync(folder)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(path: Path, mode: str, lock_flags: int) -> Iterator[None]:
    with path.open(mode) as file:
        fcntl.flock(file, lock_flags)
        yield


def _writer_lock(folder: Path) -> AbstractContextManager[None]:
    return _locked(folder / "writer.lock", "a", fcntl.LOCK_EX)
