"""The official score of every open stay at the last instant of each hour, so that silence shows."""

import asyncio
from collections.abc import Iterator

from bsiwatch.clinical.times import HOUR
from bsiwatch.windows.timeline import Span, Timeline
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.hours import Closing, Due
from bsiwatch_service.store.store import Store

# After a longer outage or jump of the clock, the hours before these get no official score.
CATCH_UP_HOURS = 31 * 24
_PATIENTS_AT_ONCE = 64
_HOURS_AT_ONCE = 1024


class HourlyScoring:
    def __init__(self, store: Store, scorer: StateScorer) -> None:
        self._store, self._scorer = store, scorer
        self._running = asyncio.Lock()

    async def close_hours(self, now: int) -> None:
        """Log the official score of every hour that has ended by `now` and has none yet."""
        last = now // HOUR - 1
        async with self._running:
            while due := await self._store.hours.due(last, each_partition=_PATIENTS_AT_ONCE):
                await self._store.scores.register()
                for group in _groups(due, last):
                    await self._close(group, last)

    async def _close(self, due: list[Due], last: int) -> None:
        found = await self._store.hours.read(due, last)
        spans, owners = [], []
        for owner, each in enumerate(found):
            for stay in each.chart.stays:
                hours = stay.hours(last)
                if hours := range(max(hours.start, each.first_hour), hours.stop):
                    spans.append(Span(each.chart, stay, hours))
                    owners.append(owner)
        scores: list[list[Logged]] = [[] for _ in found]
        scorer = self._scorer.scorer
        for batch in scorer.each_hour(Timeline(scorer.builder, spans)):
            for span, result in batch:
                scores[owners[span]].append(
                    self._scorer.stamp(found[owners[span]].revision, result)
                )
            await asyncio.sleep(0)  # requests take their turn
        closings = [
            Closing(
                each.place,
                each.revision,
                any(stay.end is None or stay.end > (last + 1) * HOUR for stay in each.chart.stays),
                own,
            )
            for each, own in zip(found, scores, strict=True)
        ]
        self._scorer.count("hourly", await self._store.hours.close(closings, last))


def _groups(due: list[Due], last: int) -> Iterator[list[Due]]:
    group: list[Due] = []
    hours = 0
    for each in due:
        group.append(each._replace(hour=max(each.hour, last + 1 - CATCH_UP_HOURS)))
        hours += last + 1 - group[-1].hour
        if len(group) == _PATIENTS_AT_ONCE or hours >= _HOURS_AT_ONCE:
            yield group
            group, hours = [], 0
    if group:
        yield group
