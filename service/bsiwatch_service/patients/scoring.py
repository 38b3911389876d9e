"""Scoring stored state, logging the scores, and spelling them out for callers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from bsiwatch.clinical.charts import CELL
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.stays import open_stay
from bsiwatch.scoring.eligibility import STATUSES
from bsiwatch.scoring.results import Legend
from bsiwatch.scoring.scorer import Moments, Scorer
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models.registry import Models
from bsiwatch_service.patients.repository import Message, Snapshot
from bsiwatch_service.store.codec import Logged, unpack_cells, unpack_readings
from bsiwatch_service.store.keys import Place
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
        [unpack_readings(each.readings) if each.readings else None for each in snapshots],
    )


class StateScorer:
    def __init__(self, models: Models, store: Store, metrics: Metrics) -> None:
        self.models, self._store, self._metrics = models, store, metrics

    @property
    def scorer(self) -> Scorer:
        """The bundle in service now."""
        return self.models.champion()

    def score(self, snapshots: Sequence[Snapshot]) -> list[Logged]:
        """The snapshots must be from one read or commit, and so for one bundle."""
        if not snapshots:
            return []
        scorer, mode = snapshots[0].scorer, self.models.lineup.mode
        results = scorer.score_moments(moments_of(snapshots))
        self.models.arrivals.note(scorer, results)
        return [
            Logged(each.revision, scorer.legend.model, mode, result)
            for each, result in zip(snapshots, results, strict=True)
        ]

    def json(self, patient: Patient, logged: Logged) -> dict[str, Any]:
        legend = self._store.scores.known_legend(logged.model)
        return score_json(legend, patient, logged, official=False)

    async def exchange(
        self, messages: Sequence[Message], scores: Sequence[tuple[Place, Logged]]
    ) -> list[tuple[Snapshot, bytes]]:
        """Commit these messages and log these scores, in one round trip."""
        committed = await self._store.patients.commit(messages, self._store.scores.commands(scores))
        self.count("message", (logged for _, logged in scores))
        return committed

    def count(self, kind: str, scores: Iterable[Logged]) -> None:
        for verdict, count in Counter(each.result.verdict for each in scores).items():
            self._metrics.scores.labels(kind, STATUSES[verdict]).inc(count)
