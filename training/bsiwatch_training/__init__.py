"""Training: from a source with outcomes to a calibrated, evaluated bundle."""
