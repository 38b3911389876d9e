"""The site map that an admin loaded, as Redis holds it for every replica."""

from hashlib import sha256
from typing import Literal

from pydantic import BaseModel

from bsiwatch.clinical.site_map import SiteMap, parse_site_map
from bsiwatch.errors import BsiwatchError
from bsiwatch_service.auth.audit import audit_entry
from bsiwatch_service.errors import Conflict, log
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import HashStore, control_store
from bsiwatch_service.store.keys import SITE_MAP, SITE_MAPS


class LoadedSiteMap(BaseModel):
    """The digests of a loaded site map's text, and of the map that the last start was given."""

    format_version: Literal[1] = 1
    sha256: str
    started_with: str


class SiteMapStore:
    """Until a site map is loaded here, each replica uses its own --site-map.

    Workers poll only its digest. The text is kept apart, since it may be large.
    """

    def __init__(self, client: RedisClient) -> None:
        self._control = control_store(client)
        self._texts = HashStore(client, SITE_MAPS)

    async def text(self) -> str | None:
        while loaded := await self._loaded():
            (text,) = await self._texts.get(loaded.sha256)
            if text is not None:
                return text.decode()
            if await self._loaded() == loaded:
                raise BsiwatchError("Redis has lost the site map that was loaded: load it again")
        return None

    async def load(self, by: str, text: str, started_with: SiteMap) -> None:
        before = await self._loaded()
        await self._swap(by, before, text, before.started_with if before else _digest(started_with))

    async def start(self, text: str) -> SiteMap:
        """Return the site map to serve. --site-map's counts if it differs from the last start's."""
        from_file = parse_site_map(text)
        if (loaded := await self._loaded()) is None:
            return from_file
        if loaded.started_with == _digest(from_file):
            log.info("Using the site map that was last loaded, since --site-map has not changed")
            return parse_site_map(await self.text() or "")
        await self._swap("serve", loaded, text, _digest(from_file))
        return from_file

    async def _loaded(self) -> LoadedSiteMap | None:
        (packed,) = await self._control.get(SITE_MAP)
        return LoadedSiteMap.model_validate_json(packed) if packed else None

    async def _swap(
        self, by: str, before: LoadedSiteMap | None, text: str, started_with: str
    ) -> None:
        after = LoadedSiteMap(sha256=sha256(text.encode()).hexdigest(), started_with=started_with)
        await self._texts.put({after.sha256: text.encode()})
        entry = audit_entry(by, "load_site_map", {"sha256": after.sha256})
        packed = before.model_dump_json().encode() if before else None
        await self._control.swap(SITE_MAP, packed, after.model_dump_json().encode(), entry)
        if await self._loaded() != after:
            raise Conflict("another site map was loaded meanwhile")
        if before and before.sha256 != after.sha256:
            await self._texts.remove(before.sha256)


def _digest(site: SiteMap) -> str:
    return sha256(site.model_dump_json(exclude_defaults=True).encode()).hexdigest()
