"""Tells Schemathesis that an HL7 v2 message is text."""

import schemathesis

ER7 = "x-application/hl7-v2+er7"
schemathesis.serializer.alias(ER7, "text/plain")
schemathesis.deserializer(ER7)(lambda _, response: response.content.decode("latin-1"))
