"""Draining the journal to the archive, and what is asked of the archive. One process does it."""
