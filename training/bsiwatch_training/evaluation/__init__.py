"""Evaluating a bundle on a cohort. Nothing here needs torch."""
