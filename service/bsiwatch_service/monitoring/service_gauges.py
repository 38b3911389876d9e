"""The Prometheus gauges that describe the whole service, which are read afresh for each scrape."""

from dataclasses import dataclass

from bsiwatch.clinical.times import HOUR, SECOND
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.archive.journal import Journal
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.metrics import exposition, gauge
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.monitoring.feed_monitor import FeedMonitor
from bsiwatch_service.patients.hour_store import HourStore
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.hashes import monitoring_store

# Each is stored in microseconds, and shown as NAME_timestamp_seconds.
_TIMESTAMPS = {
    "archived_until": ("archived_until", "All that was journalled before this is in the archive"),
    "assessed_at": ("assessed", "When drift was last worked out"),
    "backed_up_at": ("backed_up", "When the last backup was taken, or 0"),
}


@dataclass(frozen=True)
class ServiceGauges:
    """Gathers the gauges from each part of the service."""

    client: RedisClient
    clock: Clock
    models: ModelService
    hours: HourStore
    alerts: AlertQueries
    archiver: ArchiverClient
    feeds: FeedMonitor

    async def render(self) -> bytes:
        """Return them in Prometheus's text format. While Redis is away, only a few are known."""
        try:
            from_redis = await self._from_redis()
        except Unavailable:
            from_redis = b""
        registry = self.models.registry
        manifest = self.models.cache[registry.champion].bundle.manifest
        model = {(registry.champion, str(manifest.stand_in).lower(), registry.mode): 1}
        challengers = {(challenger,): 1 for challenger in registry.challengers}
        exposed = self.client.topology.shards_without_replica()
        gauges = [
            gauge("model_info", "The bundle in service", model, "model", "stand_in", "mode"),
            gauge("challenger_info", "A challenger", challengers, "model"),
            gauge("redis_up", "Whether Redis answers", bool(from_redis)),
            gauge("redis_shards_without_replica", "Shards that have only one copy", exposed),
        ]
        return exposition(gauges) + from_redis

    async def _from_redis(self) -> bytes:
        hour = (await self.clock.now() or 0) // HOUR
        overdue = await self.hours.count_due(hour - 1)
        active = await self.hours.count_due(hour + 1)
        unarchived = await Journal(self.client).length()
        drift, performance, *instants = await monitoring_store(self.client).get(
            "drift_gauges", "performance_gauges", *_TIMESTAMPS
        )
        used, limit = await self.client.memory()
        outbox = await self.alerts.backlog()
        undelivered = outbox["undelivered"] or 0
        waited = outbox["oldest_undelivered_seconds"] or 0
        leased = await self.archiver.lease.is_held()
        gauges = [
            gauge("hourly_backlog", "Patients with an ended hour that is not yet closed", overdue),
            gauge("active_patients", "Patients in a stay, or heard of in this hour", active),
            gauge("journal_entries", "Entries that are not yet archived", unarchived),
            gauge("archiver_up", "Whether an archiver holds the lease", leased),
            *(
                gauge(f"{name}_timestamp_seconds", description, int(instant or 0) / SECOND)
                for (name, description), instant in zip(_TIMESTAMPS.values(), instants, strict=True)
            ),
            gauge("redis_memory_bytes", "Memory in use on the fullest primary", used),
            gauge("redis_memory_limit_bytes", "Its limit, or 0 for none", limit),
            gauge("alerts_undelivered", "Webhook messages not yet accepted", undelivered),
            gauge("alerts_oldest_undelivered_seconds", "How long the oldest has waited", waited),
            *await self.feeds.gauges(),
        ]
        return exposition(gauges) + (drift or b"") + (performance or b"")
