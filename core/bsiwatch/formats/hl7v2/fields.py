"""The data types that ADT and ORU messages share: times, codes and patients."""

import re
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

from bsiwatch.clinical.codes import Coding
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.messages.directory import Identifier
from bsiwatch.formats.messages.local_times import MessageTime, to_message_time
from bsiwatch.formats.messages.translation import Refusal

_TIME = re.compile(
    r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:\.(\d{1,6}))?([-+](?:0\d|1[0-4])[0-5]\d)?",
    re.ASCII,
)


class TimeReader:
    """Reads the time fields of one message.

    A time takes its own offset, or else MSH-7's, or else its sender's zone.
    """

    def __init__(self, message: Message, site: SiteMap) -> None:
        self._text = message.text
        sent = _TIME.fullmatch(message.text(message.header[7]))
        self._offset = sent[8] if sent else None
        self._zone = site.sender(message.sender).timezone or site.timezone

    def first(self, *fields: tuple[str, str]) -> MessageTime | None:
        """The time in the first of these (name, field) pairs that is not empty."""
        for name, field in fields:
            if text := self._text(field):
                return _parse_time(text[:40], self._offset, self._zone, name)
        return None

    def recorded(self, *fields: tuple[str, str]) -> int | None:
        """When something was entered, or None. An unusable time must not lose the result."""
        for field in fields:
            try:
                if time := self.first(field):
                    return time.instant
            except Refusal:
                continue
        return None


@lru_cache(maxsize=256)
def _parse_time(text: str, offset: str | None, zone: ZoneInfo | None, name: str) -> MessageTime:
    unreadable = Refusal(f"{name} is not a time such as 202603020800+0100", text)
    match = _TIME.fullmatch(text)
    if not match or (match[7] and not match[6]):
        raise unreadable
    if match[4] is None:
        raise Refusal(f"{name} has no time of day", text)
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    fixed_zone = None
    if offset := match[8] or offset:
        span = timedelta(hours=int(offset[1:3]), minutes=int(offset[3:]))
        fixed_zone = timezone(-span if offset[0] == "-" else span)
    try:
        fraction = int((match[7] or "").ljust(6, "0"))
        written = datetime(year, month, day, hour, minute, second, fraction, fixed_zone)
    except ValueError:
        raise unreadable from None
    return to_message_time(written, zone, name)


def birth_date(text: str) -> str | None:
    """A birth date in ISO 8601, to the precision that it was given in, ignoring any zone."""
    match = _TIME.fullmatch(text)
    return "-".join(filter(None, match.groups()[:3])) if match else text[:40] or None


def codings(message: Message, field: str) -> tuple[tuple[Coding, ...], str]:
    """A coded element's code and its alternate, and its text."""
    code, text, system, other, other_text, other_system, _, _, original = map(
        message.unescape, message.components(field, 9)
    )
    if " " in system:  # Old messages let a test's name run on into this component.
        system = ""
    pairs = tuple(pair for pair in ((system, code), (other_system, other)) if pair[1])
    return pairs, text or other_text or original


def identifiers(message: Message, field: str) -> list[Identifier]:
    """The identifiers in a repeating CX field, such as PID-3.

    An authority with an OID or a URI is spelt as FHIR spells it, and then by its local name.
    """
    parsed = []
    for repetition in message.repetitions(field):
        value, _, _, authority, kind = message.components(repetition, 5)
        name, universal, scheme = message.subcomponents(authority, 3)
        as_in_fhir = f"urn:oid:{universal}" if universal and scheme == "ISO" else ""
        spellings = (as_in_fhir, universal if scheme == "URI" else "", name, universal)
        if value := message.unescape(value):
            parsed.append(Identifier(value, tuple(filter(None, spellings)), message.text(kind)))
    return parsed
