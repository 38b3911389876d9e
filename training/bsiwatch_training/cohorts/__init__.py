"""Labelled windows, and their split by patient."""
