"""The alert rule and the settings that are in force at a worker."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import orjson

from bsiwatch.clinical.cultures import Labeller
from bsiwatch.clinical.times import MINUTE
from bsiwatch.scoring.alerts import AlertRule, rule_for
from bsiwatch.scoring.results import ModelMetadata
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.settings import Mode, Settings
from bsiwatch_service.store.keys import FAULTS


class AlertPolicy(NamedTuple):
    """All that decides how alerts are raised at one moment.

    `sending` is live mode with a webhook, and `replaying` is the events clock. `faulty_units` have
    a feed or drift alarm; stays with no location are in the unit "".
    """

    rule: AlertRule | None
    labeller: Labeller
    budget: float
    metadata: ModelMetadata
    mode: Mode
    sending: bool
    replaying: bool
    escalate_after: int
    faulty_units: Collection[str] = ()


class PolicySource:
    """Gives the policy of the present champion, mode and input faults."""

    def __init__(self, models: ModelService, settings: Settings) -> None:
        self._models = models
        self._settings = settings
        self._faulty_units: frozenset[str] = frozenset()

    def follow(self, control: Mapping[str, bytes]) -> None:
        self._faulty_units = frozenset(orjson.loads(control.get(FAULTS, b"[]")))

    def current(self) -> AlertPolicy:
        scorer = self._models.champion()
        settings = self._settings
        mode = self._models.registry.mode
        return AlertPolicy(
            rule_for(scorer.bundle.manifest.thresholds, settings.alert_budget),
            scorer.labeller,
            settings.alert_budget,
            scorer.metadata,
            mode,
            sending=mode == "live" and bool(settings.webhook_url),
            replaying=settings.clock == "events",
            escalate_after=settings.escalate_after_minutes * MINUTE,
            faulty_units=self._faulty_units,
        )
