"""Checked events written back in their public shape, in catalogue units and UTC."""

from typing import Any

from bsiwatch.clinical.catalogue import MILLION, Catalogue
from bsiwatch.clinical.events import Culture, Event, IdentityChange, Observation, event_type
from bsiwatch.clinical.times import format_time


def event_to_json(event: Event, catalogue: Catalogue) -> dict[str, Any]:
    """The inverse of `parse_event`."""
    fields: dict[str, Any] = {"type": event_type(event), **event._asdict()}
    fields["patient"] = event.patient.identifier
    fields["authority"] = event.patient.authority or None
    for name in ("time", "recorded_at", "visit_start", "located_at"):
        if fields.get(name) is not None:
            fields[name] = format_time(fields[name])
    if isinstance(event, Observation):
        del fields["millionths"]
        if event.status != "retracted" or event.id is None:
            fields["value"] = event.millionths / MILLION
            fields["unit"] = catalogue[event.variable].unit
    elif isinstance(event, Culture):
        fields["organisms"] = list(event.organisms)
    elif isinstance(event, IdentityChange):
        authority, identifier = event.into
        fields["into"] = {"patient": identifier} | ({"authority": authority} if authority else {})
    return {name: value for name, value in fields.items() if value is not None}
