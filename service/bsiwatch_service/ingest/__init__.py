"""Taking events as JSON, FHIR and HL7 v2, by one path to state and scores."""
