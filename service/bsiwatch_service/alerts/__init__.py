"""Alerts: raising them, acting on them, and telling other systems."""
