"""Prometheus metrics. Labels are bounded in number, and none comes from a patient's data."""

import os
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """One worker's Prometheus counters and histograms."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Histogram(
            "bsiwatch_request_seconds",
            "Time to answer a request",
            ["route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._request_series: dict[tuple[str, int], Histogram] = {}
        events = Counter("bsiwatch_events", "Events received", ["outcome"], registry=registry)
        self.events = {
            outcome: events.labels(outcome)
            for outcome in ("accepted", "duplicate", "journalled_only", "rejected")
        }
        self.scores = Counter(
            "bsiwatch_scores", "Scores logged", ["kind", "status"], registry=registry
        )
        calls = Counter("bsiwatch_cds_calls", "CDS Hooks calls", ["patient"], registry=registry)
        self.cds_calls = {
            outcome: calls.labels(outcome) for outcome in ("found", "not_known", "unresolved")
        }
        self.job_failures = Counter(
            "bsiwatch_job_failures", "Background rounds that failed", registry=registry
        )

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        series = self._request_series.get((route, status))
        if series is None:
            series = self._request_series[route, status] = self._requests.labels(route, status)
        series.observe(seconds)

    def render(self) -> bytes:
        """Return the counts of all this machine's workers."""
        registry = self._registry
        if SHARED_FOLDER_VARIABLE in os.environ:
            registry = CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def gauge(
    name: str, description: str, values: float | Mapping[Any, float], *labels: str
) -> GaugeMetricFamily:
    """Return a gauge named `bsiwatch_NAME`.

    With `labels`, `values` has a value for each tuple of them.
    """
    family = GaugeMetricFamily(f"bsiwatch_{name}", description, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(key, float(value))
    return family


def exposition(gauges: list[GaugeMetricFamily]) -> bytes:
    return generate_latest(_Fixed(gauges))


class _Fixed:
    def __init__(self, gauges: list[GaugeMetricFamily]) -> None:
        self._gauges = gauges

    def collect(self) -> list[GaugeMetricFamily]:
        return self._gauges
