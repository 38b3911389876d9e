"""Drift and real performance: the archiver works them out, and every worker shows them."""
