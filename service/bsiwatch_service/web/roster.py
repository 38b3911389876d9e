"""Who may be in each unit, kept up to date without looking at the patients who have not moved."""

import asyncio
import time
from collections.abc import Sequence

from bsiwatch.clinical.times import HOUR
from bsiwatch_service.patients.wards import Cursor, WardReader
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys
from bsiwatch_service.web.shared_result import SharedResult

_PATIENT_BATCH_SIZE = 512
# Everyone is read again this often, which follows an erasure or a restored backup.
_RESCAN_SECONDS = 300


class Roster:
    """A patient is listed wherever they have a stay that has not ended, though it may not have
    begun. A unit is a location, and is empty for stays with none."""

    def __init__(self, clock: Clock, wards: WardReader) -> None:
        self._clock = clock
        self._wards = wards
        self._units: dict[str, set[bytes]] = {}
        self._homes: dict[bytes, tuple[str, ...]] = {}
        self._cursor: Cursor | None = None
        self._scanned = 0.0
        self._turn = asyncio.Lock()
        self._followed = SharedResult(self._follow, 0.2)

    async def units(self) -> dict[str, set[bytes]]:
        """Each patient as their place's `member`."""
        await self._followed.get()
        return self._units

    async def keep_up(self) -> None:
        """Called often, it spares a viewer the wait for whatever has happened since the last."""
        await self._followed.get()
        if time.monotonic() - self._scanned > _RESCAN_SECONDS:
            await self._scan()

    async def recheck(self, places: Sequence[PatientKeys]) -> None:
        for start in range(0, len(places), _PATIENT_BATCH_SIZE):
            some = places[start : start + _PATIENT_BATCH_SIZE]
            async with self._turn:  # or an older read could land after a newer one
                now = await self._clock.now() or 0
                for place, stays in zip(some, await self._wards.stays(some), strict=True):
                    left = (each for each in stays if each.end is None or each.end > now)
                    self._settle(place.member, {each.admission.location or "" for each in left})

    async def _follow(self) -> None:
        if self._cursor is None:
            cursor = await self._wards.cursor()
            await self._scan()
        else:
            moved, cursor = await self._wards.moved_since(self._cursor)
            await self.recheck(moved)
        self._cursor = cursor

    async def _scan(self) -> None:
        unseen = set(self._homes)
        # Everyone in a stay is due by the next hour.
        async for places in self._wards.due((await self._clock.now() or 0) // HOUR + 1):
            await self.recheck(places)
            unseen.difference_update(each.member for each in places)
        await self.recheck(list(map(PatientKeys.of_member, unseen)))
        self._scanned = time.monotonic()

    def _settle(self, member: bytes, units: set[str]) -> None:
        for unit in set(self._homes.pop(member, ())) - units:
            self._units[unit].remove(member)
            if not self._units[unit]:
                del self._units[unit]
        for unit in units:
            self._units.setdefault(unit, set()).add(member)
            self._homes[member] = tuple(units)
