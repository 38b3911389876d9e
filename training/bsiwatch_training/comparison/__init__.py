"""Comparing classifiers fairly: by simulation, and on a cohort."""
