"""What every score on a page must be read against: the model, the mode, and the feeds."""

from typing import NamedTuple

from bsiwatch.scoring.manifest import Manifest
from bsiwatch_service.http.dependencies import Context
from bsiwatch_service.settings import Mode

_MIN_STALE_HOURS = 2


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
    faulty_units: frozenset[str]
    averaged_out: tuple[str, ...]
    never_arrived: tuple[str, ...]
    misbehaves: bool

    @property
    def stale_hours(self) -> int:
        """Halfway to the silence at which the model withholds its score."""
        return max(_MIN_STALE_HOURS, self.manifest.sufficiency.within_hours // 2)

    def is_high(self, risk: float | None) -> bool:
        return risk is not None and self.threshold is not None and risk >= self.threshold

    def freshest(self, data_age_hours: dict[str, int]) -> int | None:
        """The age of the newest value among those that a score needs."""
        needed = self.manifest.sufficiency.variables
        return min((data_age_hours[n] for n in needed if n in data_age_hours), default=None)

    def mostly_missing(self, data_age_hours: dict[str, int]) -> str | None:
        """How many of the model's inputs have no value, if that is most of them."""
        inputs = len(self.manifest.variables) - len(set(self.averaged_out) - set(data_age_hours))
        missing = inputs - len(data_age_hours)
        return f"{missing} of {inputs}" if 2 * missing > inputs else None

    def mark(self) -> tuple[object, ...]:
        return self.model, self.mode, self.silent, sorted(self.faulty_units), self.never_arrived


async def silent_feeds(context: Context) -> tuple[tuple[str, str], ...]:
    alarms = await context.feeds.watch.alarms()
    return tuple(sorted((each.sender, each.message) for each in alarms if each.kind == "silent"))


async def page_context_of(context: Context, silent: tuple[tuple[str, str], ...]) -> PageContext:
    rule = await context.alerts.rule()
    models = context.models
    scorer = models.champion()
    bundle = scorer.bundle
    mode = models.registry.mode
    needed = bundle.manifest.sufficiency.variables
    return PageContext(
        bundle.model,
        bundle.manifest,
        mode,
        rule.threshold if rule else None,
        all(context.catalogue[name].kind == "vital" for name in needed),
        silent,
        context.findings.faulty_units,
        scorer.averaged_out,
        tuple(models.arrivals.never_arrived(scorer)),
        mode == "live" and bool(await models.gate.behaviour_faults(scorer)),
    )
