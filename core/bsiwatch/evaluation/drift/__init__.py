"""Drift in a unit's inputs, scores and attributions, with the patient as the unit of evidence."""
