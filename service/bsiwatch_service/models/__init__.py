"""Which bundles score, in which mode, and on whose approval."""
