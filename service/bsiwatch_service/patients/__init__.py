"""Patients' state and scores."""
