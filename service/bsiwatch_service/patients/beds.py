"""Who may be in a bed, for monitors that name no patient."""

from collections.abc import Collection

from bsiwatch.clinical.events import Patient, StayEvent
from bsiwatch_service.patients.roster import Roster
from bsiwatch_service.patients.wards import WardReader
from bsiwatch_service.store.keys import PatientKeys


class BedFinder:
    """Reads the stay events of the patients whom the roster lists in some units."""

    def __init__(self, roster: Roster, wards: WardReader) -> None:
        self._roster = roster
        self._wards = wards

    async def stay_events(self, units: Collection[str]) -> dict[Patient, list[StayEvent]]:
        """`units` are in lower case."""
        if not units:
            return {}
        listed = await self._roster.units(fresh=True)
        members = {member for unit in listed if unit.casefold() in units for member in listed[unit]}
        return await self._wards.stay_events(list(map(PatientKeys.of_member, members)))
