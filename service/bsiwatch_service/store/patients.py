"""Writing and reading patients' present state."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from bsiwatch.clinical.events import Culture, Event, Observation
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.link import Command, Link

MOST_VERSIONS = 50
MOST_STAY_BYTES = 256 * 1024
# The commit script's letter for each event.
ACCEPTED, DUPLICATE, JOURNALLED_ONLY, TOO_MANY_VERSIONS, TOO_MANY_STAYS = b"adjvs"
_NUMBERS = struct.Struct("<6d")


class Message(NamedTuple):
    """One patient's events from one request.

    `at` is the least instant to score them at, `since` what the clock said when they came, and
    `received_at` what the wall clock said.
    """

    events: list[Event]
    at: int
    since: int
    received_at: int


class Snapshot(NamedTuple):
    """A patient at one revision. All that `cells` holds was known by `at`."""

    place: Place
    revision: int
    at: int
    stays: list[Stay]
    cultures: tuple[Culture, ...]
    cells: bytes


class Patients:
    def __init__(self, link: Link, lookback_hours: int, retention: int) -> None:
        self._link, self._lookback_hours, self._retention = link, lookback_hours, retention

    async def commit(
        self, messages: Sequence[Message], alongside: Sequence[Command] = ()
    ) -> list[tuple[Snapshot, bytes]]:
        """Apply each message atomically. Returns the state after it, and a letter per event.

        `alongside` shares the round trip, and so the fsync.
        """
        commands, places = list(alongside), [Place(each.events[0].patient) for each in messages]
        for place, message in zip(places, messages, strict=True):
            # Read outside the script, since Lua would hash and copy every byte. Another commit may
            # come between the two, which only makes the snapshot newer.
            commands += (self._commit(place, message), self._read(place, message.at))
        replies = iter((await self._link.run(commands))[len(alongside) :])
        committed = []
        for place, message in zip(places, messages, strict=True):
            revision, letters = next(replies)
            snapshot = _snapshot(place, message.at, next(replies))
            # A script that had to be sent again ran after its read.
            if snapshot is None or snapshot.revision < int(revision):
                (snapshot,) = await self.read([place], message.at)
            committed.append((snapshot, letters))
        return committed

    async def read(self, places: Sequence[Place], now: int) -> list[Snapshot]:
        """The patients among these that are known."""
        replies = await self._link.run([self._read(place, now) for place in places])
        return [
            _snapshot(place, now, state) or await self._reread(place, state)
            for place, state in zip(places, replies, strict=True)
            if state[0] is not None
        ]

    async def _reread(self, place: Place, state: list[Any]) -> Snapshot:
        return (await self.read([place], int(state[1])))[0]

    def _read(self, place: Place, at: int) -> Command:
        return (b"HMGET", place.stem + keys.STATE, *_fields(at // HOUR, self._lookback_hours))

    async def versions(self, place: Place) -> list[list[Observation]]:
        """The versions of each observation within its retention, in order of arrival."""
        held: dict[bytes, bytes] = {}
        cursor = b"0"
        while True:
            key = place.stem + keys.VERSIONS
            cursor, flat = await self._link.one(b"HSCAN", key, cursor, b"COUNT", 5000)
            held.update(zip(flat[::2], flat[1::2], strict=True))
            if cursor == b"0":
                return [codec.unpack_versions(place.patient, *item) for item in held.items()]

    async def unscored(self, received_before: int) -> list[Place]:
        """Some of the patients whose last commit has no logged score."""
        replies = await self._link.run(
            [
                (b"ZRANGEBYSCORE", partition.unscored, b"-inf", received_before, b"LIMIT", 0, 16)
                for partition in keys.ALL_PARTITIONS
            ]
        )
        return [Place.of_member(member) for members in replies for member in members]

    def _commit(self, place: Place, message: Message) -> Command:
        stem, partition = place.stem, place.partition
        numbers = _NUMBERS.pack(
            message.at,
            message.since - self._retention,
            message.since // HOUR,
            message.received_at,
            MOST_VERSIONS,
            MOST_STAY_BYTES,
        )
        return (
            b"EVALSHA",
            scripts.COMMIT,
            b"7",
            stem + keys.STATE,
            stem + keys.VERSIONS,
            stem + keys.CHANGES,
            stem + keys.FACTS,
            partition.journal,
            partition.due,
            partition.unscored,
            place.member,
            numbers,
            b"".join(map(codec.pack_event, message.events)),
        )


@lru_cache(maxsize=8)
def _fields(hour: int, lookback_hours: int) -> tuple[bytes, ...]:
    blocks = range((hour - lookback_hours + 1) // keys.BLOCK_HOURS, hour // keys.BLOCK_HOURS + 1)
    return (b"revision", b"at", b"stays", b"cultures", *(b"%d" % block for block in blocks))


def _snapshot(place: Place, at: int, state: list[Any]) -> Snapshot | None:
    """None if the patient's own time is in a later hour than the one that was read."""
    revision, newest, stays, cultures, *blocks = state
    if revision is None:  # all their events were only journalled
        return Snapshot(place, 0, at, [], (), b"")
    if (newest := int(newest)) // HOUR > at // HOUR:
        return None
    stays = codec.unpack_stays(place.patient, stays or b"")
    cultures = codec.unpack_growth(place.patient, cultures) if cultures else ()
    cells = b"".join(filter(None, blocks))
    return Snapshot(place, int(revision), max(at, newest), stays, cultures, cells)
