"""Readers that turn files into patients' charts and events."""
