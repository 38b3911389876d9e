"""Messages that could not be wholly used. They are patient data, so they are bounded."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from bsiwatch.clinical.times import DAY
from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.clock import wall_time

# Each queue has its own room, so that a flood of one kind cannot push out another. A message goes
# to the first that it has a note for.
Queue = Literal["rejected", "unmapped", "ignored"]
QUEUES: tuple[Queue, ...] = get_args(Queue)
MAX_MESSAGES = 10_000
MAX_BYTES = 32 * 1024 * 1024
RETENTION_DAYS = 14

_KEEP = scripts.load(__name__, "keep")
# Each queue has a sorted set of ids by arrival, a hash of bodies, and a hash of notes.
_KEYS = {
    queue: [
        keys.COMMON.prefix + f"{queue}:{part}".encode() for part in ("order", "bodies", "notes")
    ]
    for queue in QUEUES
}


class DeadLetterKey(NamedTuple):
    """Identifies a dead letter. Keys sort by when their messages arrived."""

    received_at: int
    id: str
    queue: Queue


class DeadLetterStore:
    """The dead letters in Redis, with each queue limited in count, bytes and age."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def put(self, messages: Sequence[tuple[DeadLetterKey, bytes, bytes]]) -> None:
        """Store messages, each given as its key, its body and its note."""
        await self._client.run([_command(*message) for message in messages])

    async def remove(self, letter_keys: Sequence[DeadLetterKey]) -> None:
        await self._client.run([_command(letter_key, b"", b"") for letter_key in letter_keys])

    async def drop_old(self) -> None:
        await self.remove([DeadLetterKey(0, "none", queue) for queue in QUEUES])

    async def all_keys(self) -> list[DeadLetterKey]:
        """Return the keys of every queue, oldest first."""
        reads = [(b"ZRANGE", _KEYS[queue][0], 0, -1, b"WITHSCORES") for queue in QUEUES]
        return sorted(
            DeadLetterKey(int(float(time)), name.decode(), queue)
            for queue, flat in zip(QUEUES, await self._client.run(reads), strict=True)
            for name, time in zip(flat[::2], flat[1::2], strict=True)
        )

    async def sizes(self) -> dict[Queue, int]:
        counts = await self._client.run([(b"ZCARD", _KEYS[queue][0]) for queue in QUEUES])
        return dict(zip(QUEUES, counts, strict=True))

    async def bodies(self, letter_keys: Sequence[DeadLetterKey]) -> list[bytes | None]:
        return await self._client.run(
            [
                (b"HGET", _KEYS[letter_key.queue][1], letter_key.id.encode())
                for letter_key in letter_keys
            ],
            5,
        )

    async def notes(self, letter_keys: Sequence[DeadLetterKey]) -> list[bytes | None]:
        return await self._client.run(
            [
                (b"HGET", _KEYS[letter_key.queue][2], letter_key.id.encode())
                for letter_key in letter_keys
            ],
            5,
        )


def _command(letter_key: DeadLetterKey, body: bytes, note: bytes) -> Command:
    limits = (MAX_MESSAGES, MAX_BYTES, wall_time() - RETENTION_DAYS * DAY)
    message = (letter_key.id.encode(), letter_key.received_at, body, note)
    return (b"EVALSHA", _KEEP, 3, *_KEYS[letter_key.queue], *message, *limits)
