"""Feed health, drift, performance and the Prometheus gauges."""
