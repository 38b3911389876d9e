"""Reading and changing stored alerts. Every change is a compare-and-set, so none happens twice."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from bsiwatch.clinical.times import MINUTE
from bsiwatch_service.alerts.lifecycle import Policy, Review
from bsiwatch_service.alerts.records import Dossier
from bsiwatch_service.alerts.storage import AlertStore, Change, Stored
from bsiwatch_service.errors import Unavailable, log_failure
from bsiwatch_service.store.keys import Place

PATIENTS_AT_ONCE, TRIES = 256, 8
Outcome = TypeVar("Outcome")


class Desk:
    def __init__(self, store: AlertStore, policy: Callable[[], Policy]) -> None:
        self.store, self.policy = store, policy

    async def look(self, places: Sequence[Place], now: int) -> list[Review]:
        """As things stand at `now`, storing nothing. Only a stored change raises an alert."""
        policy, reviews = self.policy(), []
        for start in range(0, len(places), PATIENTS_AT_ONCE):
            found = await self.store.read(places[start : start + PATIENTS_AT_ONCE])
            reviews += [_review(policy, each._replace(hourly=[]), now) for each in found]
        return reviews

    async def change(self, place: Place, now: int, work: Callable[[Review], Outcome]) -> Outcome:
        """`work` may be called again."""
        for _ in range(TRIES):
            (stored,) = await self.store.read([place])
            if stored.merged_into:
                place = stored.merged_into
                continue
            review = _review(self.policy(), stored, now)
            outcome = work(review)
            if await self.store.commit([_change(stored, review)]) == [True]:
                return outcome
        raise Unavailable("this patient's alerts are being changed; send the request again")

    async def bring_up_to_date(self, places: Sequence[Place], now: int) -> None:
        """A patient who is missed here stays in their index, and so has the next turn."""
        policy = self.policy()
        for start in range(0, len(places), PATIENTS_AT_ONCE):
            changes = []
            for stored in await self.store.read(places[start : start + PATIENTS_AT_ONCE]):
                try:
                    changes.append(_change(stored, _review(policy, stored, now)))
                except Exception as error:  # one patient must not silence the ward
                    log_failure("Evaluating a patient's alerts", error)
            await self.store.commit(changes)


def _review(policy: Policy, stored: Stored, now: int) -> Review:
    dossier = Dossier.unpack(stored.dossier)
    review = Review(policy, stored.place, dossier, stored.stays, stored.cultures)
    review.catch_up(stored.hourly, now)
    return review


def _change(stored: Stored, review: Review) -> Change:
    dossier = review.dossier
    looks = [at for each in dossier.standing() for at in (each.wake_at, each.lapses_at) if at]
    if looks or dossier.held:
        looks.append(review.at + MINUTE)  # readers see a discharge at once; this records it
    return Change(
        stored,
        dossier.pack(),
        dossier.watch.hour,
        dossier.alerts[-1].at if dossier.alerts else None,
        min(looks, default=None),
        any(each.unsent for each in dossier.alerts),
        review.records,
        review.counts,
    )
