"""Backing up a running service, and restoring it."""
