"""The official score of every open stay at the last instant of each hour, so that silence shows."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from bsiwatch.clinical.times import HOUR
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.timeline import Span, Timeline
from bsiwatch_service.errors import log_failure
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.patients.hour_store import Closing, Due, Official, OpenHours
from bsiwatch_service.patients.scoring import StateScorer
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.store import Store

# After a longer outage or jump of the clock, the hours before these get no official score.
CATCH_UP_HOURS = 31 * 24
_PATIENTS_AT_ONCE = 64
_HOURS_AT_ONCE = 1024


class HourlyScoring:
    def __init__(
        self,
        store: Store,
        scorer: StateScorer,
        metrics: Metrics,
        then: Callable[[int], Awaitable[None]],
    ) -> None:
        self._store, self._scorer, self._metrics, self._then = store, scorer, metrics, then
        self._running = asyncio.Lock()

    async def close_hours(self, now: int) -> None:
        """Log the official score of every hour that has ended by `now` and has none yet."""
        last = now // HOUR - 1
        async with self._running:
            while due := await self._store.hours.due(last, each_partition=_PATIENTS_AT_ONCE):
                for group in _groups(due, last):
                    await self._close(group, last)
            await self._then(now)

    async def _close(self, due: list[Due], last: int) -> None:
        found, models = await self._store.hours.read(due, last), self._scorer.models
        champion, challengers = models.champion(), models.challengers
        scores = await self._score(champion, found, last, champion=True)
        for challenger in challengers:
            try:
                rival = await self._score(challenger, found, last, champion=False)
                scores = [own + more for own, more in zip(scores, rival, strict=True)]
            except Exception as error:  # it must not cost any patient their official score
                self._metrics.job_failures.inc()
                log_failure(f"The challenger {challenger.legend.model}", error)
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

    async def _score(
        self, scorer: Scorer, found: list[OpenHours], last: int, champion: bool
    ) -> list[list[Official]]:
        spans, owners = [], []
        for owner, each in enumerate(found):
            for stay in each.chart.stays:
                hours = stay.hours(last)
                if hours := range(max(hours.start, each.first_hour), hours.stop):
                    spans.append(Span(each.chart, stay, hours))
                    owners.append(owner)
        scores: list[list[Official]] = [[] for _ in found]
        model, mode = scorer.legend.model, self._scorer.models.lineup.mode if champion else "shadow"
        for batch in scorer.each_hour(Timeline(scorer.builder, spans)):
            self._scorer.models.arrivals.note(scorer, (result for _, result, _ in batch))
            for span, result, values in batch:
                logged = Logged(found[owners[span]].revision, model, mode, result)
                location = spans[span].stay.admission.location
                scores[owners[span]].append(Official(logged, champion, location, values.tobytes()))
            await asyncio.sleep(0)  # requests take their turn
        return scores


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
