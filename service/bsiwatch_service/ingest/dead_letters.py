"""Keeping a message with its reasons, so that it can be replayed once the site map is fixed."""

import asyncio
import re
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Literal, NamedTuple

import orjson

from bsiwatch.clinical.events import Merge, Patient
from bsiwatch.formats.messages.translation import Translation
from bsiwatch_service.ingest.dead_letter_store import QUEUES, DeadLetterKey, DeadLetterStore
from bsiwatch_service.ingest.unclear_store import UnclearStore
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import wall_time

NOTE_VERSION = 1
FLUSH_SECONDS = 1
_MAX_REASONS = 20
_MAX_BYTES_WAITING = 4 * 1024 * 1024
_PATIENT_SEGMENTS = re.compile(rb"(?:PID|MRG)\W[^\r\n]*")

Format = Literal["hl7v2", "fhir", "ndjson"]


class RawMessage(NamedTuple):
    """A message as it came. `channel` names a sender that does not name itself.

    `url` is where a FHIR resource was PUT.
    """

    format: Format
    body: bytes
    channel: str
    url: str | None = None


class DeadLetterQueue:
    """Keeps the messages that had a reject, an unmapped code or an ignored part that may matter."""

    def __init__(self, client: RedisClient) -> None:
        self.store = DeadLetterStore(client)
        self._waiting: list[tuple[DeadLetterKey, bytes, bytes]] = []
        self._waiting_bytes = 0

    async def keep(
        self, raw_message: RawMessage, translation: Translation, at: int = 0
    ) -> DeadLetterKey | None:
        """Keep a message if it was not wholly used, and return its key.

        It is durable on return if it has a reject, or if nothing else of it was stored. The others
        are common, so they wait for `flush`.
        """
        for queue in QUEUES:
            faults = [note for note in translation.notes if note.kind == queue and not note.routine]
            if faults:
                break
        if not faults or not raw_message.body:
            return None
        name = blake2b(
            raw_message.body + (raw_message.url or "").encode(), digest_size=12
        ).hexdigest()
        letter_key = DeadLetterKey(at or wall_time(), name, queue)
        patients = {event.patient for event in translation.events}
        patients |= {event.into for event in translation.events if isinstance(event, Merge)}
        note = {
            "version": NOTE_VERSION,
            "format": raw_message.format,
            "channel": raw_message.channel,
            "url": raw_message.url,
            "sender": translation.sender or raw_message.channel,
            "reasons": [
                f"{fault.part_index + 1}: {fault.full_text()}" for fault in faults[:_MAX_REASONS]
            ],
            "identifiers": sorted({patient.identifier for patient in patients}),
        }
        letter = (letter_key, raw_message.body, orjson.dumps(note))
        if queue == "rejected" or not translation.events:
            await self.store.put([letter])
        else:
            if self._waiting_bytes > _MAX_BYTES_WAITING:
                await self.flush()
            self._hold([letter])
        return letter_key

    async def flush(self) -> None:
        """Write the messages that wait. They were acknowledged, so after a failure they wait on."""
        waiting = self._waiting
        self._waiting = []
        self._waiting_bytes = 0
        written = 0
        try:
            while batch := waiting[written : written + 200]:
                await self.store.put(batch)
                written += len(batch)
        finally:
            self._hold(waiting[written:])

    def _hold(self, letters: Sequence[tuple[DeadLetterKey, bytes, bytes]]) -> None:
        self._waiting += letters
        self._waiting_bytes += sum(len(body) + 1000 for _, body, _ in letters)

    async def raw_message(self, letter_key: DeadLetterKey) -> RawMessage | None:
        (body,) = await self.store.bodies([letter_key])
        (packed,) = await self.store.notes([letter_key])
        if body is None or packed is None:
            return None
        note = orjson.loads(packed)
        return RawMessage(note["format"], body, note["channel"], note["url"])


async def erase_dead_letters(client: RedisClient, patients: Sequence[Patient]) -> int:
    """Remove every message that names one of these identifiers, under any authority.

    Return how many there were. The patients' unclear culture texts are removed too.
    """
    await asyncio.sleep(1.5 * FLUSH_SECONDS)  # Workers may still have messages to flush.
    await UnclearStore(client).erase(patients)
    store = DeadLetterStore(client)
    erased = 0
    mentions = _mentions({patient.identifier for patient in patients})
    letter_keys = await store.all_keys()
    for start in range(0, len(letter_keys) if patients else 0, 500):
        batch = letter_keys[start : start + 500]
        held = zip(batch, await store.bodies(batch), await store.notes(batch), strict=True)
        matches = [
            letter_key for letter_key, body, note in held if body and note and mentions(body, note)
        ]
        await store.remove(matches)
        erased += len(matches)
    return erased


def _mentions(identifiers: set[str]) -> Callable[[bytes, bytes], bool]:
    """Return a test of whether a dead letter names any of these identifiers.

    A message may have been rejected before its patient was known, so its text is searched too.
    """
    spellings = {
        spelling
        for identifier in identifiers
        for spelling in (identifier.encode(), identifier.encode("latin-1", "replace"))
    }
    either = b"|".join(map(re.escape, spellings))
    word = re.compile(rb"(?<![A-Za-z0-9])(?:%b)(?![A-Za-z0-9])" % either)
    text_end = re.compile(rb'(?:["/|=]|%%7[Cc])(?:%b)["/]' % either)

    def mentions(body: bytes, packed: bytes) -> bool:
        note = orjson.loads(packed)
        if identifiers.intersection(note["identifiers"]):
            return True
        if note["format"] != "hl7v2":
            return bool(text_end.search(b'%b %b"' % (body, (note["url"] or "").encode())))
        # PID-1 is skipped, since it only numbers the segments.
        segments = [
            re.sub(rb"^.{4}\d{0,2}\W", b"", segment) for segment in _PATIENT_SEGMENTS.findall(body)
        ]
        return any(map(word.search, segments or [body]))

    return mentions
