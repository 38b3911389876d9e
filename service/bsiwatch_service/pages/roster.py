"""Who may be in each unit, kept up to date without looking at the patients who have not moved."""

import asyncio
import time
from collections.abc import Sequence

from bsiwatch.clinical.times import HOUR
from bsiwatch_service.pages.sharing import Shared
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.store import Store
from bsiwatch_service.store.wards import Cursor, Wards

_PATIENTS_AT_ONCE = 512
# Everyone is read again this often, which finds what a restored backup brought back.
_RESCAN_SECONDS = 300


class Roster:
    """A patient is listed wherever they have a stay that has not ended, though it may not have
    begun. A unit is a location, and is empty for stays with none."""

    def __init__(self, store: Store, wards: Wards) -> None:
        self._store, self._wards = store, wards
        self._units: dict[str, dict[bytes, Place]] = {}
        self._homes: dict[bytes, set[str]] = {}
        self._cursor: Cursor | None = None
        self._scanned, self._turn = 0.0, asyncio.Lock()
        self._rescan: asyncio.Task[None] | None = None
        self._followed = Shared(self._follow, 0.2)

    async def units(self) -> dict[str, dict[bytes, Place]]:
        await self._followed.get()
        return self._units

    async def recheck(self, places: Sequence[Place]) -> None:
        for start in range(0, len(places), _PATIENTS_AT_ONCE):
            some = places[start : start + _PATIENTS_AT_ONCE]
            async with self._turn:  # or an older read could land after a newer one
                now = await self._store.clock.now() or 0
                for place, stays in zip(some, await self._wards.stays(some), strict=True):
                    left = (each for each in stays if each.end is None or each.end > now)
                    self._settle(place, {each.admission.location or "" for each in left})

    async def _follow(self) -> None:
        if self._cursor is None:
            cursor = await self._wards.cursor()
            await self._scan()
        else:
            moved, cursor = await self._wards.moved_since(self._cursor)
            await self.recheck(moved)
        self._cursor = cursor
        if time.monotonic() - self._scanned > _RESCAN_SECONDS:
            self._scanned, self._rescan = time.monotonic(), asyncio.create_task(self._scan())
            self._rescan.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _scan(self) -> None:
        # Everyone in a stay is due by the next hour. The listed may have been erased since.
        due = await self._store.hours.due((await self._store.clock.now() or 0) // HOUR + 1)
        places = {each.place.member: each.place for each in due}
        for listed in self._units.values():
            places |= listed
        await self.recheck(list(places.values()))
        self._scanned = time.monotonic()

    def _settle(self, place: Place, units: set[str]) -> None:
        for unit in self._homes.pop(place.member, set()) - units:
            del self._units[unit][place.member]
            if not self._units[unit]:
                del self._units[unit]
        for unit in units:
            self._units.setdefault(unit, {})[place.member] = place
            self._homes[place.member] = units
