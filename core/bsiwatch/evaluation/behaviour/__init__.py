"""Whether a model reads the patient, and not what was ordered or how often it was charted."""
