"""When a sender has been quiet for too long, or too many of its messages are rejected.

Each sender is judged against its own last two weeks, as (slot, 2) counts of its messages and of
those with a reject. They end with the slot of its last message.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.times import MINUTE
from bsiwatch_service.ingest.feed_counter_store import SLOT, SLOTS_A_DAY

Slots = NDArray[np.int64]
AlarmKind = Literal["silent", "rejects", "unclear_cultures"]
ALARM_KINDS: tuple[AlarmKind, ...] = get_args(AlarmKind)

MIN_SILENCE_MINUTES = 30
_MIN_ACTIVE_SLOTS = 20
_STEADY_SLOTS = 500
_MIN_REJECTS = 10
_RISE = 0.2
_WINDOW_SLOTS = (12, 72)  # The windows are an hour, and six hours for a sender that sends little.


class FeedAlarm(NamedTuple):
    """An alarm about one sender."""

    sender: str
    kind: AlarmKind
    message: str


def usual_silence_limit(slots: Slots) -> int | None:
    """Return the minutes of silence that would be unusual for a sender.

    It is None until the sender has a day of history, so a one-off sender never alarms.
    """
    active = np.flatnonzero(slots[:, 0])
    if len(active) < _MIN_ACTIVE_SLOTS or active[-1] - active[0] < SLOTS_A_DAY:
        return None
    longest = np.zeros(len(slots) // SLOTS_A_DAY + 1, np.int64)
    np.maximum.at(longest, active[1:] // SLOTS_A_DAY, np.diff(active))
    longest = np.sort(longest[longest > 0])
    # With much to go by, the worst day is left out, so that one outage does not hide the next.
    steady = len(longest) >= 7 and len(active) >= _STEADY_SLOTS
    pause = 2 * longest[-2] if steady else 3 * longest[-1]
    return max(MIN_SILENCE_MINUTES, int(pause) * SLOT // MINUTE)


def alarms_of(sender: str, slots: Slots, last: int, now: int, limit: int | None) -> list[FeedAlarm]:
    """Return a sender's alarms. `limit` is the longest silence allowed, in minutes."""
    alarms = []
    if limit and (silence := (now - last) // MINUTE) > limit:
        message = f"no message for {silence} minutes; the limit for this sender is {limit}"
        alarms.append(FeedAlarm(sender, "silent", message))
    usual = _usual_share(slots)
    since = max(0, now // SLOT - last // SLOT)
    for window in _WINDOW_SLOTS:
        messages, faulty = slots[len(slots) - window + since :].sum(axis=0).tolist()
        enough = max(usual + _RISE, min(3 * usual, (1 + usual) / 2))
        if faulty >= _MIN_REJECTS and faulty >= enough * messages:
            message = (
                f"{faulty} of {messages} messages in the last {window * SLOT // MINUTE} minutes "
                f"had a reject; {usual:.0%} is usual"
            )
            return [*alarms, FeedAlarm(sender, "rejects", message)]
        if messages >= 5 * _MIN_REJECTS:
            break  # The hour has enough messages by itself, so the alarm clears soon after a fix.
    return alarms


def _usual_share(slots: Slots) -> float:
    """Return the median daily share of rejects before the last 24 hours, or 0 with no history."""
    before = slots[:-SLOTS_A_DAY]
    days = before[len(before) % SLOTS_A_DAY :].reshape(-1, SLOTS_A_DAY, 2).sum(axis=1)
    days = days[days[:, 0] > 0]
    return float(np.median(days[:, 1] / days[:, 0])) if len(days) else 0.0
