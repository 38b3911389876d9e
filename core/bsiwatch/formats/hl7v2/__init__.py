"""HL7 version 2: its syntax, its acknowledgements, and ADT and ORU messages as events."""
