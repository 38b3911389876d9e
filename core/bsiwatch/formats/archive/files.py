"""The archive's folder: which files count, and changing them so that a crash doubles nothing.

A file is `TABLE/date=DAY/FIRST-LAST_FROM-TO.parquet`. It holds the batches FIRST to LAST, which
are the journal's entries from millisecond FROM to TO. A batch counts once `position.json` names
it. A file whose batches another file also holds is left over from joining them, and does not count.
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
_NAME = re.compile(r"(\d+)-(\d+)_(\d+)-(\d+)\.parquet")
_JOINED_BYTES = 128 * 2**20
_GROUP_ROWS = 65_536


class Extent(NamedTuple):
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
    """Another writer has taken over."""


class BeingRead(BsiwatchError):
    """No file can be removed just now."""


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            about = json.loads((folder / MARKER).read_bytes())
            version = about["format_version"]
            self.identity = about.get("identity")
        except (OSError, ValueError, KeyError, TypeError):
            raise SourceError(f"{folder} is not an archive: it has no readable {MARKER}") from None
        if version != FORMAT_VERSION:
            raise SourceError(
                f"{folder} has the unknown format version {version!r}; "
                f"this release reads version {FORMAT_VERSION}"
            )

    @classmethod
    def create(cls, folder: Path) -> "Archive":
        """Open it, making it first if need be."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _writing(folder):
            if not (folder / MARKER).exists():
                about = {"format_version": FORMAT_VERSION, "identity": secrets.token_hex(8)}
                _replace(folder / POSITION, json.dumps(Position(0, 0, {})._asdict()).encode())
                _replace(folder / MARKER, json.dumps(about).encode())
        return cls(folder)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """While this is held, no file goes away. New ones may still come."""
        with _locked(self.folder / MARKER, "r", fcntl.LOCK_SH):
            yield

    def paused(self) -> AbstractContextManager[None]:
        """While this is held, no batch is committed."""
        return _writing(self.folder)

    def position(self) -> Position:
        return Position(**json.loads((self.folder / POSITION).read_bytes()))

    def files(self, table: Table) -> list[Path]:
        """The files that count, oldest first."""
        return [path for _, path, counts in self._listing(table) if counts]

    def read(
        self, table: Table, columns: Sequence[str] | None = None, where: pc.Expression | None = None
    ) -> pa.Table:
        with self._dataset(table) as files:
            return files.to_table(columns and list(columns), where)

    def pick(self, table: Table, where: pc.Expression) -> pa.Table:
        """`read` for a few rows: other columns are read only where the filter finds some."""
        with self._dataset(table) as files:
            groups = [
                group for file in files.get_fragments() for group in file.split_by_row_group(where)
            ]
            found = [each for each in groups if each.count_rows(where)]
            return ds.FileSystemDataset(found, files.schema, files.format).to_table(filter=where)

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
        return {each.stem: each.read_bytes() for each in sorted(self.folder.glob("models/*.json"))}

    def add_manifest(self, model: str, manifest: bytes) -> None:
        with _writing(self.folder):
            _replace(self.folder / "models" / f"{model}.json", manifest)

    def last_batch(self) -> int:
        return self.position().batch

    def add(
        self,
        extent: Extent,
        tables: Mapping[Table, pa.Table],
        token: int = 0,
        cursors: Mapping[str, str] | None = None,
    ) -> None:
        """Commit the next batch whole. Raises `Fenced`, and adds nothing, if it is not the next."""
        # Written outside the lock, so that a writer that hangs does not hold up its successor.
        drafts = {
            table: _draft(self.folder, table, [rows]) for table, rows in tables.items() if len(rows)
        }
        day = f"date={to_datetime(extent.to_ms * 1000).date()}"
        try:
            with _writing(self.folder):
                before = self.position()
                if token < before.token or extent.first_batch != before.batch + 1:
                    raise Fenced("another process is writing the archive")
                for uncommitted in self.folder.glob(f"*/date=*/{extent.first_batch:010d}-*"):
                    uncommitted.unlink()
                    sync(uncommitted.parent)
                for table, draft in drafts.items():
                    _publish(draft, self.folder / table / day / extent.name())
                after = Position(extent.last_batch, token, before.cursors | dict(cursors or {}))
                _replace(self.folder / POSITION, json.dumps(after._asdict()).encode())
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def join_small_files(self, fewest: int = 60) -> None:
        """Join a past day's files, and the newest day's `fewest` at a time. Readers come first."""
        with suppress(BlockingIOError), self._changing():
            for table in SCHEMAS:
                listed = [(extent, path) for extent, path, counts in self._listing(table) if counts]
                for day, found in groupby(listed, lambda each: each[1].parent):
                    own = list(found)
                    newest = day == listed[-1][1].parent
                    if newest:  # only what came since the last join, or each join would redo it
                        joined = [n for n, (each, _) in enumerate(own, 1) if each[0] != each[1]]
                        own = own[max(joined, default=0) :]
                    for run in _runs(own):
                        if len(run) >= (fewest if newest else 2):
                            self._join(table, run)

    def erase(self, patients: Collection[Patient]) -> int:
        """Rewrite every file without these patients, and count the rows. Waits for no reader."""
        theirs = rows_of(patients)
        erased = 0
        try:
            with self._changing():
                for table, path in ((t, path) for t in SCHEMAS for path in self.files(t)):
                    file = ds.dataset(path, SCHEMAS[table], "parquet")
                    if count := file.count_rows(theirs):
                        others = file.to_batches(filter=~theirs | theirs.is_null())
                        _publish(_draft(self.folder, table, others), path)
                        erased += count
        except BlockingIOError:
            raise BeingRead("the archive is being read") from None
        return erased

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """With no reader and no other writer. Afterwards only the files that count are left."""
        alone = fcntl.LOCK_EX | fcntl.LOCK_NB
        with _writing(self.folder), _locked(self.folder / MARKER, "r+", alone):
            yield
            spare = [path for t in SCHEMAS for _, path, counts in self._listing(t) if not counts]
            for path in (*spare, *self.folder.glob(".draft-*")):
                path.unlink(missing_ok=True)

    def _join(self, table: Table, run: list[tuple[Extent, Path]]) -> None:
        extents = [extent for extent, _ in run]
        whole = Extent(
            *(extents[0].first_batch, extents[-1].last_batch),
            *(min(each.from_ms for each in extents), max(each.to_ms for each in extents)),
        )
        files = ds.dataset([str(path) for _, path in run], SCHEMAS[table], "parquet")
        draft = _draft(self.folder, table, files.to_batches(fragment_readahead=1))
        _publish(draft, run[0][1].with_name(whole.name()))

    def _listing(self, table: Table) -> list[tuple[Extent, Path, bool]]:
        committed = self.last_batch()
        found = [
            (Extent(*map(int, match.groups())), path)
            for path in self.folder.glob(f"{table}/date=*/*.parquet")
            if (match := _NAME.fullmatch(path.name))
        ]
        listing = []
        covered = 0
        for extent, path in sorted(found, key=lambda each: (each[0][0], -each[0][1])):
            listing.append((extent, path, covered < extent.last_batch <= committed))
            covered = max(covered, extent.last_batch)
        return listing


