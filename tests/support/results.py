"""Translating messages and resources one at a time, as the service does."""

import json

from bsiwatch.clinical.catalogue import MILLION
from bsiwatch.clinical.events import Observation
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import format_time
from bsiwatch.clinical.versions import group_versions, in_force
from bsiwatch.formats.fhir.document import Document
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from bsiwatch.formats.messages.amendments import amended_patients, match_amendments
from bsiwatch.formats.messages.translation import Translation

CATALOGUE = SiteMap().catalogue()


def feed(*messages, **site):
    """All the events and notes of HL7 v2 texts and FHIR resources, in order of arrival."""
    site_map = SiteMap.model_validate(site)
    whole = Translation()
    for message in messages:
        if isinstance(message, dict):
            document = Document()
            document.add(json.loads(json.dumps(message)))
            translation = FhirTranslator(site_map, CATALOGUE).translate(document)
        else:
            data = message if isinstance(message, bytes) else message.encode()
            _, translation = Hl7Translator(site_map, CATALOGUE).translate(data)
        stored = [event for event in whole.events if isinstance(event, Observation)]
        match_amendments(translation, dict.fromkeys(amended_patients(translation), stored))
        whole.events += translation.events
        whole.notes += translation.notes
        whole.unsupported |= translation.unsupported
    return whole


def current(translation):
    """The UTC time of day and the value of each observation in force, oldest first."""
    groups = group_versions(event for event in translation.events if isinstance(event, Observation))
    versions = filter(None, (in_force(group, 2**62) for group in groups))
    return sorted(
        (format_time(version.time)[11:16], round(version.millionths / MILLION, 2))
        for version in versions
    )


def notes(translation):
    return " / ".join(f"{note.kind}: {note.reason}" for note in translation.notes)


def at(hour, minute=0):
    return f"20260302{hour:02}{minute:02}+0000"


def iso(hour):
    return f"2026-03-02T{hour:02}:00:00Z"
