"""The state of each sender, from what all workers have counted."""

from collections import Counter
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import DAY, SECOND, format_time
from bsiwatch_service.ingest.feed_counter_store import FeedCounterStore
from bsiwatch_service.ingest.unclear_cultures import UnclearCultures
from bsiwatch_service.ingest.unclear_store import UnclearText
from bsiwatch_service.monitoring.feed_alarms import (
    ALARM_KINDS,
    FeedAlarm,
    alarms_of,
    usual_silence_limit,
)
from bsiwatch_service.store.clock import Clock, wall_time

_MAX_LISTED = 20


@dataclass(slots=True)
class Count:
    """How often one reason was given."""

    reason: str
    count: int


@dataclass(slots=True)
class UnmappedCode:
    """A code that the site map lacks, and how often it came."""

    code: str
    count: int


@dataclass(slots=True)
class SenderState:
    """One sender's counts.

    `lag_seconds` is from when its latest events were known to when they came.
    `unclear_cultures` counts its specimens with each text that still awaits review, however old.
    """

    sender: str
    last_message_at: str
    lag_seconds: float | None
    silent_after_minutes: int | None
    messages: int
    messages_with_rejects: int
    events: int
    rejects: list[Count]
    unmapped_codes: list[UnmappedCode]
    ignored: list[Count]
    assumed: list[Count]
    unclear_cultures: int


@dataclass(slots=True)
class _SenderHealth:
    last: int
    limit: int | None
    alarms: list[FeedAlarm]


class FeedMonitor:
    """Reports each sender's state and alarms."""

    def __init__(
        self, counts: FeedCounterStore, site: SiteMap, clock: Clock, unclear: UnclearCultures
    ) -> None:
        self._counts = counts
        self._site = site
        self._clock = clock
        self._unclear = unclear

    async def alarms(self) -> list[FeedAlarm]:
        return _alarms(await self._judge(), await self._unclear.awaiting_review())

    async def gauges(self) -> list[GaugeMetricFamily]:
        """Return the number of alarms of each kind.

        A sender chooses its name, so it is no label.
        """
        raised = Counter(alarm.kind for alarm in await self.alarms())
        gauge = GaugeMetricFamily("bsiwatch_feed_alarms", "Senders in alarm", labels=["kind"])
        for kind in ALARM_KINDS:
            gauge.add_metric([kind], raised[kind])
        return [gauge]

    async def report(self) -> tuple[int, list[SenderState], list[FeedAlarm]]:
        """Return when the counts start, the senders' states, and the alarms.

        The counts start with yesterday, in UTC.
        """
        judged = await self._judge()
        unclear = await self._unclear.awaiting_review()
        today = wall_time() // DAY
        states = []
        for sender, health in sorted(judged.items()):
            counts, lag = await self._counts.details(sender, (today - 1, today))
            states.append(
                SenderState(
                    sender,
                    format_time(health.last),
                    None if lag is None else round(lag / SECOND, 1),
                    health.limit or None,
                    counts["messages"],
                    counts["faulty"],
                    counts["events"],
                    [Count(*pair) for pair in _commonest(counts, "rejected", None)],
                    [UnmappedCode(*pair) for pair in _commonest(counts, "unmapped", _MAX_LISTED)],
                    [Count(*pair) for pair in _commonest(counts, "ignored", _MAX_LISTED)],
                    [Count(*pair) for pair in _commonest(counts, "assumed", _MAX_LISTED)],
                    sum(text.specimen_count for text in unclear if text.sender == sender),
                )
            )
        return (today - 1) * DAY, states, _alarms(judged, unclear)

    async def forget(self, sender: str) -> bool:
        last = (await self._counts.senders()).get(sender)
        if last is not None:
            await self._counts.forget(sender, last)
        return last is not None

    async def _judge(self) -> dict[str, _SenderHealth]:
        senders = await self._counts.senders()
        now = await self._clock.now() or 0
        judged = {}
        histories = await self._counts.slots(senders)
        for (sender, last), slots in zip(senders.items(), histories, strict=True):
            if (limit := self._site.sender(sender).silent_after_minutes) is None:
                limit = usual_silence_limit(slots)
            judged[sender] = _SenderHealth(last, limit, alarms_of(sender, slots, last, now, limit))
        return judged


def _alarms(judged: dict[str, _SenderHealth], unclear: list[UnclearText]) -> list[FeedAlarm]:
    """Return every alarm. None quotes a culture's text, which may hold patient data."""
    alarms = [alarm for health in judged.values() for alarm in health.alarms]
    for sender, count in sorted(Counter(text.sender for text in unclear).items()):
        texts = "1 blood culture text" if count == 1 else f"{count} blood culture texts"
        message = f"{texts} could not be classified, so an infection may be missed"
        alarms.append(FeedAlarm(sender, "unclear_cultures", message))
    return alarms


def _commonest(counts: Counter[str], kind: str, limit: int | None) -> list[tuple[str, int]]:
    of_kind = {
        name[len(kind) + 1 :]: n for name, n in counts.items() if name.startswith(f"{kind} ")
    }
    return Counter(of_kind).most_common(limit)
