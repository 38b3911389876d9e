"""Keeping a message with its reasons, so that it can be replayed once the site map is fixed."""

import asyncio
import re
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Literal, NamedTuple

import orjson

from bsiwatch.clinical.events import Merge, Patient
from bsiwatch.formats.messages.translation import Translation
from bsiwatch_service.ingest.dead_letter_store import DeadLetterKey, DeadLetterStore, Queue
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
    def __init__(self, client: RedisClient) -> None:
        self.store = DeadLetterStore(client)
        self._waiting: list[tuple[DeadLetterKey, bytes, bytes]] = []
        self._waiting_bytes = 0

    async def keep(
        self, raw_message: RawMessage, translation: Translation, at: int = 0
    ) -> DeadLetterKey | None:
        """A reject is durable on return. Unmapped codes are common, so they wait for `flush`."""
        if not (faults := translation.rejected()):
            faults = [each for each in translation.notes if each.kind == "unmapped"]
        if not faults or not raw_message.body:
            return None
        name = blake2b(
            raw_message.body + (raw_message.url or "").encode(), digest_size=12
        ).hexdigest()
        shelf: Queue = "rejected" if faults[0].kind == "rejected" else "unmapped"
        label = DeadLetterKey(at or wall_time(), name, shelf)
        people = {each.patient for each in translation.events}
        people |= {each.into for each in translation.events if isinstance(each, Merge)}
        note = {
            "version": NOTE_VERSION,
            "format": raw_message.format,
            "channel": raw_message.channel,
            "url": raw_message.url,
            "sender": translation.sender or raw_message.channel,
            "reasons": [f"{e.part_index + 1}: {e.full_text()}" for e in faults[:_MAX_REASONS]],
            "identifiers": sorted({each.identifier for each in people}),
        }
        if label.shelf == "rejected":
            await self.store.put([(label, raw_message.body, orjson.dumps(note))])
        else:
            self._waiting.append((label, raw_message.body, orjson.dumps(note)))
            self._waiting_bytes += len(raw_message.body) + 1000
            if self._waiting_bytes > _MAX_BYTES_WAITING:
                await self.flush()
        return label

    async def flush(self) -> None:
        waiting = self._waiting
        self._waiting = []
        self._waiting_bytes = 0
        for start in range(0, len(waiting), 200):
            await self.store.put(waiting[start : start + 200])

    async def raw_message(self, label: DeadLetterKey) -> RawMessage | None:
        (body,) = await self.store.bodies([label])
        (packed,) = await self.store.notes([label])
        if body is None or packed is None:
            return None
        note = orjson.loads(packed)
        return RawMessage(note["format"], body, note["channel"], note["url"])


async def erase_dead_letters(client: RedisClient, patients: Sequence[Patient]) -> int:
    """Remove every message that names one of these identifiers, under any authority."""
    await asyncio.sleep(1.5 * FLUSH_SECONDS)  # for what workers have yet to write
    store = DeadLetterStore(client)
    erased = 0
    mentions = _mentions({each.identifier for each in patients})
    labels = await store.labels()
    for start in range(0, len(labels) if patients else 0, 500):
        some = labels[start : start + 500]
        held = zip(some, await store.bodies(some), await store.notes(some), strict=True)
        found = [label for label, body, note in held if body and note and mentions(body, note)]
        await store.remove(found)
        erased += len(found)
    return erased


def _mentions(identifiers: set[str]) -> Callable[[bytes, bytes], bool]:
    """A message may have been rejected before its patient was known, so its text is searched."""
    spellings = {
        spelling
        for each in identifiers
        for spelling in (each.encode(), each.encode("latin-1", "replace"))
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
        # Past PID-1, which only counts the segments.
        segments = [re.sub(rb"^.{4}\d{0,2}\W", b"", e) for e in _PATIENT_SEGMENTS.findall(body)]
        return any(map(word.search, segments or [body]))

    return mentions
