"""The one path of a FHIR or HL7 v2 message: translate it, store it, keep it if bad, count it."""

import asyncio

from bsiwatch.clinical.events import Event, known_at
from bsiwatch.clinical.times import MINUTE
from bsiwatch.formats.fhir.document import Document, Entry, parse_json
from bsiwatch.formats.fhir.links import drop_false_links, linked_patients
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.acknowledgements import acknowledge, awaits_answer
from bsiwatch.formats.hl7v2.message import MAX_BYTES, Message
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from bsiwatch.formats.messages.amendments import amended_patients, match_amendments
from bsiwatch.formats.messages.beds import give_to_occupants, named_units
from bsiwatch.formats.messages.translation import Note, Refusal, Translation
from bsiwatch_service.alerts.cds_patients import BareNumbers
from bsiwatch_service.errors import TooLarge, Unavailable, log_failure
from bsiwatch_service.ingest.commit_plan import FUTURE_MINUTES, future_error
from bsiwatch_service.ingest.dead_letter_store import DeadLetterKey
from bsiwatch_service.ingest.dead_letters import DeadLetterQueue, RawMessage
from bsiwatch_service.ingest.feed_counter_store import FeedCounterStore
from bsiwatch_service.ingest.feed_counters import FeedCounters
from bsiwatch_service.ingest.service import IngestService
from bsiwatch_service.ingest.unclear_cultures import UnclearCultures
from bsiwatch_service.patients.beds import BedFinder
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.site_map.current import CurrentSite
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock

MAX_RESOURCES = 10_000
_MAX_JSON_VALUES = 800_000  # Once parsed, a few megabytes of tiny values would fill hundreds.
_LARGE_BYTES = 100_000


class NotStored(Unavailable):
    """An HL7 v2 message cannot be stored now, so it must not be acknowledged.

    Unless `awaited`, its sender expects no answer and will never send it again.
    """

    def __init__(self, reason: str, awaited: bool) -> None:
        super().__init__(reason)
        self.awaited = awaited


