"""Writing and reading patients' present state."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from bsiwatch.clinical.events import Event, Observation
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.link import Command, Link

MOST_VERSIONS = 50
MOST_STAY_BYTES = 256 * 1024
# The commit script's letter for each event.
ACCEPTED, DUPLICATE, JOURNALLED_ONLY, TOO_MANY_VERSIONS, TOO_MANY_STAYS = b"adjvs"
_NUMBERS = struct.Struct("<7d")


class Message(NamedTuple):
    """One patient's events from one request.

    `at` is the least instant to score them at, `since` what the clock said when they came, and
    `received_at` what the wall clock said.
    """

    place: Place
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
    cells: bytes


class Patients:
    def __init__(self, link: Link, lookback_hours: int, retention: int) -> None:
        self._link, self._lookback_hours, self._retention = link, lookback_hours, retention

    async def commit(self, messages: Sequence[Message]) -> list[tuple[Snapshot, bytes]]:
        """Apply each message atomically. Returns the state after it, and a letter per event."""
        replies = await self._link.run([self._commit(message) for message in messages])
        return [
            (_snapshot(message.place, reply), reply[4])
            for message, reply in zip(messages, replies, strict=True)
        ]

    async def read(self, places: Sequence[Place], now: int) -> list[Snapshot]:
        """The patients among these that are known."""
        script, arguments = (b"EVALSHA", scripts.READ_NOW, 2), (now, self._lookback_hours)
        replies = await self._link.run(
            [
                (*script, each.stem + keys.META, each.stem + keys.CELLS, *arguments)
                for each in places
            ]
        )
        return [_snapshot(*pair) for pair in zip(places, replies, strict=True) if pair[1]]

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

    def _commit(self, message: Message) -> Command:
        place, events = message.place, message.events
        stem, partition = place.stem, place.partition
        numbers = _NUMBERS.pack(
            message.at,
            message.since - self._retention,
            message.since // HOUR,
            message.received_at,
            self._lookback_hours,
            MOST_VERSIONS,
            MOST_STAY_BYTES,
        )
        return (
            *(b"EVALSHA", scripts.COMMIT, b"8"),
            *(stem + keys.META, stem + keys.CELLS, stem + keys.VERSIONS, stem + keys.CHANGES),
            *(stem + keys.FACTS, partition.journal, partition.due, partition.unscored),
            place.member,
            numbers,
            b"".join(map(codec.pack_event, events)),
            orjson.dumps(list(map(codec.event_row, events))),
        )


def _snapshot(place: Place, reply: list[Any]) -> Snapshot:
    revision, at, stays, blocks = reply[:4]
    cells = b"".join(filter(None, blocks))
    return Snapshot(place, revision, at, codec.unpack_stays(place.patient, stays), cells)
