"""Counting what each sender sends. Requests count in memory, and a task writes the counts."""

from collections.abc import Iterable, Sequence

from bsiwatch.clinical.events import UNDATED, Event, known_at
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import DAY
from bsiwatch.formats.messages.translation import Note
from bsiwatch_service.ingest.feed_counter_store import SLOT, FeedCounterStore, SenderCounts
from bsiwatch_service.store.clock import wall_time

MAX_SENDERS = 100
MAX_REASONS = 200  # This limit applies to each kind of note, for each sender, day and worker.
OTHER = "(other)"


class FeedCounters:
    """One worker's counts of each sender's messages, held in memory until `flush`."""

    def __init__(self, counts: FeedCounterStore, site: SiteMap, follows_events: bool) -> None:
        self._counts = counts
        self._site = site
        self._follows_events = follows_events
        self._open: dict[str, SenderCounts] = {}
        self._known: set[str] = set()
        self._reasons: dict[tuple[str, str], set[str]] = {}
        self._today = self._replayed_to = 0

    def count(self, sender: str, events: Sequence[Event], notes: Sequence[Note] = ()) -> None:
        """Count one message, with the events that were taken from it."""
        if (counts := self._open.get(sender)) is None:
            counts = self._open.setdefault(self._admit(sender), SenderCounts())
        counts.messages += 1
        counts.events += len(events)
        faulty = bool(notes) and self._count_notes(sender, counts, notes)
        if self._follows_events:
            self._count_replayed(counts, events, faulty)
            return
        counts.last = now = wall_time()
        if events and (known := known_at(events[-1])) != UNDATED:
            counts.lag += now - known
            counts.timed += 1

    async def flush(self) -> None:
        """Write the counts.

        If that fails they are dropped, since a retry might count them twice.
        """
        counters = self._open
        self._open = {}
        if not counters:
            return
        if (today := wall_time() // DAY) != self._today:
            self._today = today
            self._reasons = {}
        for counts in counters.values():
            counts.counts.update(
                messages=counts.messages, faulty=counts.faulty, events=counts.events
            )
            if not self._follows_events:
                counts.slots[counts.last // SLOT] = [counts.messages, counts.faulty]
        await self._counts.add(counters, today)

    def follow(self, senders: Iterable[str]) -> None:
        """Learn which senders all workers have admitted."""
        self._known = {*senders, *self._open}

    def _admit(self, sender: str) -> str:
        if len(self._known) < MAX_SENDERS or sender in self._site.senders:
            self._known.add(sender)
        return sender if sender in self._known else OTHER

    def _count_notes(self, sender: str, counts: SenderCounts, notes: Sequence[Note]) -> bool:
        sender = sender if sender in self._known else OTHER
        faulty = False
        for kind, _, reason, _, _ in notes:
            seen = self._reasons.setdefault((sender, kind), set())
            if len(seen) < MAX_REASONS:
                seen.add(reason)
            counts.counts[f"{kind} {reason if reason in seen else OTHER}"] += 1
            faulty |= kind == "rejected"
        counts.faulty += faulty
        return faulty

    def _count_replayed(self, counts: SenderCounts, events: Sequence[Event], faulty: bool) -> None:
        """Count a replay's request, which holds days at once, as one message at each instant."""
        instants = {known_at(event) for event in events} - {UNDATED}
        newest = max(instants, default=self._replayed_to)
        self._replayed_to = max(self._replayed_to, newest)
        counts.last = max(counts.last, newest)
        for instant in instants or (newest,):
            counts.slots.setdefault(instant // SLOT, [0, 0])[0] += 1
        counts.slots[newest // SLOT][1] += faulty
