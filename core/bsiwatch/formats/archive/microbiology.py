"""When the microbiology feed was live. Only then does no culture mean that none was drawn."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.events import Culture, known_at
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.formats.archive.facts import ReceivedEvent

# By this long after its draw, a culture has been reported whether it grew or not.
REPORTING = 7 * DAY
_MIN_OUTAGE = 36 * HOUR
# Of results that come at random, one gap in a million is this many times the gaps' ninth decile.
# Real ones come in bursts, and make long gaps commoner.
_OUTAGE_GAP_FACTOR = 6
UNSETTLED = "its cultures may not have been reported yet"
FEED_DOWN = "the microbiology feed was not live until its cultures were due"


class MicrobiologyFeed:
    """The periods in which the microbiology feed was live, inferred from its results.

    It is live from each result to the next, unless the gap is unusually long. A result counts at
    its own `recorded_at` if it has one, so sending a backlog fixes an outage. Orders do not count,
    because they can keep arriving while results do not.
    """

    def __init__(self, received: Iterable[ReceivedEvent], now: int) -> None:
        times = np.array(
            [
                at if event.recorded_at is None else known_at(event)
                for event, at in received
                if isinstance(event, Culture) and event.status != "pending" and at <= now
            ],
            np.int64,
        )
        self.now = now
        self.reports = np.unique(times // HOUR * HOUR)
        gaps = np.diff(self.reports)
        usual = _OUTAGE_GAP_FACTOR * np.quantile(gaps, 0.9) if len(gaps) else REPORTING
        self.longest_silence = int(np.clip(usual, _MIN_OUTAGE, REPORTING))
        silent = np.diff(self.reports, append=now) > self.longest_silence
        self.live = len(silent) > 0 and not silent[-1]
        resumed = np.roll(silent, 1)
        resumed[:1] = True
        self._starts = self.reports[resumed]
        self._ends = self.reports[silent]
        if self.live:
            self._ends = np.append(self._ends, now)

    def outages(self) -> list[tuple[int, int | None]]:
        """Each outage, as the last report before it and the first after it, if there is one."""
        ends = self._ends[: -1 if self.live else None].tolist()
        return list(zip(ends, [*self._starts[1:].tolist(), None], strict=False))

    def doubts(self, ats: NDArray[np.int64], horizon: int) -> dict[str, NDArray[np.bool_]]:
        """Where a culture drawn within `horizon` of an instant could be missing, and why.

        This does not depend on what was cultured. Growth is reported days sooner than no growth, so
        keeping only the hours with a result would make infection look commoner than it is.
        """
        due = ats + horizon + REPORTING
        ends = np.append(np.iinfo(np.int64).min, self._ends)
        covered = due <= ends[np.searchsorted(self._starts, ats, "right")]
        return {UNSETTLED: due > self.now, FEED_DOWN: ~covered}
