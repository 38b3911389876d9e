"""What every source gives, whatever its layout."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.charts import Chart
from bsiwatch.clinical.events import Event, Observation
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import MINUTE

# A folder with this file in it was written by `bsiwatch simulate`.
SIMULATED = "SIMULATED.txt"


def is_simulated(provenance: Mapping[str, object]) -> bool:
    """Whether a manifest's `training` or a report's `source` tells of simulated data.

    Format version 1 has no `simulated` field, and says so only in its credit.
    """
    return bool(provenance.get("simulated", str(provenance.get("credit")).startswith("Simulated")))


class ReadOptions(NamedTuple):
    """How to read a source.

    `label` names a feature table's outcome column. `lab_delay` is how long after its `time` a lab
    result with no `recorded_at` is taken to have been known.
    """

    catalogue: Catalogue
    site: SiteMap = SiteMap()
    label: str | None = None
    lab_delay: int = 0


class Rejected(NamedTuple):
    """A row that could not be used, and why."""

    file: str
    row: int | None
    reason: str


class Source(ABC):
    """Patients' charts and events, read from files of any layout.

    Once it has been read, three counts by reason say what became of its rows: `skipped` could not
    be used, `ignored` are not meant for bsiwatch, and `assumed` were used under an assumption.
    """

    kind: str
    credit = "The site's own records."
    # This is true if its dates are real, so that patients can be put in time order.
    dated = False
    has_cultures = True
    simulated = False

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self.ignored: Counter[str] = Counter()
        self.assumed: Counter[str] = Counter()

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

    def rejections(self) -> Iterator[Rejected]:
        """The skipped rows, one by one where the source keeps track of them."""
        return (Rejected("", None, f"{reason} ({count})") for reason, count in self.skipped.items())

    def counts(self) -> dict[str, dict[str, int]]:
        return {name: dict(getattr(self, name)) for name in ("skipped", "ignored", "assumed")}


def lab_delay_note(delay: int) -> str:
    return f"lab results with no recorded_at, taken as known after {delay // MINUTE} minutes"


def with_lab_delay(versions: list[Observation], delay: int) -> list[Observation]:
    """Give each version with no `recorded_at` one that is `delay` late and keeps their order."""
    delayed = []
    latest = versions[0].time + delay - 1
    for version in versions:
        latest = max(latest + 1, version.time + delay)
        delayed.append(
            version._replace(recorded_at=latest) if version.recorded_at is None else version
        )
    return delayed
