"""What every score on a page must be read against: the model, the mode, and the feeds."""

from typing import NamedTuple

from bsiwatch.scoring.manifest import Manifest
from bsiwatch_service.api.context import Context
from bsiwatch_service.settings import Mode

_FEWEST_STALE_HOURS = 2


class Backdrop(NamedTuple):
    """`threshold` is None if the model raises no alerts. `silent` has senders and their alarms."""

    model: str
    manifest: Manifest
    mode: Mode
    threshold: float | None
    vitals: bool
    silent: tuple[tuple[str, str], ...]
    faulty_units: frozenset[str]

    @property
    def stale_hours(self) -> int:
        """Halfway to the silence at which the model withholds its score."""
        return max(_FEWEST_STALE_HOURS, self.manifest.sufficiency.within_hours // 2)

    def is_high(self, risk: float | None) -> bool:
        return risk is not None and self.threshold is not None and risk >= self.threshold

    def freshest(self, data_age_hours: dict[str, int]) -> int | None:
        """The age of the newest value among those that a score needs."""
        needed = self.manifest.sufficiency.variables
        return min((data_age_hours[n] for n in needed if n in data_age_hours), default=None)

    def mostly_missing(self, data_age_hours: dict[str, int]) -> str | None:
        """How many of the model's inputs have no value, if that is most of them."""
        inputs = len(self.manifest.variables)
        missing = inputs - len(data_age_hours)
        return f"{missing} of {inputs}" if 2 * missing > inputs else None

    def mark(self) -> tuple[object, ...]:
        return self.model, self.mode, self.silent, sorted(self.faulty_units)


async def silent_feeds(context: Context) -> tuple[tuple[str, str], ...]:
    alarms = await context.feeds.watch.alarms()
    return tuple(sorted((each.sender, each.message) for each in alarms if each.kind == "silent"))


async def backdrop_of(context: Context, silent: tuple[tuple[str, str], ...]) -> Backdrop:
    rule, bundle = await context.alerts.rule(), context.models.champion().bundle
    needed = bundle.manifest.sufficiency.variables
    return Backdrop(
        bundle.model,
        bundle.manifest,
        context.models.lineup.mode,
        rule.threshold if rule else None,
        all(context.catalogue[name].kind == "vital" for name in needed),
        silent,
        context.findings.faulty_units,
    )
