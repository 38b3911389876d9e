"""Scores with attributions for any recipe."""

from functools import partial
from typing import Any

from bsiwatch.errors import BsiwatchError
from bsiwatch.scoring.estimates import estimate_fields, needs_estimate
from bsiwatch_service.errors import NotInstalled, Unavailable
from bsiwatch_service.helper import HelperProcess
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.patients.scoring import PatientScorer, windows_of


class Explainer:
    """Estimates the attributions that a graph lacks, in a helper process, since shap is slow."""

    def __init__(self, scorer: PatientScorer) -> None:
        self._scorer = scorer
        self.helper = HelperProcess("explanations")

    async def explain(self, snapshot: PatientSnapshot) -> dict[str, Any]:
        score = self._scorer.score_now(snapshot)
        if not needs_estimate(score):
            return score
        estimate = partial(estimate_fields, snapshot.scorer.bundle, windows_of([snapshot]))
        try:
            return score | await self.helper.run(estimate)
        except Unavailable:
            raise
        except BsiwatchError as error:
            raise NotInstalled(str(error)) from None
