"""Repeated, nested cross-validation by patient."""
