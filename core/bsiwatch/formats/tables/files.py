"""A CSV or Parquet file as a relation of text columns, under the names that we want."""

import csv
import glob
import gzip
import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from bsiwatch.errors import NoHeaderError, SourceError
from bsiwatch.formats.delimited import SEPARATORS
from bsiwatch.formats.tables.database import Database, literal, name

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet")
_PREVIEW_CHARACTERS = 64 * 1024


def plain(text: str) -> str:
    """Normalise a header or a code, ignoring case and the choice of space, hyphen or underscore."""
    return re.sub(
        r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).strip().rstrip(".").casefold()
    )


def stem(file: Path) -> str | None:
    """A table's name, or None if the file is not a table."""
    lower = file.name.lower()
    return next((lower.removesuffix(suffix) for suffix in SUFFIXES if lower.endswith(suffix)), None)


class Table(NamedTuple):
    """An opened CSV or Parquet file, which builds the SQL that reads its columns.

    `columns` gives the SQL for each header. `source` is a Parquet relation or CSV options.
    """

    file: Path
    source: str
    columns: dict[str, list[str]]
    header_row: int = 0
    width: int = 0
    separator: str = ""

    def select_strict(self, headers: Collection[str]) -> str:
        """SQL for these columns of a file that a program wrote, where any fault is an error."""
        columns = self._find_columns({header: header for header in headers}, headers)
        parts = ", ".join(f"{column} AS {name(field)}" for field, column in columns.items())
        return f"SELECT {parts} FROM {self._relation(self.width, '')}"

    def as_saved(self, wanted: Mapping[str, str], required: Collection[str]) -> str:
        """SQL for the `row` and each wanted field of every row with something in it, trimmed.

        Short rows and mixed line ends are let through. A spare column catches the long rows, whose
        values may have shifted.
        """
        cells = [
            f"nullif(trim({column}, ' \t\u00a0'), '') AS {name(field)}"
            for field, column in self._find_columns(wanted, required).items()
        ]
        lenient = ", null_padding = true, strict_mode = false, parallel = false"
        spare = f"c{self.width}" if self.width else "NULL"
        whole_row = literal(f"\\n(.*[{self.separator}]){{{self.width - 1}}}")
        swallowing = [
            f"(contains(c{n}, chr(10)) AND regexp_matches(c{n}, {whole_row}))"
            for n in range(self.width)
        ]
        return f"""
            SELECT * EXCLUDE (spare, swallows) FROM (
                SELECT {", ".join(cells)}, row_number() OVER () + {self.header_row} AS row,
                    {spare} AS spare, {" OR ".join(swallowing) or "false"} AS swallows
                FROM {self._relation(self.width + 1, lenient)})
            WHERE CASE WHEN swallows THEN error('row ' || row || ' has a quote that is not closed')
                WHEN trim(spare) <> '' THEN error('row ' || row || ' has more cells than '
                    || 'the header; is there a separator inside a value?')
                ELSE coalesce({", ".join(map(name, wanted))}) IS NOT NULL END"""

    def _relation(self, width: int, options: str) -> str:
        if not self.width:
            return self.source
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
        return f"read_csv({self.source}, columns = {{{columns}}}{options})"

    def _find_columns(self, wanted: Mapping[str, str], required: Collection[str]) -> dict[str, str]:
        if absent := [
            wanted[field] for field in required if plain(wanted[field]) not in self.columns
        ]:
            raise SourceError(
                f"{self.file} has no column named {', '.join(absent)}: "
                "rename it, or name yours in the site map's [columns]"
            )
        columns = {}
        for field, header in wanted.items():
            columns[field], *others = self.columns.get(plain(header), ["NULL::VARCHAR"])
            if others:
                raise SourceError(f"{self.file} has more than one column named {header}")
        return columns


def open_table(database: Database, file: Path, landmarks: Collection[str], encoding: str) -> Table:
    """Open a CSV or Parquet file and find its header row.

    The header is the first row that names the most of `landmarks`, so a title may precede it.
    """
    path = literal(glob.escape(str(file.absolute())))
    if file.suffix.lower() == ".parquet":
        relation = f"read_parquet({path})"
        headers = [row[0] for row in database.run(f"DESCRIBE FROM {relation}", file).fetchall()]
        columns = [f"{name(header)}::VARCHAR" for header in headers]
        return Table(file, relation, _by_header(headers, columns))

    preview = _read_preview(file, encoding)
    wanted = set(map(plain, landmarks))
    rows = [
        (line, separator, next(csv.reader([text], delimiter=separator, skipinitialspace=True), []))
        for line, text in enumerate(preview.split("\n")[:50], 1)
        for separator in SEPARATORS
    ]
    line, separator, headers = max(rows, key=lambda row: len(wanted & set(map(plain, row[2]))))
    if not wanted & set(map(plain, headers)):
        raise NoHeaderError(f"{file} has no header row with columns such as {', '.join(landmarks)}")
    columns = [f"c{index}" for index in range(len(headers))]
    options = {
        "auto_detect": "false",
        "header": "false",
        "skip": line,
        "delim": literal(separator),
        "quote": literal('"'),
        "escape": literal('"'),
        "encoding": literal(encoding),
        "compression": literal("gzip" if file.suffix.lower() == ".gz" else "none"),
    }
    source = ", ".join([path, *(f"{key} = {value}" for key, value in options.items())])
    return Table(file, source, _by_header(headers, columns), line, len(headers), separator)


def _by_header(headers: list[str], columns: list[str]) -> dict[str, list[str]]:
    by_header: dict[str, list[str]] = {}
    for header, column in zip(headers, columns, strict=True):
        by_header.setdefault(plain(header), []).append(column)
    return by_header


def _read_preview(file: Path, encoding: str) -> str:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding) as text:
            return str(text.read(_PREVIEW_CHARACTERS))
    except UnicodeError:
        raise SourceError(
            f"{file} is not {encoding} text: save it as UTF-8, or set encoding in the site map"
        ) from None
    except (OSError, EOFError) as error:
        raise SourceError(f"cannot read {file}: {error}") from None
