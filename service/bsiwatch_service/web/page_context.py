"""What every score on a page must be read against: the model, the mode, and the feeds."""

from collections.abc import Collection
from typing import NamedTuple

from bsiwatch.scoring.manifest import Manifest
from bsiwatch_service.alerts.policy import PolicySource
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.monitoring.feed_monitor import FeedMonitor
from bsiwatch_service.settings import Mode
from bsiwatch_service.shared_result import SharedResult

_MIN_STALE_HOURS = 2
_FEEDS_SECONDS = 5


class PageContext(NamedTuple):
    """What a page's scores have in common.

    `threshold` is None if the model raises no alerts. `silent` has senders and their alarms.
    `misbehaves` is set for a live model that fails the behaviour check.
    """

    model: str
    manifest: Manifest
    mode: Mode
    threshold: float | None
    vitals: bool
    silent: tuple[tuple[str, str], ...]
    faulty_units: Collection[str]
    averaged_out: tuple[str, ...]
    never_arrived: tuple[str, ...]
    misbehaves: bool

    @property
    def stale_hours(self) -> int:
        """The age at which data is stale: halfway to when the model withholds its score."""
        return max(_MIN_STALE_HOURS, self.manifest.sufficiency.within_hours // 2)

    def is_high(self, risk: float | None) -> bool:
        return risk is not None and self.threshold is not None and risk >= self.threshold

    def freshest(self, data_age_hours: dict[str, int]) -> int | None:
        """Return the age of the newest value among those that a score needs."""
        needed = self.manifest.sufficiency.variables
        return min(
            (data_age_hours[name] for name in needed if name in data_age_hours), default=None
        )

    def mostly_missing(self, data_age_hours: dict[str, int]) -> str | None:
        """Return how many of the model's inputs have no value, if that is most of them."""
        inputs = len(self.manifest.variables) - len(set(self.averaged_out) - set(data_age_hours))
        missing = inputs - len(data_age_hours)
        return f"{missing} of {inputs}" if 2 * missing > inputs else None

    def version(self) -> tuple[object, ...]:
        """Return a value that changes whenever a page would have to."""
        return self.model, self.mode, self.silent, sorted(self.faulty_units), self.never_arrived


class PageContextSource:
    """Gives the `PageContext` of this moment."""

    def __init__(self, models: ModelService, policy: PolicySource, feeds: FeedMonitor) -> None:
        self._models = models
        self._policy = policy
        self._feed_alarms = SharedResult(feeds.alarms, _FEEDS_SECONDS)

    async def current(self) -> PageContext:
        alarms = await self._feed_alarms.get()
        silent = sorted((alarm.sender, alarm.message) for alarm in alarms if alarm.kind == "silent")
        policy = self._policy.current()
        scorer = self._models.champion()
        manifest = scorer.bundle.manifest
        return PageContext(
            scorer.bundle.model,
            manifest,
            policy.mode,
            policy.rule.threshold if policy.rule else None,
            all(scorer.catalogue[name].kind == "vital" for name in manifest.sufficiency.variables),
            tuple(silent),
            policy.faulty_units,
            scorer.averaged_out,
            tuple(self._models.arrivals.never_arrived(scorer)),
            policy.mode == "live" and bool(await self._models.gate.behaviour_faults(scorer)),
        )
