"""One worker's view of the model registry, which Redis holds, and the way to change it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.organisms import SiteOrganisms
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.auth.audit import audit_entry
from bsiwatch_service.errors import Conflict, Unavailable, log
from bsiwatch_service.models.arrivals import ArrivalLog
from bsiwatch_service.models.cache import Files, ModelCache
from bsiwatch_service.models.gate import LiveGate, LiveVerdict
from bsiwatch_service.models.metadata import MetadataStore
from bsiwatch_service.models.registry import ModelRegistry, StartOptions
from bsiwatch_service.settings import Mode, Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import control_store
from bsiwatch_service.store.keys import REGISTRY


class ModelService:
    """Keeps a worker's champion and challengers in step with the registry."""

    def __init__(
        self,
        client: RedisClient,
        settings: Settings,
        catalogue: Catalogue,
        organisms: SiteOrganisms,
        bundles: Sequence[Files],
    ) -> None:
        """Load `bundles`: that of --model or the default one, and then each --challenger's."""
        self._control = control_store(client)
        self.metadata = MetadataStore(client)
        self._settings = settings
        self.cache = ModelCache(client, catalogue, organisms, settings.data_dir / "bundles")
        self.gate = LiveGate(settings)
        self.arrivals = ArrivalLog(self._control)
        self._configured = list(map(self.cache.open, bundles))
        for scorer in self._configured:
            self.cache.hold(scorer)
        # Until Redis has answered, this is only what the flags would make of an empty one.
        self.registry = ModelRegistry(champion=self._configured[0].metadata.model)
        self.settled = False
        self.challengers: list[Scorer] = []
        self._champion = self._configured[0]
        self._following = asyncio.Lock()

    def champion(self) -> Scorer:
        if not self.settled:
            raise Unavailable("Redis is unavailable (not yet reached); send the request again")
        return self._champion

    def in_service(self) -> tuple[str, Mode]:
        return self.registry.champion, self.registry.mode

    async def verdict(self, model: str, registry: ModelRegistry) -> LiveVerdict:
        scorer = await self.cache.load(model)
        return await self.gate.verdict(scorer, registry.approvals.get(model), registry)

    async def start(self) -> ModelRegistry:
        """Apply the flags that have changed since the last start."""
        model, *challengers = (scorer.metadata.model for scorer in self._configured)
        flags = StartOptions(
            model=model if self._settings.model else None,
            challengers=tuple(challengers),
            mode=self._settings.mode,
        )
        return await self.change(
            "serve", "start", lambda registry: registry.started_with(flags), self._configured
        )

    async def change(
        self,
        by: str,
        action: str,
        how: Callable[[ModelRegistry], ModelRegistry],
        adding: Sequence[Scorer] = (),
    ) -> ModelRegistry:
        """Apply `how` to the registry in Redis, and return the result.

        Raise `Conflict`, and change nothing, if that would leave a blocked bundle in live mode.
        """
        for scorer in adding:
            self.cache.hold(scorer)
        while True:
            (stored,) = await self._control.get(REGISTRY)
            before = ModelRegistry.model_validate_json(stored) if stored else None
            after = how(before or ModelRegistry(champion=self._configured[0].metadata.model))
            if after.mode == "live":
                champion = await self.cache.load(after.champion)
                approval = after.approvals.get(after.champion)
                reasons = (await self.gate.verdict(champion, approval, before)).blockers
                if reasons:
                    raise Conflict(
                        f"live mode is refused for {after.champion}: {'; '.join(reasons)}"
                    )
            kept_before = before.kept() if before else ()
            for scorer in adding:
                if (
                    scorer.metadata.model in after.kept()
                    and scorer.metadata.model not in kept_before
                ):
                    await self.cache.put(scorer)
            journal_entry = audit_entry(
                by, action, after.model_dump(mode="json", exclude={"flags"})
            )
            packed = after.model_dump_json().encode()
            if after == before or await self._control.swap(REGISTRY, stored, packed, journal_entry):
                for model in set(kept_before) - set(after.kept()):
                    await self.cache.discard(model)
                await self.follow({REGISTRY: packed})
                return after

    async def follow(self, control: Mapping[str, bytes]) -> None:
        """Load the registry's bundles.

        The champion goes on scoring until its successor is ready.
        """
        async with self._following:
            registry = ModelRegistry.model_validate_json(control[REGISTRY])
            if self.settled and registry == self.registry:
                return
            if registry.mode == "shadow":  # Shadow mode applies at once, even if loading fails.
                self.registry = self.registry.in_mode("shadow")
            scorers = [await self.cache.load(model) for model in registry.scoring()]
            for scorer in scorers:
                await self.metadata.register(scorer.metadata)
            if self.settled:
                log.info("Now serving %s in %s mode", registry.champion, registry.mode)
            self._champion, *self.challengers = scorers
            self.registry = registry
            self.settled = True
            self.cache.keep_only(registry.scoring())
