"""Finding the header of a delimited text file, which may lie under a title."""

import re
from pathlib import Path

from bsiwatch.errors import SourceError

SEPARATORS = "|\t;,"


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise SourceError(f"{file} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise SourceError(f"cannot read {file}: {error.strerror}") from None


def split_header(text: str, key_column: str, file: Path) -> tuple[str, list[str], str]:
    """Split text at the first row that has `key_column`.

    Returns the separator, the lower-case column names and the text after that row.
    """
    for line in re.finditer(r".+", text):
        for separator in SEPARATORS:
            names = [name.strip(' "') for name in line[0].lower().split(separator)]
            if len(names) > 1 and key_column in names:
                return separator, names, text[line.end() :]
    raise SourceError(f"{file} has no header row with a column named {key_column}")
