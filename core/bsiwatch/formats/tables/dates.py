"""Dates and times as people write them. What could mean two things is refused."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Literal

from bsiwatch.clinical.times import FIRST_YEAR, HOUR, LAST_YEAR, MINUTE, SECOND
from bsiwatch.errors import SourceError

Order = Literal["dmy", "mdy"]
_MONTHS = "january february march april may june july august september october november december"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})", re.ASCII)
_SHORT_YEAR = re.compile(r"\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d\d", re.IGNORECASE)
_CLOCK = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)


def day_order(texts: Iterable[str], configured: Order | None) -> Order | None:
    """Whether days or months come first, as configured or as a day over 12 shows."""
    examples: dict[str, str] = {}
    for text in texts:
        if _SHORT_YEAR.fullmatch(text):
            raise SourceError(f"the date {text!r} has a two-digit year: write all four digits")
        match = _YEAR_LAST.fullmatch(text)
        if match and int(match[1]) != int(match[2]):
            first = int(match[1]) > 12
            second = int(match[2]) > 12
            if not (first and second):
                examples.setdefault("dmy" if first else "mdy" if second else "either", text)
    if configured or not examples:
        return configured
    if ("dmy" in examples) == ("mdy" in examples):
        raise SourceError(
            f"dates such as {' and '.join(map(repr, examples.values()))} are ambiguous: "
            'set date_order = "dmy" or "mdy" in the site map'
        )
    return "dmy" if "dmy" in examples else "mdy"


def read_date(text: str, order: Order | None, first_year: int = FIRST_YEAR) -> date | None:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = (int(part) for part in match.groups() if part)
    elif match := _YEAR_LAST.fullmatch(text):
        day, month, year = map(int, match.groups())
        if order == "mdy":
            day, month = month, day
    else:
        words = [word for word in re.findall(r"[a-z]+", text.lower()) if len(word) > 2]
        months = [
            number
            for number, name in enumerate(_MONTHS.split(), 1)
            if any(map(name.startswith, words))
        ]
        numbers = sorted(re.findall(r"[0-9]+", text), key=len)
        if len(months) != 1 or len(numbers) != 2 or len(numbers[1]) != 4:
            return None
        month = months[0]
        day = int(numbers[0])
        year = int(numbers[1])
    try:
        return date(year, month, day) if first_year <= year <= LAST_YEAR else None
    except ValueError:
        return None


def read_clock(text: str) -> tuple[int, int | None] | None:
    """The time since midnight, and the UTC offset if there is one."""
    if not (match := _CLOCK.fullmatch(text)):
        return None
    hour = int(match[1])
    minute = int(match[2])
    second = int(match[3] or 0)
    if match[5]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (match[5].lower() == "pm")
    if minute > 59 or second > 59 or (hour, minute, second) > (24, 0, 0):
        return None
    since_midnight = (
        hour * HOUR + minute * MINUTE + second * SECOND + int((match[4] or "").ljust(6, "0")[:6])
    )
    if match[6] is None or match[6].isalpha():
        return since_midnight, None if match[6] is None else 0
    digits = match[6][1:].replace(":", "")
    offset = int(digits[:2]) * HOUR + int(digits[2:] or 0) * MINUTE
    return (
        (since_midnight, -offset if match[6][0] == "-" else offset) if offset <= 14 * HOUR else None
    )
