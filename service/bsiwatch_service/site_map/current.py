"""One worker's site map."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC

from bsiwatch.clinical.site_map import SiteMap, parse_site_map
from bsiwatch.clinical.wording import Wording
from bsiwatch.errors import BsiwatchError
from bsiwatch_service.errors import Unavailable, Unprocessable, log
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.settings import Settings
from bsiwatch_service.site_map.store import SiteMapStore
from bsiwatch_service.store.hashes import until_polled
from bsiwatch_service.store.keys import SITE_MAP


class CurrentSite:
    """The site map in force, with its catalogue and wording. `listeners` hear of each change."""

    def __init__(
        self, site: SiteMap, settings: Settings, store: SiteMapStore, models: ModelService
    ) -> None:
        self._started_with = site
        self._trial = settings.trial
        self._models = models
        self._packed: bytes | None = None
        self.store = store
        self.listeners: list[Callable[[], None]] = []
        self._use(site)

    async def load(self, by: str, text: str) -> None:
        """Give every worker a new site map, unless it is faulty or a bundle could not use it."""
        try:
            site = await asyncio.to_thread(parse_site_map, text)
            await self._models.cache.reopened(site)
        except BsiwatchError as error:
            raise Unprocessable(str(error)) from None
        await self.store.load(by, text, self._started_with)
        await until_polled()

    async def follow(self, control: Mapping[str, bytes]) -> None:
        if (packed := control.get(SITE_MAP)) is None or packed == self._packed:
            return
        try:
            site = parse_site_map(await self.store.text() or "")
            await self._models.use_site(site)
            self._use(site)
        except Unavailable:
            raise
        except BsiwatchError as error:
            log.error("This worker keeps its site map: %s", error)
        self._packed = packed

    def _use(self, site: SiteMap) -> None:
        # A trial takes training and debug messages.
        self.map = site.model_copy(update={"test_messages": True}) if self._trial else site
        self.catalogue = site.catalogue()
        self.words = Wording(self.catalogue, site.timezone or UTC)
        for listener in self.listeners:
            listener()
