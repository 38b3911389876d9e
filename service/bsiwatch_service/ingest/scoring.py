"""Scoring stored state, logging the scores, and spelling them out for callers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from bsiwatch.clinical.charts import CELL
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.stays import open_stay
from bsiwatch.scoring.eligibility import STATUSES
from bsiwatch.scoring.results import Legend, Result
from bsiwatch.scoring.scorer import Moments, Scorer
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.store.codec import Logged, unpack_cells
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.patients import Message, Snapshot
from bsiwatch_service.store.store import Store


def score_json(legend: Legend, patient: Patient, logged: Logged, official: bool) -> dict[str, Any]:
    fields = legend.spell_out(patient, logged.result)
    fields["mode"], fields["revision"], fields["official"] = logged.mode, logged.revision, official
    return fields


def moments_of(snapshots: Sequence[Snapshot]) -> Moments:
    return Moments(
        [each.at for each in snapshots],
        [open_stay(each.stays, each.at) for each in snapshots],
        [each.cultures for each in snapshots],
        unpack_cells(b"".join([each.cells for each in snapshots])),
        [len(each.cells) // CELL.itemsize for each in snapshots],
    )


class StateScorer:
    def __init__(self, scorer: Scorer, store: Store, metrics: Metrics, mode: str) -> None:
        self.scorer, self._store, self._metrics, self._mode = scorer, store, metrics, mode

    def score(self, snapshots: Sequence[Snapshot]) -> list[Logged]:
        if not snapshots:
            return []
        results = self.scorer.score_moments(moments_of(snapshots))
        return [
            self.stamp(each.revision, one) for each, one in zip(snapshots, results, strict=True)
        ]

    def stamp(self, revision: int, result: Result) -> Logged:
        return Logged(revision, self.scorer.legend.model, self._mode, result)

    def json(self, patient: Patient, logged: Logged) -> dict[str, Any]:
        return score_json(self.scorer.legend, patient, logged, official=False)

    async def exchange(
        self, messages: Sequence[Message], scores: Sequence[tuple[Place, Logged]]
    ) -> list[tuple[Snapshot, bytes]]:
        """Commit these messages and log these scores, in one round trip."""
        logging = await self._store.scores.commands(scores)
        committed = await self._store.patients.commit(messages, logging)
        self.count("message", (logged for _, logged in scores))
        return committed

    def count(self, kind: str, scores: Iterable[Logged]) -> None:
        for verdict, count in Counter(each.result.verdict for each in scores).items():
            self._metrics.scores.labels(kind, STATUSES[verdict]).inc(count)
