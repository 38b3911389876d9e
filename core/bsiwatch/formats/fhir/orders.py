"""ServiceRequest resources: orders for blood cultures."""

from bsiwatch.clinical.orders import culture_order
from bsiwatch.formats.fhir import resources, specimens
from bsiwatch.formats.fhir.document import Entry
from bsiwatch.formats.fhir.reading import ResourceReader
from bsiwatch.formats.messages.measurements import Measurements
from bsiwatch.formats.messages.translation import Refusal

_ENDED = ("revoked", "entered-in-error")
_NOT_ORDERS = ("proposal", "plan", "directive", "option")


def read_request(reader: ResourceReader, measurements: Measurements, entry: Entry) -> None:
    """Add the order, or the cancellation, that a ServiceRequest for a blood culture is."""
    request: resources.ServiceRequest = entry.resource
    into = reader.into
    code = request.get("code", {})
    meaning = measurements.meaning(resources.pairs(code))
    if not measurements.orders_culture(meaning, resources.display_text(code), into):
        return
    status = request.get("status")
    ended = status in _ENDED or request.get("doNotPerform", False)
    if request.get("intent") in _NOT_ORDERS or not (ended or status in ("active", "completed")):
        into.skip("an order that is not being carried out")
        return
    if not specimens.is_blood_culture(
        reader, measurements, [entry], meaning.name == "blood_culture"
    ):
        return
    updated = request.get("meta", {}).get("lastUpdated")
    authored = request.get("authoredOn")
    wanted = request.get("occurrenceDateTime") or request.get("occurrencePeriod", {}).get("start")
    # A cancellation must not wait for the time at which the specimen was wanted.
    texts = (updated, authored, wanted) if ended else (wanted, authored, updated)
    times = (reader.recorded(text, entry) for text in texts)
    collected = None if ended else specimens.collected(reader, [entry], required=False)
    if (time := collected.instant if collected else next(filter(None, times), None)) is None:
        raise Refusal("an order has no time of day in occurrence[x] or authoredOn")
    patient = reader.patient(request.get("subject"), entry)
    recorded = reader.recorded(authored, entry)
    into.add(culture_order(patient, time, entry.id, ended, recorded, entry.sender))
