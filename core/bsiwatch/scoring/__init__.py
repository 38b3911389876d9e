"""Bundles, and the scores that they give."""
