"""The data types that ADT and ORU messages share: times, codes and patients."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bsiwatch.clinical.codes import Coding
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import MINUTE, local_instants, parse_time, to_datetime
from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.messages.directory import Identifier
from bsiwatch.formats.messages.local_times import MessageTime, to_message_time
from bsiwatch.formats.messages.translation import Refusal

_TIME = re.compile(
    r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:\.(\d{1,6}))?([-+](?:0\d|1[0-4])[0-5]\d)?",
    re.ASCII,
)
_DAY = re.compile(r"\d{8}(?:[-+]\d{4})?", re.ASCII)
_CLOCK_ERROR = 5 * MINUTE  # A device's clock and its gateway's may differ by this much.


class TimeReader:
    """Reads the time fields of one message.

    A time takes its own offset, or else its sender's zone, or else MSH-7's offset, or else the
    site's zone.
    """

    def __init__(self, message: Message, site: SiteMap) -> None:
        self._text = message.text
        own_zone = site.sender(message.sender).timezone
        sent = message.text(message.header[7])[:40]
        self._sent, self._zone = _clock(sent, own_zone, site.timezone)

    def first(self, *fields: tuple[str, str]) -> MessageTime | None:
        """The time in the first of these (name, field) pairs that is not empty."""
        for name, field in fields:
            if field and (text := self._text(field)):
                return _parse_time(text[:40], self._sent, self._zone, name)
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

    def issued(self, collected: int, *fields: str) -> int | None:
        """The latest of these times that is after the collection, and so may be a result's."""
        times = (self.recorded(("", field)) for field in fields if field)
        return max((time for time in times if time and time > collected), default=None)

    def first_usable(self, *fields: tuple[str, str]) -> MessageTime | None:
        """`first`, but passing over a field that has only a day, if a later one has a time."""
        try:
            return self.first(*fields)
        except Refusal:
            timed = (field for field in fields if not _DAY.fullmatch(self._text(field[1])))
            if time := self.first(*timed):
                return time
            raise


class _Sent(NamedTuple):
    """The instant and the UTC offset in MSH-7. The instant is None if it cannot be read."""

    instant: int | None
    offset: timezone


@lru_cache(maxsize=256)
def _clock(
    text: str, own_zone: ZoneInfo | None, site_zone: ZoneInfo | None
) -> tuple[_Sent | None, tzinfo | None]:
    """MSH-7 if it has an offset, and the zone of the message's times that have none."""
    match = _TIME.fullmatch(text)
    if not match or not match[8]:
        return None, own_zone or site_zone
    offset = _fixed_zone(match[8])
    try:
        instant = _parse_time(text, None, None, "MSH-7").instant
    except Refusal:
        return _Sent(None, offset), own_zone or offset
    # If the offset is only the site's at that moment, an earlier time may have had the other one.
    in_site_zone = site_zone and _offset_at(instant, site_zone) == offset.utcoffset(None)
    return _Sent(instant, offset), own_zone or (site_zone if in_site_zone else offset)


def _offset_at(instant: int, zone: tzinfo) -> timedelta | None:
    return to_datetime(instant).astimezone(zone).utcoffset()


def _fixed_zone(offset: str) -> timezone:
    span = timedelta(hours=int(offset[1:3]), minutes=int(offset[3:]))
    return timezone(-span if offset[0] == "-" else span)


@lru_cache(maxsize=256)
def _parse_time(text: str, sent: _Sent | None, zone: tzinfo | None, name: str) -> MessageTime:
    unreadable = Refusal(f"{name} is not a time such as 202603020800+0100", text)
    match = _TIME.fullmatch(text)
    if not match or (match[7] and not match[6]):
        raise unreadable
    if match[4] is None:
        raise Refusal(f"{name} has no time of day", text)
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    fixed_zone = _fixed_zone(match[8]) if match[8] else None
    try:
        fraction = int((match[7] or "").ljust(6, "0"))
        written = datetime(year, month, day, hour, minute, second, fraction, fixed_zone)
    except ValueError:
        raise unreadable from None
    time = to_message_time(written, zone, name)
    if time.ambiguous and sent and zone:
        return _settle_repeated_hour(written, zone, sent) or time
    return time


def _settle_repeated_hour(written: datetime, zone: tzinfo, sent: _Sent) -> MessageTime | None:
    """Which of its two instants a local time means, if MSH-7 shows that."""
    earlier, later = local_instants(written, zone)
    if to_datetime(earlier).astimezone(zone).replace(tzinfo=None) != written:
        return None  # The hour was skipped and not repeated.
    if sent.instant is not None and later > sent.instant + _CLOCK_ERROR:
        return MessageTime(earlier)
    by_offset = parse_time(written.replace(tzinfo=sent.offset))
    just_sent = sent.instant is not None and abs(sent.instant - later) <= _CLOCK_ERROR
    if by_offset in (earlier, later):
        return MessageTime(by_offset)
    return MessageTime(later) if just_sent else None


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
