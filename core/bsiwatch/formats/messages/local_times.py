"""Times in messages, which may lack their offset."""

from datetime import datetime, tzinfo
from typing import NamedTuple

from bsiwatch.clinical.times import check_year, local_instants, parse_time
from bsiwatch.errors import EventError
from bsiwatch.formats.messages.translation import Refusal


class MessageTime(NamedTuple):
    """A time from a message.

    A local time in a daylight-saving change is `ambiguous`, and `instant` is then the earlier of
    its two meanings.
    """

    instant: int
    ambiguous: bool = False


def to_message_time(written: datetime, zone: tzinfo | None, field: str) -> MessageTime:
    """Convert a time by its own UTC offset, or else by `zone`. Raises `Refusal`."""
    try:
        if written.tzinfo is not None:
            return MessageTime(parse_time(written))
        if zone is not None:
            check_year(written)
            earlier, later = local_instants(written, zone)
            return MessageTime(earlier, earlier != later)
    except EventError as error:
        raise Refusal(f"{field} is in an impossible year", str(error)) from None
    raise Refusal(
        f"{field} has no UTC offset: give the sender's timezone in the site map, or --timezone"
    )


def unambiguous_instant(time: MessageTime) -> int:
    """The instant of a measurement. An ambiguous one is refused, as its hour may be wrong."""
    if time.ambiguous:
        raise Refusal("the time falls in a change of the clocks, so it needs a UTC offset")
    return time.instant
