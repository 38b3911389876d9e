"""Who may be in each unit, kept up to date without looking at the patients who have not moved."""

import asyncio
import time
from collections.abc import Sequence

from bsiwatch.clinical.times import HOUR
from bsiwatch_service.patients.wards import Cursor, WardReader
from bsiwatch_service.shared_result import SharedResult
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys

_PATIENT_BATCH_SIZE = 512
# Everyone is read again this often, which follows an erasure or a restored backup.
_RESCAN_SECONDS = 300


class Roster:
    """The patients who may be in each unit.

    A patient is listed wherever they have a stay that has not ended, though it may not have begun.
    A unit is a location, and is "" for stays with none.
    """

    def __init__(self, clock: Clock, wards: WardReader) -> None:
        self._clock = clock
        self._wards = wards
        self._units: dict[str, set[bytes]] = {}
        self._units_by_member: dict[bytes, tuple[str, ...]] = {}
        self._cursor: Cursor | None = None
        self._scanned = 0.0
        self._lock = asyncio.Lock()
        self._followed = SharedResult(self._follow, 0.2)

    async def units(self, fresh: bool = False) -> dict[str, set[bytes]]:
        """Return each unit's patients as members. Unless `fresh`, that may be 0.2 s old."""
        await self._followed.get()
        if fresh:
            await self._follow()
        return self._units

    async def keep_up(self) -> None:
        """Follow recent movements in the background, so that no viewer has to wait for that."""
        await self._followed.get()
        if time.monotonic() - self._scanned > _RESCAN_SECONDS:
            await self._scan()

    async def recheck(self, patients: Sequence[PatientKeys]) -> None:
        for start in range(0, len(patients), _PATIENT_BATCH_SIZE):
            batch = patients[start : start + _PATIENT_BATCH_SIZE]
            async with self._lock:  # Without the lock, an older read could land after a newer one.
                now = await self._clock.now() or 0
                for patient_keys, stays in zip(batch, await self._wards.stays(batch), strict=True):
                    left = (stay for stay in stays if stay.end is None or stay.end > now)
                    self._set_units(
                        patient_keys.member, {stay.admission.location or "" for stay in left}
                    )

    async def _follow(self) -> None:
        if self._cursor is None:
            cursor = await self._wards.cursor()
            await self._scan()
        else:
            moved, cursor = await self._wards.moved_since(self._cursor)
            await self.recheck(moved)
        self._cursor = cursor

    async def _scan(self) -> None:
        unseen = set(self._units_by_member)
        # Everyone in a stay is due by the next hour.
        async for patients in self._wards.due((await self._clock.now() or 0) // HOUR + 1):
            await self.recheck(patients)
            unseen.difference_update(patient_keys.member for patient_keys in patients)
        await self.recheck(list(map(PatientKeys.of_member, unseen)))
        self._scanned = time.monotonic()

    def _set_units(self, member: bytes, units: set[str]) -> None:
        for unit in set(self._units_by_member.pop(member, ())) - units:
            self._units[unit].remove(member)
            if not self._units[unit]:
                del self._units[unit]
        for unit in units:
            self._units.setdefault(unit, set()).add(member)
            self._units_by_member[member] = tuple(units)
