"""One worker's view of the lineup, which Redis holds for them all, and the way to change it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.auth.audit import entry
from bsiwatch_service.errors import Conflict, Unavailable, log
from bsiwatch_service.models.arrivals import Arrivals
from bsiwatch_service.models.cache import Files, Shelf
from bsiwatch_service.models.gate import LiveGate, Verdict
from bsiwatch_service.models.lineup import Flags, Lineup
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.keys import LINEUP
from bsiwatch_service.store.store import Store


class Models:
    def __init__(
        self, store: Store, settings: Settings, catalogue: Catalogue, given: Sequence[Files]
    ) -> None:
        """`given` has the bundle of --model, or the default one, and then each --challenger's."""
        self._store, self._settings = store, settings
        self.shelf = Shelf(store, catalogue, settings.data_dir / "bundles")
        self.gate = LiveGate(settings)
        self.arrivals = Arrivals(store.control)
        self._given = list(map(self.shelf.open, given))
        for scorer in self._given:
            self.shelf.hold(scorer)
        # Until Redis has answered, this is only what the flags would make of an empty one.
        self.lineup, self.settled = Lineup(champion=self._given[0].legend.model), False
        self.challengers: list[Scorer] = []
        self._champion, self._following = self._given[0], asyncio.Lock()
        store.champion = self.champion

    def champion(self) -> Scorer:
        if not self.settled:
            raise Unavailable("Redis is unavailable (not yet reached); send the request again")
        return self._champion

    async def verdict(self, model: str, lineup: Lineup) -> Verdict:
        scorer = await self.shelf.load(model)
        return await self.gate.verdict(scorer, lineup.approvals.get(model), lineup)

    async def start(self) -> Lineup:
        """Apply the flags that have changed since the last start."""
        model, *challengers = (each.legend.model for each in self._given)
        flags = Flags(
            model=model if self._settings.model else None,
            challengers=tuple(challengers),
            mode=self._settings.mode,
        )
        return await self.change(
            "serve", "start", lambda each: each.started_with(flags), self._given
        )

    async def change(
        self, by: str, action: str, how: Callable[[Lineup], Lineup], adding: Sequence[Scorer] = ()
    ) -> Lineup:
        """Raises `Conflict`, and changes nothing, if that would be live without what live needs."""
        for scorer in adding:
            self.shelf.hold(scorer)
        while True:
            (stored,) = await self._store.control.get(LINEUP)
            before = Lineup.model_validate_json(stored) if stored else None
            after = how(before or Lineup(champion=self._given[0].legend.model))
            if after.mode == "live":
                champion = await self.shelf.load(after.champion)
                approval = after.approvals.get(after.champion)
                if reasons := (await self.gate.verdict(champion, approval, before)).blockers:
                    raise Conflict(
                        f"live mode is refused for {after.champion}: {'; '.join(reasons)}"
                    )
            kept = before.kept() if before else ()
            for scorer in adding:
                if scorer.legend.model in after.kept() and scorer.legend.model not in kept:
                    await self.shelf.put(scorer)
            why = entry(by, action, after.model_dump(mode="json", exclude={"flags"}))
            packed = after.model_dump_json().encode()
            if after == before or await self._store.control.swap(LINEUP, stored, packed, why):
                for model in set(kept) - set(after.kept()):
                    await self.shelf.discard(model)
                await self.follow({LINEUP: packed})
                return after

    async def follow(self, control: Mapping[str, bytes]) -> None:
        """The bundle in service goes on scoring until its successor is loaded."""
        async with self._following:
            lineup = Lineup.model_validate_json(control[LINEUP])
            if self.settled and lineup == self.lineup:
                return
            if lineup.mode == "shadow":  # at once, whatever becomes of the loading
                self.lineup = self.lineup.in_mode("shadow")
            scorers = [await self.shelf.load(model) for model in lineup.scoring()]
            for scorer in scorers:
                await self._store.scores.register(scorer.legend)
            if self.settled:
                log.info("Now serving %s in %s mode", lineup.champion, lineup.mode)
            self._champion, *self.challengers = scorers
            self.lineup, self.settled = lineup, True
            self.shelf.keep_only(lineup.scoring())
