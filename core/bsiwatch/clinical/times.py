"""Instants as whole microseconds since 1970 UTC, and clock hours as whole hours since then."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from bsiwatch.errors import EventError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

Hours = TypeVar("Hours", int, NDArray[np.int64])

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Redis scripts hold instants in doubles, which are exact until the year 2255.
FIRST_YEAR = 1900
LAST_YEAR = 2250


def parse_time(given: object) -> int:
    """Read an ISO 8601 text or a datetime. Either must carry its UTC offset."""
    if isinstance(given, str) and len(given) <= 40:
        return _parse_text(given)
    if isinstance(given, datetime):
        return _instant(given)
    raise EventError("a time must be ISO 8601 text such as 2026-03-02T08:00:00Z")


@lru_cache(maxsize=64)  # The events of one message mostly share their time.
def _parse_text(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise EventError(f"{text!r} is not an ISO 8601 time such as 2026-03-02T08:00:00Z") from None
    return _instant(moment)


def _instant(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise EventError(f"{moment.isoformat()} has no UTC offset: add one, such as Z or +01:00")
    check_year(moment)
    return (moment - _EPOCH) // _MICROSECOND


def check_year(moment: datetime) -> None:
    if not FIRST_YEAR <= moment.year <= LAST_YEAR:
        span = f"outside {FIRST_YEAR} to {LAST_YEAR}"
        raise EventError(f"the year {moment.year} is {span}", f"a year is {span}")


def local_instants(local: datetime, zone: tzinfo) -> tuple[int, int]:
    """The earlier and the later instant that a time with no offset can mean in a zone.

    They differ only in a daylight-saving change, where an hour is repeated or skipped.
    """
    first, second = ((local.replace(tzinfo=zone, fold=n) - _EPOCH) // _MICROSECOND for n in (0, 1))
    return min(first, second), max(first, second)


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * _MICROSECOND


def format_time(instant: int) -> str:
    return to_datetime(instant).isoformat().replace("+00:00", "Z")


def end_of_hour(hour: Hours) -> Hours:
    """The last instant of a clock hour, which is when its official score is taken."""
    return (hour + 1) * HOUR - 1
