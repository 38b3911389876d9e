"""Which variables have ever reached a score at this site."""

from collections.abc import Iterable, Mapping

from bsiwatch.scoring.results import NO_VALUE, Result
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.store.hashes import HashStore

_PREFIX = "arrived:"


class ArrivalLog:
    """The variables that have arrived at this site.

    Each worker notes what it scores, and shares each new variable through Redis.
    """

    def __init__(self, control: HashStore) -> None:
        self._control = control
        self._arrived: set[str] = set()
        self._unshared: set[str] = set()

    def note(self, scorer: Scorer, results: Iterable[Result]) -> None:
        if self._arrived.issuperset(measured := scorer.builder.measured):
            return
        awaited = [pair for pair in enumerate(measured) if pair[1] not in self._arrived]
        for result in results:
            for column, name in awaited:
                if result.data_ages[column] != NO_VALUE:
                    self._arrived.add(name)
                    self._unshared.add(name)

    def never_arrived(self, scorer: Scorer) -> list[str]:
        """Return the bundle's inputs that it reads as not ordered in every patient here.

        The list is empty until some variable has arrived.
        """
        settled = {*self._arrived, *scorer.averaged_out}
        return [name for name in scorer.builder.measured if self._arrived and name not in settled]

    def follow(self, control: Mapping[str, bytes]) -> None:
        self._arrived.update(
            name.removeprefix(_PREFIX) for name in control if name.startswith(_PREFIX)
        )

    async def share(self) -> None:
        if names := set(self._unshared):
            await self._control.put({_PREFIX + name: b"1" for name in names})
            self._unshared -= names
