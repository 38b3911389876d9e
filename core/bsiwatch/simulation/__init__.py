"""A simulated ICU ward. No real patient is behind any of it."""
