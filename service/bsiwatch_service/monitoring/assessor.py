"""Working out drift and real performance from the archive, and freezing the site's baseline."""

import asyncio
from typing import Any, get_args

import orjson

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.evaluation.drift.assessment import LOOKBACK_HOURS, assess_drift
from bsiwatch.evaluation.drift.baseline import DriftError, freeze_baseline, read_baseline
from bsiwatch.evaluation.drift.report import DriftReport
from bsiwatch.evaluation.shadow.assessment import assess_performance
from bsiwatch.formats.archive.hours import read_hours
from bsiwatch.scoring.bundle import MANIFEST
from bsiwatch.scoring.manifest import Manifest
from bsiwatch_service.archive.writer import ArchiveWriter
from bsiwatch_service.auth.audit import audit_entry
from bsiwatch_service.errors import Conflict, Unavailable
from bsiwatch_service.models.registry import ModelRegistry
from bsiwatch_service.monitoring import gauges
from bsiwatch_service.monitoring.reports import ReportName
from bsiwatch_service.patients.hour_store import HourStore
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock, wall_time
from bsiwatch_service.store.hashes import bundle_store, control_store, monitoring_store
from bsiwatch_service.store.keys import FAULTS, REGISTRY

# A change in the scores alone may be an outbreak, which must not hold its own alerts.
_INPUT_FAULTS = ("values", "measurement_rate", "vanished", "insufficient_data")


class Assessor:
    """Makes the drift and performance reports, and stores them in Redis for the workers."""

    def __init__(
        self, client: RedisClient, writer: ArchiveWriter, settings: Settings, site: SiteMap
    ) -> None:
        self._client = client
        self._control = control_store(client)
        self._monitoring = monitoring_store(client)
        self._clock = Clock(client, settings.clock == "events")
        self._hours = HourStore(client, settings.retention_days * DAY)
        self._writer = writer
        self._archive = writer.archive
        self._settings = settings
        self._organisms = site.organisms
        self._running = {name: asyncio.Lock() for name in get_args(ReportName)}
        # Each report has its hour, models and baseline, and then the archive's last batch.
        self._assessed: dict[ReportName, tuple[object, int]] = {}

    async def assess(self, report: ReportName, on_new_records: bool = False) -> None:
        """Make a report if the hour, models or baseline have changed or, if asked, any record."""
        async with self._running[report]:
            now, last = await self._last_closed_hour()
            registry = await self._registry()
            (baseline,) = await self._monitoring.get("baseline")
            inputs = (last, registry.scoring(), baseline if report == "drift" else None)
            if inputs == self._assessed.get(report, [None])[0] and not on_new_records:
                return
            await self._writer.drain()
            state = (inputs, self._archive.last_batch())
            if state == self._assessed.get(report):
                return
            manifest = await self._manifest(registry.champion)
            if report == "drift":
                await self._assess_drift(registry.champion, manifest, last, baseline)
            else:
                await self._assess_performance(registry, manifest, now)
            self._assessed[report] = state

    async def freeze(self, by: str, days: int) -> dict[str, Any]:
        _, last = await self._last_closed_hour()
        champion = (await self._registry()).champion
        await self._writer.drain()
        await self._manifest(champion)
        rows = await asyncio.to_thread(
            read_hours, self._archive, champion, last - 24 * days + 1, last
        )
        try:
            baseline = await asyncio.to_thread(freeze_baseline, rows)
        except DriftError as error:
            raise Conflict(str(error)) from None
        summary = baseline.summary().model_dump(mode="json")
        (before,) = await self._monitoring.get("baseline")
        packed = baseline.model_dump_json().encode()
        journal_entry = audit_entry(by, "freeze_baseline", summary)
        if not await self._monitoring.swap("baseline", before, packed, journal_entry):
            raise Conflict("another baseline was frozen meanwhile")
        await self.assess("drift")
        return summary

    async def _assess_drift(
        self, model: str, manifest: Manifest, last: int, baseline: bytes | None
    ) -> None:
        def work() -> DriftReport:
            rows = read_hours(self._archive, model, last - LOOKBACK_HOURS + 1, last)
            frozen = read_baseline(baseline) if baseline else None
            return assess_drift(rows, last, frozen, manifest.drift_reference)

        report = await asyncio.to_thread(work)
        await self._monitoring.put(
            {
                "drift": report.model_dump_json().encode(),
                "drift_gauges": gauges.of_drift(report),
                "assessed_at": b"%d" % wall_time(),
            }
        )
        faulty = sorted({alarm.unit for alarm in report.alarms if alarm.kind in _INPUT_FAULTS})
        await self._control.put({FAULTS: orjson.dumps(faulty)})

    async def _assess_performance(
        self, registry: ModelRegistry, manifest: Manifest, now: int
    ) -> None:
        rule = manifest.cultures.at_site(self._organisms)
        arguments = (
            now,
            registry.champion,
            registry.challengers,
            rule,
            self._settings.alert_budget,
        )
        report = await asyncio.to_thread(assess_performance, self._archive, *arguments)
        await self._monitoring.put(
            {
                "performance": report.model_dump_json().encode(),
                "performance_gauges": gauges.of_performance(report),
            }
        )

    async def _last_closed_hour(self) -> tuple[int, int]:
        """Return now, and the newest hour that every open stay has its official score for."""
        now = await self._clock.now() or wall_time()
        due = await self._hours.due(now // HOUR - 1, per_partition=1)
        return now, min([now // HOUR, *(patient.hour for patient in due if patient.hour > 0)]) - 1

    async def _registry(self) -> ModelRegistry:
        (stored,) = await self._control.get(REGISTRY)
        if stored is None:
            raise Unavailable("the service is still starting; send the request again")
        return ModelRegistry.model_validate_json(stored)

    async def _manifest(self, model: str) -> Manifest:
        manifest = (await bundle_store(self._client, model).get(MANIFEST))[0] or b""
        if model not in self._archive.manifests():
            await asyncio.to_thread(self._archive.add_manifest, model, manifest)
        return Manifest.model_validate_json(manifest)
