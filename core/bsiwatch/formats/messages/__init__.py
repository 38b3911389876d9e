"""What FHIR and HL7 v2 share on their way to events."""
