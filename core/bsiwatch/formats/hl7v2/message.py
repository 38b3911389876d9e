"""The syntax of a message. Fields are split into components only when they are read."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.messages.translation import Refusal, label

MAX_BYTES = 4 * 1024 * 1024  # A report may carry a PDF.
MAX_SEGMENTS = 10_000
MAX_REPEATS = 100
_MAX_FIELDS = 46  # PV1-45 is the highest field that is read.

# A segment is its name followed by its fields, indexed by their numbers and still escaped.
Segment: TypeAlias = list[str]

# A byte order mark, MLLP's framing or blank lines may come before a message.
_PADDING = b"\xef\xbb\xbf\x0b\x1c\r\n\t "
_HEADER = re.compile(rb"MSH([!-/:-@\[-`{-~]{5})[^\r\n]*")
_START = re.compile(rb"(?<=[\r\n\x0b])(?=(?:\xef\xbb\xbf)?MSH[!-/:-@\[-`{-~]{5})")
_BATCH_HEADER = re.compile(rb"[FB]HS[!-/:-@\[-`{-~]")
# Each key is a name in MSH-18, in upper case and with only its letters and digits.
_CODECS = {
    f"{prefix}8859{part}": f"iso8859-{part}"
    for prefix in ("", "ISO")
    for part in (*range(1, 10), 15)
} | {
    **dict.fromkeys(("ASCII", "USASCII", "ISOIR6"), "utf-8"),
    **dict.fromkeys(("UNICODE", "UNICODEUTF8", "UTF8", "ISOIR192"), "utf-8"),
    **dict.fromkeys(("LATIN1", "ISOIR100"), "iso8859-1"),
    **{
        f"{prefix}{page}": f"cp{page}" for prefix in ("WINDOWS", "CP") for page in range(1250, 1259)
    },
    **dict.fromkeys(("GB18030", "GB180302000"), "gb18030"),
    "BIG5": "big5",
}


def split_messages(data: bytes) -> Iterator[bytes]:
    """The messages of a file or a body, without any batch headers."""
    for part in _START.split(data) if data.count(b"MSH") > 1 or b"HS" in data[:8] else [data]:
        if (stripped := part.lstrip(_PADDING)) and not _BATCH_HEADER.match(stripped):
            yield part


def is_message(data: bytes) -> bool:
    return data[:1024].lstrip(_PADDING)[:3] in (b"MSH", b"FHS", b"BHS")


class Message:
    """One HL7 v2 message.

    The constructor reads only the header, so that even a refused message can be acknowledged.
    """

    __slots__ = ("_data", "codec", "delimiters", "header", "sender")

    def __init__(self, data: bytes, site: SiteMap) -> None:
        self._data = data.lstrip(_PADDING).rstrip(b"\x1c\r\n\t ")
        match = _HEADER.match(self._data, 0, 4096)
        if not match or len(set(match[1])) < 5:
            raise Refusal("the message does not start with an MSH segment and its delimiters")
        # The delimiters are, in order: field, component, repetition, escape and subcomponent.
        self.delimiters = match[1].decode()
        self.codec = "latin-1"
        self._read_header(match[0])
        declared = "".join(filter(str.isalnum, self.text(self.header[18]).upper()))
        self.codec = _CODECS.get(declared, "") if declared else site.sender(self.sender).encoding
        if self.codec and not match[0].isascii():
            self._read_header(match[0])

    def _read_header(self, line: bytes) -> None:
        name, *fields = line.decode(self.codec, "replace").split(self.delimiters[0])
        self.header: Segment = [name, self.delimiters[0], *fields, *[""] * 18]
        application = self.text(self.header[3])
        facility = self.text(self.header[4])
        self.sender = label(f"{application}@{facility}" if facility else application)

    def segments(self) -> list[Segment]:
        """Decode the message and split it into segments.

        Bytes outside the character set become U+FFFD, since they are mostly in names.
        """
        if not self.codec:
            raise Refusal("MSH-18 names a character set that is not supported")
        text = self._data.decode(self.codec, "replace")
        bar = self.delimiters[0]
        if "\n" in text:
            lines = _line_ends(bar).split(text, MAX_SEGMENTS)
        else:
            lines = text.split("\r", MAX_SEGMENTS)
        if len(lines) > MAX_SEGMENTS:
            raise Refusal(f"the message has over {MAX_SEGMENTS} segments")
        return [line.split(bar, _MAX_FIELDS) for line in lines]

    def text(self, field: str) -> str:
        """The first subcomponent of the first component of the first repetition."""
        if not field or field.isalnum():
            return field
        _, component, repetition, _, subcomponent = tuple(self.delimiters)
        first = field.partition(repetition)[0].partition(component)[0]
        return self.unescape(first.partition(subcomponent)[0])

    def components(self, field: str, count: int) -> list[str]:
        """The first `count` components of the first repetition, still escaped."""
        parts = field.partition(self.delimiters[2])[0].split(self.delimiters[1], count)
        return (parts + [""] * count)[:count]

    def subcomponents(self, component: str, count: int) -> list[str]:
        parts = component.split(self.delimiters[4], count)
        return [self.unescape(part) for part in (parts + [""] * count)[:count]]

    def repetitions(self, field: str) -> list[str]:
        parts = field.split(self.delimiters[2], MAX_REPEATS)
        if len(parts) > MAX_REPEATS:
            raise Refusal(f"a field repeats over {MAX_REPEATS} times")
        return parts

    def unescape(self, text: str) -> str:
        """Decode escape sequences, drop surrounding spaces, and read the null `""` as empty."""
        if (escape := self.delimiters[3]) in text:
            parts = text.split(escape)
            unclosed = "" if len(parts) % 2 else escape + parts.pop()
            parts[1::2] = map(self._escaped, parts[1::2])
            text = "".join(parts) + unclosed
        return "" if text == '""' else text.strip()

    def _escaped(self, sequence: str) -> str:
        if len(sequence) == 1 and sequence in "FSRET":
            return self.delimiters["FSRET".index(sequence)]
        if re.fullmatch(r"X([0-9A-Fa-f]{2})+", sequence):
            return bytes.fromhex(sequence[1:]).decode(self.codec or "latin-1", "replace")
        if sequence in ("H", "N") or sequence.startswith("."):  # These only highlight or lay out.
            return "" if sequence in ("H", "N") else " "
        return f"{self.delimiters[3]}{sequence}{self.delimiters[3]}"


def padded(segment: Segment) -> Segment:
    """A copy of a segment, padded with empty fields up to the highest that is read."""
    return segment + [""] * (_MAX_FIELDS - len(segment))


@lru_cache(maxsize=32)
def _line_ends(bar: str) -> re.Pattern[str]:
    # A line break that no segment follows is part of a text field.
    return re.compile(
        rf"(?<![\r\n])[\r\n]++[ \t]*+(?=[A-Z][A-Z0-9]{{2}}(?:{re.escape(bar)}|\r|\n|$))"
    )
