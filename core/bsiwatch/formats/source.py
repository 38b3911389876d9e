"""What every source gives, whatever its layout."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator

from bsiwatch.clinical.charts import Chart
from bsiwatch.clinical.events import Admission, Discharge, Event, Observation, known_at
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.versions import identity


class Source(ABC):
    """Once it has been read, `skipped` counts what could not be used, by reason."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()

    @abstractmethod
    def __len__(self) -> int:
        """How many patients there are."""

    @abstractmethod
    def charts(self) -> Iterator[Chart]:
        """Each patient's chart."""

    @abstractmethod
    def events(self) -> Iterator[Event]:
        """Every event, in the order in which they became known."""

    @abstractmethod
    def hours(self, chart: Chart, stay: Stay) -> range:
        """The clock hours of a stay that this source covers."""


def in_replay_order(events: Iterable[Event]) -> list[Event]:
    """Sort by when each became known, keeping the order wherever arrival picks the winner."""
    not_before: dict[object, int] = {}

    def turn(event: Event) -> int:
        if isinstance(event, Admission | Discharge):
            rivals: object = (event.patient, type(event), event.stay)
        elif isinstance(event, Observation) and event.id is not None and event.recorded_at is None:
            rivals = (event.patient, identity(event))
        else:
            return known_at(event)
        not_before[rivals] = max(event.time, not_before.get(rivals, event.time))
        return not_before[rivals]

    return sorted(events, key=turn)
