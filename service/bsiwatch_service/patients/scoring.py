"""Scoring stored state, logging the scores, and formatting them for callers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from bsiwatch.clinical.charts import CELL
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.stays import open_stay
from bsiwatch.clinical.times import SECOND
from bsiwatch.scoring.eligibility import STATUSES
from bsiwatch.scoring.results import ModelMetadata
from bsiwatch.scoring.scorer import BATCH_WINDOWS, ScoringBatch
from bsiwatch.windows.builder import Windows
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.patients.repository import PatientEvents, PatientRepository, PatientSnapshot
from bsiwatch_service.patients.score_log import log_command
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.codec import StoredScore, unpack_cells, unpack_readings
from bsiwatch_service.store.keys import PatientKeys

# This is longer than a living worker can take between a commit and its score.
_ABANDONED_AFTER = 2 * SECOND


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
        [snapshot.at for snapshot in snapshots],
        [open_stay(snapshot.stays, snapshot.at) for snapshot in snapshots],
        [snapshot.cultures for snapshot in snapshots],
        unpack_cells(b"".join([snapshot.cells for snapshot in snapshots])),
        [len(snapshot.cells) // CELL.itemsize for snapshot in snapshots],
        [
            unpack_readings(snapshot.readings) if snapshot.readings else None
            for snapshot in snapshots
        ],
    )


def windows_of(snapshots: Sequence[PatientSnapshot]) -> Windows:
    return snapshots[0].scorer.windows_at(scoring_batch_of(snapshots))


class PatientScorer:
    """Reads patients and scores them with the champion."""

    def __init__(self, models: ModelService, patients: PatientRepository, metrics: Metrics) -> None:
        self.models = models
        self._patients = patients
        self._metrics = metrics

    async def read(self, patients: Sequence[PatientKeys], now: int) -> list[PatientSnapshot]:
        """Return the patients among these that are known, ready for the champion to score."""
        return await self._patients.read(patients, now, self.models.champion())

    def score_now(self, snapshot: PatientSnapshot) -> dict[str, Any]:
        return self.json(snapshot.patient_keys.patient, self.score([snapshot])[0])

    def score(self, snapshots: Sequence[PatientSnapshot]) -> list[StoredScore]:
        """Score snapshots, which must be from one read or commit, and so for one bundle."""
        if not snapshots:
            return []
        scorer = snapshots[0].scorer
        mode = self.models.registry.mode
        results = scorer.score_batch(scoring_batch_of(snapshots))
        self.models.arrivals.note(scorer, results)
        return [
            StoredScore(snapshot.revision, scorer.metadata.model, mode, result)
            for snapshot, result in zip(snapshots, results, strict=True)
        ]

    def json(self, patient: Patient, stored_score: StoredScore) -> dict[str, Any]:
        metadata = self.models.metadata.known[stored_score.model]
        return score_json(metadata, patient, stored_score, official=False)

    async def exchange(
        self, messages: Sequence[PatientEvents], scores: Sequence[tuple[PatientKeys, StoredScore]]
    ) -> list[tuple[PatientSnapshot, bytes]]:
        """Commit these messages and log these scores, in one round trip."""
        logging = [log_command(patient_keys, stored_score) for patient_keys, stored_score in scores]
        committed = await self._patients.commit(messages, logging, self.models.champion())
        self.count("message", (stored_score for _, stored_score in scores))
        return committed

    async def score_abandoned(self) -> None:
        """Score the commits whose worker died, or lost Redis, before it logged their score."""
        patients = await self._patients.unscored(wall_time() - _ABANDONED_AFTER)
        for start in range(0, len(patients), BATCH_WINDOWS):
            # Each is read at its last commit, so that it gets the score that it would have had.
            snapshots = await self.read(patients[start : start + BATCH_WINDOWS], now=0)
            present = [snapshot.patient_keys for snapshot in snapshots]
            await self.exchange([], list(zip(present, self.score(snapshots), strict=True)))

    def count(self, kind: str, scores: Iterable[StoredScore]) -> None:
        for verdict, count in Counter(score.result.verdict for score in scores).items():
            self._metrics.scores.labels(kind, STATUSES[verdict]).inc(count)
