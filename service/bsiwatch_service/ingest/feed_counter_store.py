"""Each sender's counts. They are all that is kept of a feed, and name no patient."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.times import DAY, MINUTE
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import Command, RedisClient

SLOT = 5 * MINUTE
SLOTS_A_DAY = DAY // SLOT
HISTORY_DAYS = 15
FORGOTTEN_AFTER = 30 * DAY

_SENDERS = keys.COMMON.prefix + b"senders"  # sorted set: senders, by their last message's time
# For each sender and UTC day, a hash of counts by name, and a string with two numbers for each
# slot: its messages, and those of them with a reject.
_COUNTS = b"counts"
_SLOTS = b"slots"
_LAG = b"lag"


@dataclass(slots=True)
class SenderCounts:
    """What one worker has seen of a sender since it last wrote. `lag` is a sum over `timed`."""

    last: int = 0
    messages: int = 0
    faulty: int = 0
    events: int = 0
    lag: int = 0
    timed: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    slots: dict[int, list[int]] = field(default_factory=dict)


class FeedCounterStore:
    """Each sender's counts in Redis, added up over all workers."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def add(self, counters: Mapping[str, SenderCounts], today: int) -> None:
        commands: list[Command] = []
        for sender, counts in counters.items():
            key = _key(sender, _COUNTS, today)
            commands += [(b"HINCRBY", key, name.encode(), n) for name, n in counts.counts.items()]
            commands.append((b"EXPIRE", key, 2 * 86_400))
            if counts.timed:
                lag = counts.lag // counts.timed
                commands.append((b"SET", _key(sender, _LAG), lag, b"PX", FORGOTTEN_AFTER // 1000))
            days: dict[int, list[bytes | int]] = {}
            for slot, pair in counts.slots.items():
                for side, count in enumerate(pair):
                    offset = b"#%d" % (slot % SLOTS_A_DAY * 2 + side)
                    days.setdefault(slot // SLOTS_A_DAY, []).extend(
                        (b"INCRBY", b"u32", offset, count)
                    )
            for day, steps in days.items():
                commands.append((b"BITFIELD", _key(sender, _SLOTS, day), *steps))
                commands.append((b"EXPIRE", _key(sender, _SLOTS, day), FORGOTTEN_AFTER // 10**6))
                # A replay's days pass faster than keys expire.
                commands.append((b"UNLINK", _key(sender, _SLOTS, day - HISTORY_DAYS - 1)))
            commands.append((b"ZADD", _SENDERS, b"GT", counts.last, sender.encode()))
        await self._client.run(commands)

    async def senders(self) -> dict[str, int]:
        """Return each sender with the time of its last message."""
        flat = await self._client.one(b"ZRANGE", _SENDERS, 0, -1, b"WITHSCORES")
        return {
            sender.decode(): int(float(last))
            for sender, last in zip(flat[::2], flat[1::2], strict=True)
        }

    async def forget(self, sender: str, last: int) -> None:
        days = range(last // DAY - HISTORY_DAYS, last // DAY + 1)
        sender_keys = [_key(sender, _LAG), *(_key(sender, _SLOTS, day) for day in days)]
        await self._client.run([(b"ZREM", _SENDERS, sender.encode()), (b"UNLINK", *sender_keys)])

    async def current_senders(self, now: int) -> list[str]:
        """Return the senders heard of lately, and forget the others."""
        senders = await self.senders()
        for sender, last in senders.items():
            if last < now - FORGOTTEN_AFTER:
                await self.forget(sender, last)
        return [sender for sender, last in senders.items() if last >= now - FORGOTTEN_AFTER]

    async def slots(self, senders: Mapping[str, int]) -> list[NDArray[np.int64]]:
        """Return each sender's (slot, 2) counts, for the `HISTORY_DAYS` ending in its last slot."""
        days = range(1 - HISTORY_DAYS, 1)
        replies = iter(
            await self._client.run(
                [
                    (b"GET", _key(sender, _SLOTS, last // DAY + day))
                    for sender, last in senders.items()
                    for day in days
                ]
            )
        )
        histories = []
        for last in senders.values():
            packed = b"".join((next(replies) or b"").ljust(8 * SLOTS_A_DAY, b"\0") for _ in days)
            length = (HISTORY_DAYS - 1) * SLOTS_A_DAY + last % DAY // SLOT + 1
            histories.append(np.frombuffer(packed, ">u4").reshape(-1, 2)[:length].astype(np.int64))
        return histories

    async def details(self, sender: str, days: Sequence[int]) -> tuple[Counter[str], int | None]:
        """Return a sender's counts over these days, and its latest lag."""
        reads: list[Command] = [(b"HGETALL", _key(sender, _COUNTS, day)) for day in days]
        lag, *hashes = await self._client.run([(b"GET", _key(sender, _LAG)), *reads])
        counts = Counter[str]()
        for flat in hashes:
            counts.update({k.decode(): int(n) for k, n in zip(flat[::2], flat[1::2], strict=True)})
        return counts, None if lag is None else int(lag)


def _key(sender: str, what: bytes, day: int = 0) -> bytes:
    digest = blake2b(sender.encode(), digest_size=12).hexdigest().encode()
    return b"%bsender:%b:%b:%d" % (keys.COMMON.prefix, digest, what, day)
