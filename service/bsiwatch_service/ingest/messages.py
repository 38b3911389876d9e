"""The one path of a FHIR or HL7 v2 message: translate it, store it, keep it if bad, count it."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import known_at
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import MINUTE
from bsiwatch.formats.fhir.document import Document, Entry, parse_json
from bsiwatch.formats.fhir.ties import drop_false_ties, tied_patients
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.acknowledgements import acknowledge, ask_again
from bsiwatch.formats.hl7v2.message import MOST_BYTES, Message
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from bsiwatch.formats.messages.translation import Note, Refusal, Translation
from bsiwatch_service.errors import TooLarge, Unavailable, log_failure
from bsiwatch_service.ingest.dead_letter_store import Label
from bsiwatch_service.ingest.dead_letters import FLUSH_SECONDS, Kept, Parcel
from bsiwatch_service.ingest.feed_counter_store import FeedCounts, survivors_of
from bsiwatch_service.ingest.feed_counters import FUTURE, Tallies, note_of
from bsiwatch_service.ingest.service import FUTURE_MINUTES, Intake
from bsiwatch_service.monitoring.feed_monitor import Watch
from bsiwatch_service.store.store import Store

MOST_RESOURCES = 10_000
_MOST_JSON_VALUES = 800_000  # parsed, a few megabytes of tiny values would fill hundreds
_LARGE_BYTES = 100_000
_TIDY_EVERY = 60


class Answer(NamedTuple):
    """Unless `stored`, the message must be sent again. There may be no acknowledgement to send."""

    stored: bool
    acknowledgements: list[bytes]


class Feeds:
    def __init__(self, site: SiteMap, catalogue: Catalogue, store: Store, intake: Intake) -> None:
        self._site, self._link, self._intake = site, store.link, intake
        self._hl7, self._fhir = Hl7Translator(site, catalogue), FhirTranslator(site, catalogue)
        counts = FeedCounts(store.link)
        self.tallies = Tallies(counts, site, store.clock.follows_events)
        self.watch, self.kept = Watch(counts, site, store.clock), Kept(store.link)
        self._large_work, self._follows_events = asyncio.Lock(), store.clock.follows_events

    async def take_hl7(self, body: bytes, channel: str) -> Answer:
        """One message. Returns once what it holds is durable, without waiting for a score."""
        message, translation = self._translate_hl7(body)
        # Only the start of an oversized frame is here, and that must never be replayed.
        parcel = Parcel("hl7v2", body if len(body) <= MOST_BYTES else b"", channel)
        try:
            await self._store(translation, whole=False)
            await self._settle(parcel, translation)
        except Unavailable as error:
            return Answer(False, ask_again(message, str(error)))
        return Answer(True, acknowledge(message, translation.rejected()))

    async def take_fhir(self, parcel: Parcel) -> tuple[Document, Translation]:
        """A transaction with any reject is not stored. Raises `Unavailable` or `TooLarge`."""
        document, translation = await self._read_fhir(parcel)
        await self._store(translation, document.bundle_type == "transaction")
        await self._settle(parcel, translation)
        return document, translation

    async def replay(self, label: Label) -> Label | None:
        """Take a kept message again. Returns its label if it still has to be kept."""
        if (parcel := await self.kept.parcel(label)) is None:
            return None
        if parcel.format == "hl7v2":
            (_, translation), whole = self._translate_hl7(parcel.body), False
        else:
            document, translation = await self._read_fhir(parcel)
            whole = document.bundle_type == "transaction"
        if not self._follows_events:
            _refuse_after(translation, label.received_at + FUTURE_MINUTES * MINUTE)
        await self._store(translation, whole)
        kept = await self.kept.keep(parcel, translation, label.received_at)
        await self.kept.flush()
        if kept != label:
            await self.kept.shelves.remove([label])
        return kept

    async def run(self) -> None:
        """Write this worker's counts until cancelled."""
        rounds = 0
        try:
            while True:
                await self._flush(tidy=rounds % _TIDY_EVERY == 0)
                await asyncio.sleep(FLUSH_SECONDS)
                rounds += 1
        finally:
            await self._flush(tidy=False)

    async def gauges(self) -> list[GaugeMetricFamily]:
        return await self.watch.gauges()

    async def flush(self) -> None:
        await self.tallies.flush()
        await self.kept.flush()

    async def _flush(self, tidy: bool) -> None:
        try:
            with suppress(Unavailable):
                await self.flush()
                if tidy:
                    self.tallies.follow(await self.watch.current_senders())
                    if any((await self.kept.shelves.sizes()).values()):
                        await self.kept.shelves.drop_old()
        except Exception as error:
            log_failure("Counting the feeds", error)

    def _translate_hl7(self, body: bytes) -> tuple[Message | None, Translation]:
        try:
            return self._hl7.translate(body)
        except Exception as error:  # A fault of ours must not block the feed either.
            log_failure("Reading an HL7 v2 message", error)
            message = Message(body, self._site)
            translation = Translation(message.sender)
            translation.reject(Refusal("an internal error, which has been logged"))
            return message, translation

    async def _read_fhir(self, parcel: Parcel) -> tuple[Document, Translation]:
        if len(parcel.body) < _LARGE_BYTES:
            document, translation = self._translate_fhir(parcel)
        else:
            async with self._large_work:
                document, translation = await asyncio.to_thread(self._translate_fhir, parcel)
        if document.ties:
            survivors = await survivors_of(self._link, tied_patients(document))
            drop_false_ties(document, translation, survivors)
        return document, translation

    def _translate_fhir(self, parcel: Parcel) -> tuple[Document, Translation]:
        document, body = Document(MOST_RESOURCES), parcel.body
        if len(body) > _MOST_JSON_VALUES and sum(map(body.count, b",[{\n")) > _MOST_JSON_VALUES:
            raise TooLarge(f"the body has over {_MOST_JSON_VALUES} JSON values")
        try:
            if parcel.format == "ndjson":
                document.add_lines(body)
            else:
                document.add(parse_json(body), parcel.url)
        except OverflowError:
            raise TooLarge(f"the limit is {MOST_RESOURCES} resources in one request") from None
        except Refusal as refusal:
            document.entries.append(Entry(None, fault=refusal))
        return document, self._fhir.translate(document)

    async def _store(self, translation: Translation, whole: bool) -> None:
        """Afterwards, the translation notes what the intake refused."""
        events = translation.events
        if not events or (whole and translation.notes and translation.rejected()):
            return
        take = self._intake.take_whole if whole else self._intake.take
        for each in (await take(events, scored=False)).rejected:
            reason = note_of(each.reason).reason
            detail = "" if reason == each.reason else each.reason.partition(": ")[0]
            place = translation.places[each.index]
            translation.notes.append(Note("rejected", place, reason, detail))

    async def _settle(self, parcel: Parcel, translation: Translation) -> None:
        if translation.notes:
            await self.kept.keep(parcel, translation)
        sender = translation.sender or parcel.channel
        self.tallies.count(sender, translation.events, translation.notes)


def _refuse_after(translation: Translation, latest: int) -> None:
    """A time that was in the future when it came is still wrong once the clock has caught up."""
    placed = list(zip(translation.events, translation.places, strict=True))
    translation.events, translation.places = [], []
    for event, translation.place in placed:
        if known_at(event) > latest:
            translation.reject(Refusal(FUTURE))
        else:
            translation.add(event)
