"""DuckDB, set up to stay on this machine and to spill patient data only into a private folder."""

import re
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import duckdb
import orjson

from bsiwatch.errors import SourceError

MEMORY_LIMIT = "1500MB"


def literal(text: str) -> str:
    """Quote text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def name(text: str) -> str:
    """Quote text as an SQL identifier."""
    return '"' + text.replace('"', '""') + '"'


def _execute(
    connection: duckdb.DuckDBPyConnection, sql: str, file: object
) -> duckdb.DuckDBPyConnection:
    try:
        return connection.execute(sql)
    except duckdb.Error as error:
        if file is None:
            raise
        # The later lines of DuckDB's message are advice about its own options.
        lines = re.split(r"\n\s*\n|Possible ", str(error))[0].splitlines()
        cause = "; ".join(line for line in lines if not line.startswith("Original Line"))
        raise SourceError(f"cannot read {file}: {cause[:300]}") from None


class Database:
    """An in-memory DuckDB database with a memory limit and a private spill folder."""

    def __init__(self) -> None:
        spill = tempfile.TemporaryDirectory(prefix="bsiwatch-")
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": MEMORY_LIMIT,
                "temp_directory": spill.name,
            }
        )
        self.connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        self._background = self.connection.cursor()
        self._background.execute("SET enable_progress_bar = false")
        weakref.finalize(self, spill.cleanup)
        weakref.finalize(self, self.connection.close)

    def run(self, sql: str, reading: object = None) -> duckdb.DuckDBPyConnection:
        """Execute SQL. With `reading`, the file that it reads, a failure is a `SourceError`."""
        return _execute(self.connection, sql, reading)

    def run_in_background(self, sql: str, file: object) -> None:
        """`run` on a second cursor, for one other thread at a time."""
        _execute(self._background, sql, file)

    def interrupt(self) -> None:
        """Stop what `run_in_background` is running, if anything."""
        self._background.interrupt()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.run(sql).fetchall()

    def put(self, table: str, types: Mapping[str, str], rows: Iterable[Sequence[object]]) -> None:
        """Create a table from Python rows, sent as one JSON text since DuckDB binds slowly."""
        records = orjson.dumps([dict(zip(types, row, strict=True)) for row in rows]).decode()
        shape = literal(orjson.dumps([types]).decode())
        self.run(
            f"CREATE OR REPLACE TABLE {table} AS "
            f"SELECT unnest(from_json_strict({literal(records)}, {shape}), recursive := true)"
        )
