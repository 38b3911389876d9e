"""Alerts' lifecycle, storage and routes, and CDS Hooks."""
