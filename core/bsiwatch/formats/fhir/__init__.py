"""FHIR R4 in JSON: resources as events."""
