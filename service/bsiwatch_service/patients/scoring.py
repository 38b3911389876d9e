"""Scoring stored state, logging the scores, and spelling them out for callers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from bsiwatch.clinical.charts import CELL
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.stays import open_stay
from bsiwatch.scoring.eligibility import STATUSES
from bsiwatch.scoring.results import ModelMetadata
from bsiwatch.scoring.scorer import Scorer, ScoringBatch
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.patients.repository import PatientEvents, PatientSnapshot
from bsiwatch_service.store.codec import StoredScore, unpack_cells, unpack_readings
from bsiwatch_service.store.keys import PatientKeys
from bsiwatch_service.store.store import Store


def score_json(
    metadata: ModelMetadata, patient: Patient, stored_score: StoredScore, official: bool
) -> dict[str, Any]:
    fields = metadata.to_dict(patient, stored_score.result)
    fields["mode"] = stored_score.mode
    fields["revision"] = stored_score.revision
    fields["official"] = official
    return fields


def scoring_batch_of(snapshots: Sequence[PatientSnapshot]) -> ScoringBatch:
    return ScoringBatch(
        [each.at for each in snapshots],
        [open_stay(each.stays, each.at) for each in snapshots],
        [each.cultures for each in snapshots],
        unpack_cells(b"".join([each.cells for each in snapshots])),
        [len(each.cells) // CELL.itemsize for each in snapshots],
        [unpack_readings(each.readings) if each.readings else None for each in snapshots],
    )


class PatientScorer:
    def __init__(self, models: ModelService, store: Store, metrics: Metrics) -> None:
        self.models = models
        self._store = store
        self._metrics = metrics

    @property
    def scorer(self) -> Scorer:
        """The bundle in service now."""
        return self.models.champion()

    def score(self, snapshots: Sequence[PatientSnapshot]) -> list[StoredScore]:
        """The snapshots must be from one read or commit, and so for one bundle."""
        if not snapshots:
            return []
        scorer = snapshots[0].scorer
        mode = self.models.registry.mode
        results = scorer.score_batch(scoring_batch_of(snapshots))
        self.models.arrivals.note(scorer, results)
        return [
            StoredScore(each.revision, scorer.metadata.model, mode, result)
            for each, result in zip(snapshots, results, strict=True)
        ]

    def json(self, patient: Patient, stored_score: StoredScore) -> dict[str, Any]:
        metadata = self._store.scores.known_metadata(stored_score.model)
        return score_json(metadata, patient, stored_score, official=False)

    async def exchange(
        self, messages: Sequence[PatientEvents], scores: Sequence[tuple[PatientKeys, StoredScore]]
    ) -> list[tuple[PatientSnapshot, bytes]]:
        """Commit these messages and log these scores, in one round trip."""
        committed = await self._store.patients.commit(messages, self._store.scores.commands(scores))
        self.count("message", (stored_score for _, stored_score in scores))
        return committed

    def count(self, kind: str, scores: Iterable[StoredScore]) -> None:
        for verdict, count in Counter(each.result.verdict for each in scores).items():
            self._metrics.scores.labels(kind, STATUSES[verdict]).inc(count)
