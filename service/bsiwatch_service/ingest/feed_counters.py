"""Counting what each sender sends. Requests count in memory, and a task writes the counts."""

import re
from collections.abc import Iterable, Sequence

from bsiwatch.clinical.events import UNDATED, Event, known_at
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import DAY
from bsiwatch.formats.messages.translation import Note
from bsiwatch_service.ingest.feed_counter_store import SLOT, FeedCounts, Tally
from bsiwatch_service.store.clock import wall_time

MOST_SENDERS = 100
MOST_REASONS = 200  # of each kind, for each sender, day and worker
OTHER = "(other)"
FUTURE = "a time is in the future: check the sender's clock and UTC offset"

_QUOTING = re.compile(r"(\w+) of \S+ .* (is outside the plausible range).*")


class Tallies:
    def __init__(self, counts: FeedCounts, site: SiteMap, follows_events: bool) -> None:
        self._counts, self._site, self._follows_events = counts, site, follows_events
        self._open: dict[str, Tally] = {}
        self._known: set[str] = set()
        self._reasons: dict[tuple[str, str], set[str]] = {}
        self._today = self._replayed_to = 0

    def count(self, sender: str, events: Sequence[Event], notes: Sequence[Note] = ()) -> None:
        """One message, with the events that were taken from it."""
        if (tally := self._open.get(sender)) is None:
            tally = self._open.setdefault(self._admit(sender), Tally())
        tally.messages += 1
        tally.events += len(events)
        faulty = bool(notes) and self._count_notes(sender, tally, notes)
        if self._follows_events:
            self._count_replayed(tally, events, faulty)
            return
        tally.last = now = wall_time()
        if events and (known := known_at(events[-1])) != UNDATED:
            tally.lag += now - known
            tally.timed += 1

    async def flush(self) -> None:
        """Counts that cannot be written are dropped, rather than perhaps written twice."""
        tallies, self._open = self._open, {}
        if not tallies:
            return
        if (today := wall_time() // DAY) != self._today:
            self._today, self._reasons = today, {}
        for tally in tallies.values():
            tally.counts.update(messages=tally.messages, faulty=tally.faulty, events=tally.events)
            if not self._follows_events:
                tally.slots[tally.last // SLOT] = [tally.messages, tally.faulty]
        await self._counts.add(tallies, today)

    def follow(self, senders: Iterable[str]) -> None:
        """Learn which senders all workers have admitted."""
        self._known = {*senders, *self._open}

    def _admit(self, sender: str) -> str:
        if len(self._known) < MOST_SENDERS or sender in self._site.senders:
            self._known.add(sender)
        return sender if sender in self._known else OTHER

    def _count_notes(self, sender: str, tally: Tally, notes: Sequence[Note]) -> bool:
        sender, faulty = sender if sender in self._known else OTHER, False
        for kind, _, reason, _ in notes:
            seen = self._reasons.setdefault((sender, kind), set())
            if len(seen) < MOST_REASONS:
                seen.add(reason)
            tally.counts[f"{kind} {reason if reason in seen else OTHER}"] += 1
            faulty |= kind == "rejected"
        tally.faulty += faulty
        return faulty

    def _count_replayed(self, tally: Tally, events: Sequence[Event], faulty: bool) -> None:
        """A replay sends days at once, so it counts as a message at each of its instants."""
        instants = {known_at(each) for each in events} - {UNDATED}
        newest = max(instants, default=self._replayed_to)
        self._replayed_to, tally.last = max(self._replayed_to, newest), max(tally.last, newest)
        for instant in instants or (newest,):
            tally.slots.setdefault(instant // SLOT, [0, 0])[0] += 1
        tally.slots[newest // SLOT][1] += faulty


def note_of(reason: str) -> Note:
    """A JSON event's rejection, or the intake's, less the values and times that it quotes."""
    if "minutes in the future" in reason:
        reason = FUTURE
    elif found := _QUOTING.fullmatch(reason):
        reason = f"{found[1]} is outside its plausible range: check the value and its unit"
    elif reason.startswith("unknown "):
        reason = reason.partition(": ")[0]
    elif ": " in reason:
        reason = f"the field {reason.partition(': ')[0]} is missing, unknown or not valid"
    return Note("rejected", 0, reason[:120])