def rows_of(patients: Iterable[Patient]) -> pc.Expression:
    theirs = pc.scalar(False)
    for authority, identifier in patients:
        theirs |= (pc.field("authority") == authority) & (pc.field("patient") == identifier)
    return theirs


def _runs(files: list[tuple[Extent, Path]]) -> Iterator[list[tuple[Extent, Path]]]:
    """Neighbours that are small enough to join."""
    run: list[tuple[Extent, Path]] = []
    size = 0
    for each in files:
        if size + (own := each[1].stat().st_size) > _JOINED_BYTES:
            yield run
            run = []
            size = 0
        run.append(each)
        size += own
    yield run


def _draft(folder: Path, table: Table, parts: Iterable[pa.Table | pa.RecordBatch]) -> Path:
    draft = folder / f".draft-{secrets.token_hex(8)}"
    try:
        with pq.ParquetWriter(draft, SCHEMAS[table], compression="zstd") as writer:
            held: list[pa.Table] = []
            for part in parts:
                held.append(pa.table(part))
                if sum(map(len, held)) >= _GROUP_ROWS:
                    writer.write_table(pa.concat_tables(held), 2 * _GROUP_ROWS)
                    held = []
            if held:
                writer.write_table(pa.concat_tables(held), 2 * _GROUP_ROWS)
    except BaseException:
        draft.unlink(missing_ok=True)  # it may be what has filled the disk
        raise
    return draft


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_bytes(content)
    _publish(draft, path)


def _publish(draft: Path, path: Path) -> None:
    """Afterwards it is on disk whole under its name, even if the power fails."""
    made = [folder for folder in path.parents[:2] if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    sync(draft)
    draft.replace(path)
    for folder in (path.parent, *(each.parent for each in made)):
        sync(folder)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(path: Path, mode: str, how: int) -> Iterator[None]:
    with path.open(mode) as file:
        fcntl.flock(file, how)
        yield


def _writing(folder: Path) -> AbstractContextManager[None]:
    return _locked(folder / "writer.lock", "a", fcntl.LOCK_EX)
