"""The official score of every open stay at the last instant of each hour, so that silence shows."""

import asyncio
from collections.abc import Iterator

from bsiwatch.clinical.times import HOUR
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.timeline import Span, Timeline
from bsiwatch_service.errors import log_failure
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.patients.hour_store import (
    DuePatient,
    HourClosing,
    HourlyScore,
    HourStore,
    OpenHours,
)
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.codec import StoredScore

# After a longer outage or jump of the clock, the hours before these get no official score.
CATCH_UP_HOURS = 31 * 24
_PATIENT_BATCH_SIZE = 64
_HOUR_BATCH_SIZE = 1024


class HourlyScorer:
    """Logs official scores."""

    def __init__(self, hours: HourStore, scorer: PatientScorer, metrics: Metrics) -> None:
        self._hours = hours
        self._scorer = scorer
        self._metrics = metrics

    async def close_hours(self, now: int) -> None:
        """Log the official score of every hour that has ended by `now` and has none yet."""
        last = now // HOUR - 1
        while due := await self._hours.due(last, per_partition=_PATIENT_BATCH_SIZE):
            for group in _groups(due, last):
                await self._close(group, last)

    async def _close(self, due: list[DuePatient], last: int) -> None:
        open_hours = await self._hours.read(due, last)
        models = self._scorer.models
        champion = models.champion()
        challengers = models.challengers
        scores = await self._score(champion, open_hours, last, champion=True)
        for challenger in challengers:
            try:
                challenger_scores = await self._score(challenger, open_hours, last, champion=False)
                scores = [
                    earlier + more for earlier, more in zip(scores, challenger_scores, strict=True)
                ]
            # A challenger must not cost any patient their official score.
            except Exception as error:
                self._metrics.job_failures.inc()
                log_failure(f"The challenger {challenger.metadata.model}", error)
        closings = [
            HourClosing(
                patient.patient_keys,
                patient.revision,
                any(
                    stay.end is None or stay.end > (last + 1) * HOUR for stay in patient.chart.stays
                ),
                patient_scores,
            )
            for patient, patient_scores in zip(open_hours, scores, strict=True)
        ]
        self._scorer.count("hourly", await self._hours.close(closings, last))

    async def _score(
        self, scorer: Scorer, open_hours: list[OpenHours], last: int, champion: bool
    ) -> list[list[HourlyScore]]:
        spans = []
        owners = []
        for owner, patient in enumerate(open_hours):
            for stay in patient.chart.stays:
                hours = stay.hours(last)
                if hours := range(max(hours.start, patient.first_hour), hours.stop):
                    spans.append(Span(patient.chart, stay, hours))
                    owners.append(owner)
        scores: list[list[HourlyScore]] = [[] for _ in open_hours]
        model = scorer.metadata.model
        mode = self._scorer.models.registry.mode if champion else "shadow"
        for batch in scorer.each_hour(Timeline(scorer.builder, spans)):
            self._scorer.models.arrivals.note(scorer, (result for _, result, _ in batch))
            for span, result, values in batch:
                stored_score = StoredScore(open_hours[owners[span]].revision, model, mode, result)
                location = spans[span].stay.admission.location
                scores[owners[span]].append(
                    HourlyScore(stored_score, champion, location, values.tobytes())
                )
            await asyncio.sleep(0)  # This lets requests take their turn.
        return scores


def _groups(due: list[DuePatient], last: int) -> Iterator[list[DuePatient]]:
    group: list[DuePatient] = []
    hours = 0
    for patient in due:
        group.append(patient._replace(hour=max(patient.hour, last + 1 - CATCH_UP_HOURS)))
        hours += last + 1 - group[-1].hour
        if len(group) == _PATIENT_BATCH_SIZE or hours >= _HOUR_BATCH_SIZE:
            yield group
            group = []
            hours = 0
    if group:
        yield group
