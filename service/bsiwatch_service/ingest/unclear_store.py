"""Culture texts that could not be classified. They are patient data, so they are bounded."""

from collections.abc import Collection, Sequence
from hashlib import blake2b
from typing import NamedTuple

import orjson

from bsiwatch.clinical.events import Patient
from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.clock import wall_time

MAX_TEXTS = 1000
# Specimens are limited for each text, so that a common wording cannot push out a rare organism.
MAX_SPECIMENS = 20
_BATCH_SIZE = 200

_SCRIPT = scripts.load(__name__, "unclear")
_PREFIX = keys.COMMON.prefix + b"unclear:"
_ORDER = _PREFIX + b"order"  # sorted set: ids, by when a specimen last had their text
_TEXTS = _PREFIX + b"texts"  # hash: id -> the sender and the text
_COUNTS = _PREFIX + b"counts"  # hash: id -> how many specimens have had the text
_SPECIMENS = _PREFIX + b"specimens"  # hash: id -> the last of those, one on each line


class Sighting(NamedTuple):
    """A specimen that had an unclear text. `drawn` is when it was drawn."""

    patient: Patient
    specimen: str
    drawn: int

    def pack(self) -> bytes:
        return orjson.dumps([*self.patient, self.specimen, self.drawn])


class UnclearText(NamedTuple):
    """One sender's unclear text, and how many specimens have had it."""

    id: str
    sender: str
    text: str
    specimen_count: int


class UnclearStore:
    """The unclear texts in Redis. Beyond `MAX_TEXTS`, the one seen longest ago is dropped."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def add(self, found: Sequence[tuple[str, str, Sighting]]) -> None:
        """Store each sender, text and specimen. One that is listed already is not counted again."""
        commands = []
        for sender, text, sighting in found:
            packed = orjson.dumps([sender, text])
            text_id = blake2b(packed, digest_size=8).hexdigest()
            limits = (MAX_SPECIMENS, MAX_TEXTS)
            commands.append(
                _command(b"add", text_id, sighting.pack(), packed, wall_time(), *limits)
            )
        await self._run(commands)

    async def texts(self) -> list[UnclearText]:
        """Return every text, the commonest first."""
        if not (texts := await self._client.whole_hash(_TEXTS)):
            return []
        counts = await self._client.one(b"HMGET", _COUNTS, *texts)
        listed = []
        for (text_id, packed), count in zip(texts.items(), counts, strict=True):
            sender, text = orjson.loads(packed)
            listed.append(UnclearText(text_id.decode(), sender, text, int(count or 0)))
        return sorted(listed, key=lambda text: (-text.specimen_count, text.id))

    async def sightings(self, text_ids: Sequence[str]) -> list[list[Sighting]]:
        """Return the last specimens that had each of these texts, in order of arrival."""
        reads = [(b"HGET", _SPECIMENS, text_id.encode()) for text_id in text_ids]
        return [
            [
                Sighting(Patient(authority, identifier), specimen, drawn)
                for authority, identifier, specimen, drawn in map(orjson.loads, lines.splitlines())
            ]
            for lines in (reply or b"" for reply in await self._client.run(reads, 5))
        ]

    async def remove(self, text_id: str) -> bool:
        return bool(await self._client.one(*_command(b"clear", text_id)))

    async def erase(self, patients: Collection[Patient]) -> None:
        """Remove these patients' specimens, and each text that no other listed specimen had."""
        text_ids = [text.id for text in await self.texts()]
        await self._run(
            [
                _command(b"remove", text_id, sighting.pack())
                for text_id, sightings in zip(text_ids, await self.sightings(text_ids), strict=True)
                for sighting in sightings
                if sighting.patient in patients
            ]
        )

    async def _run(self, commands: Sequence[Command]) -> None:
        for start in range(0, len(commands), _BATCH_SIZE):
            await self._client.run(commands[start : start + _BATCH_SIZE])


def _command(action: bytes, text_id: str, *more: bytes | int) -> Command:
    used = (_ORDER, _TEXTS, _COUNTS, _SPECIMENS)
    return (b"EVALSHA", _SCRIPT, len(used), *used, action, text_id.encode(), *more)