class MessageService:
    """Translates and ingests FHIR and HL7 v2 messages, and keeps those not wholly used."""

    def __init__(
        self,
        site: CurrentSite,
        client: RedisClient,
        clock: Clock,
        ingest: IngestService,
        unclear: UnclearCultures,
        beds: BedFinder,
    ) -> None:
        self._site = site
        self._clock = clock
        self._merges = MergeStore(client)
        self._ingest = ingest
        self._unclear = unclear
        self._bare_numbers = BareNumbers(client)
        self._beds = beds
        self._make_translators()
        site.listeners.append(self._make_translators)
        self._counts = FeedCounterStore(client)
        self.counters = FeedCounters(self._counts, site, clock.follows_events)
        self.dead_letters = DeadLetterQueue(client)
        self._large_work = asyncio.Lock()

    def overloaded(self) -> bool:
        return self._ingest.coalescer.overloaded()

    async def ingest_hl7(self, body: bytes, channel: str) -> list[bytes]:
        """Ingest one message, and return its acknowledgements once it is durable.

        It does not wait for a score. Raises `NotStored`.
        """
        message, translation = self._translate_hl7(body)
        # Only the start of an oversized frame is here, and that must never be replayed.
        whole = len(body) <= MAX_BYTES
        raw_message = RawMessage("hl7v2", body if whole else b"", channel)
        try:
            await self._store(raw_message, translation, atomic=False)
            await self._keep_and_count(raw_message, translation)
        except Unavailable as error:
            raise NotStored(str(error), awaits_answer(message)) from None
        return acknowledge(message, translation, stored=whole)

    async def ingest_fhir(self, raw_message: RawMessage) -> tuple[Document, Translation]:
        """Ingest a FHIR document.

        A transaction with any reject is not stored. Raises `Unavailable` or `TooLarge`.
        """
        document, translation = await self._read_fhir(raw_message)
        await self._store(raw_message, translation, document.bundle_type == "transaction")
        await self._keep_and_count(raw_message, translation)
        return document, translation

    async def replay(self, letter_key: DeadLetterKey) -> DeadLetterKey | None:
        """Ingest a dead letter again. Return its key if it still has to be kept."""
        if (raw_message := await self.dead_letters.raw_message(letter_key)) is None:
            return None
        if raw_message.format == "hl7v2":
            _, translation = self._translate_hl7(raw_message.body)
            atomic = False
        else:
            document, translation = await self._read_fhir(raw_message)
            atomic = document.bundle_type == "transaction"
        if not self._clock.follows_events:
            _refuse_after(translation, letter_key.received_at + FUTURE_MINUTES * MINUTE)
        await self._store(raw_message, translation, atomic)
        new_key = await self.dead_letters.keep(raw_message, translation, letter_key.received_at)
        await self.dead_letters.flush()
        if new_key != letter_key:
            await self.dead_letters.store.remove([letter_key])
        return new_key

    async def flush(self) -> None:
        """Write what this worker has counted and kept."""
        await self.dead_letters.flush()
        await self.counters.flush()

    async def tidy(self) -> None:
        """Forget old senders and old kept messages."""
        self.counters.follow(await self._counts.current_senders(await self._clock.now() or 0))
        if any((await self.dead_letters.store.sizes()).values()):
            await self.dead_letters.store.drop_old()

    def _make_translators(self) -> None:
        self._hl7 = Hl7Translator(self._site.map, self._site.catalogue)
        self._fhir = FhirTranslator(self._site.map, self._site.catalogue)

    def _translate_hl7(self, body: bytes) -> tuple[Message | None, Translation]:
        try:
            return self._hl7.translate(body)
        except Exception as error:  # A fault of ours must not block the feed either.
            log_failure("Reading an HL7 v2 message", error)
            message = Message(body, self._site.map)
            translation = Translation(message.sender)
            translation.reject(Refusal("an internal error, which has been logged"))
            return message, translation

    async def _read_fhir(self, raw_message: RawMessage) -> tuple[Document, Translation]:
        if len(raw_message.body) < _LARGE_BYTES:
            document, translation = self._translate_fhir(raw_message)
        else:
            async with self._large_work:
                document, translation = await asyncio.to_thread(self._translate_fhir, raw_message)
        if document.identity_links:
            survivors = await self._merges.survivors(linked_patients(document))
            drop_false_links(document, translation, survivors)
        return document, translation

    def _translate_fhir(self, raw_message: RawMessage) -> tuple[Document, Translation]:
        document = Document(MAX_RESOURCES)
        body = raw_message.body
        if len(body) > _MAX_JSON_VALUES and sum(map(body.count, b",[{\n")) > _MAX_JSON_VALUES:
            raise TooLarge(f"the body has over {_MAX_JSON_VALUES} JSON values")
        try:
            if raw_message.format == "ndjson":
                document.add_lines(body)
            else:
                document.add(parse_json(body), raw_message.url)
        except OverflowError:
            raise TooLarge(f"the limit is {MAX_RESOURCES} resources in one request") from None
        except Refusal as refusal:
            document.entries.append(Entry(None, fault=refusal))
        return document, self._fhir.translate(document)

    async def _store(self, raw_message: RawMessage, translation: Translation, atomic: bool) -> None:
        """Ingest the translation's events, and add a note to it for each one that is rejected."""
        if self._site.map.sender(translation.sender).patient_by_bed:
            give_to_occupants(translation, await self._beds.stay_events(named_units(translation)))
        if amended := amended_patients(translation):
            match_amendments(translation, await self._ingest.observations_of(amended))
        events = translation.events
        if not events or (atomic and translation.notes and translation.rejected()):
            return
        if raw_message.format == "hl7v2":
            await self._bare_numbers.notice(events)
        ingest = self._ingest.ingest_atomic if atomic else self._ingest.ingest
        rejected = (await ingest(events, scored=False)).rejected
        if not (atomic and rejected):
            await self._unclear.keep(events, rejected, raw_message.channel)
        for position, error in rejected:
            part_index = translation.part_indexes[position]
            translation.notes.append(Note("rejected", part_index, error.code, error.detail))

    async def _keep_and_count(self, raw_message: RawMessage, translation: Translation) -> None:
        if translation.notes:
            await self.dead_letters.keep(raw_message, translation)
        sender = translation.sender or raw_message.channel
        self.counters.count(sender, translation.events, translation.notes)


def _refuse_after(translation: Translation, latest: int) -> None:
    """Reject the events that were known after `latest`.

    A time that was in the future on arrival is still wrong once the clock has caught up.
    """

    def checked(event: Event) -> Event:
        if known_at(event) > latest:
            raise future_error(known_at(event))
        return event

    translation.revise(checked)
