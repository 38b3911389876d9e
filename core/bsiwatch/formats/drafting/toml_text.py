"""Writing TOML in which a person's settings are active and everything else is a comment."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

_BARE_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_WIDTH = 100


class Line(NamedTuple):
    """One commented line. With no `value`, it is a note about `key`.

    Any text from the sample in `evidence` must have been through `quote`.
    """

    key: str
    evidence: str
    value: object = None
    suggested: bool = False


class Section(NamedTuple):
    """The commented lines under one header, and advice that is shown if there are any.

    The top level's name is empty.
    """

    name: str
    advice: str
    lines: Sequence[Line]


def quote(text: str) -> str:
    """Text as a TOML string on one line, with no character that cannot be seen."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else _escape(char) for char in escaped) + '"'


def _escape(char: str) -> str:
    return f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08x}"


def notes(text: str) -> list[str]:
    """Prose as comments, which stay comments if one hash sign is taken from every line."""
    return textwrap.wrap(text, _WIDTH, initial_indent="## ", subsequent_indent="## ")


def render(settings: Mapping[str, Any], sections: Sequence[Section]) -> list[str]:
    """The lines of a file that has these settings, with each section's comments among them."""
    tables = {"": {key: value for key, value in settings.items() if not isinstance(value, dict)}}
    tables |= {key: value for key, value in settings.items() if isinstance(value, dict)}
    by_name = {section.name: section for section in sections if section.lines}
    lines: list[str] = []
    for name in dict.fromkeys(["", *by_name, *tables]):
        active = tables.get(name, {})
        body = [_assignment(key, value) for key, value in active.items()]
        if section := by_name.get(name):
            body += [*notes(section.advice), *_comments(section.lines, set(active))]
        if body:
            lines += ["", f"[{_key(name)}]", *body] if name else ["", *body]
    return lines


def _comments(lines: Sequence[Line], taken: set[str]) -> Iterator[str]:
    for key, evidence, value, suggested in lines:
        if value is None or key in taken:  # TOML allows a key only once.
            yield f"## {quote(key)}: {evidence}" if key else f"## {evidence}"
        else:
            taken.add(key)
            yield f"{'#' if suggested else '##'} {quote(key)} = {_value(value)}  # {evidence}"


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else quote(key)


def _assignment(key: str, value: object) -> str:
    return f"{_key(key)} = {_value(value)}"


def _value(value: object) -> str:
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, dict):
        return "{ " + ", ".join(_assignment(key, item) for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return str(value).lower()  # Only numbers and booleans are left.
