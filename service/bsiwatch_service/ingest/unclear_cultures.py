"""The list of culture texts that a person must classify, by whichever route they came."""

from collections.abc import Sequence

from bsiwatch.clinical.cultures import Labeller
from bsiwatch.clinical.events import UNDATED, Culture, Event, Patient
from bsiwatch.errors import EventError
from bsiwatch_service.ingest.commit_plan import Rejection
from bsiwatch_service.ingest.unclear_store import Sighting, UnclearStore, UnclearText
from bsiwatch_service.models.service import ModelService

_FINAL_CULTURE = Culture(Patient("", ""), UNDATED, "", "final", ())


class UnclearCultures:
    """Keeps the culture texts that the champion's organism rule cannot classify."""

    def __init__(self, store: UnclearStore, models: ModelService) -> None:
        self.store = store
        self._models = models
        self._judged_by: Labeller | None = None
        self._verdicts: dict[str, bool] = {}

    async def keep(
        self, events: Sequence[Event | EventError], rejected: Sequence[Rejection], channel: str
    ) -> None:
        """Durably list the unclear texts in the events of one request that were stored.

        `channel` names a sender that does not name itself.
        """
        if Culture not in map(type, events):
            return
        labeller = self._models.champion().labeller
        unstored = {rejection.position for rejection in rejected}
        await self.store.add(
            [
                (event.sender or channel, text, Sighting(event.patient, event.specimen, event.time))
                for position, event in enumerate(events)
                if isinstance(event, Culture) and position not in unstored
                for text in labeller.unclear(event)
            ]
        )

    async def awaiting_review(self) -> list[UnclearText]:
        """Return the kept texts that the present rule still cannot classify."""
        if not (texts := await self.store.texts()):
            return []
        labeller = self._models.champion().labeller
        # Pages ask every few seconds, so each text is read once under each rule.
        known = self._verdicts if labeller is self._judged_by else {}
        self._judged_by = labeller
        self._verdicts = {
            text: known[text]
            if text in known
            else bool(labeller.unclear(_FINAL_CULTURE._replace(organisms=(text,))))
            for _, _, text, _ in texts
        }
        return [text for text in texts if self._verdicts[text.text]]
