"""The alerts that the service itself raised, read back from the archive."""

from typing import NamedTuple

import orjson
import pyarrow.compute as pc

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.formats.archive.files import Archive


class ServiceAlert(NamedTuple):
    """An alert that the service raised.

    `hour` is a clock hour since 1970, and `budget` is in alerts per 100 patient-days.
    """

    hour: int
    patient: Patient
    model: str
    budget: float


def read_service_alerts(archive: Archive) -> list[ServiceAlert]:
    """Return the alerts that the service raised, oldest first."""
    records = archive.read("records", ["authority", "patient", "body"], pc.field("kind") == "alert")
    alerts = []
    for record in records.to_pylist():
        body = orjson.loads(record["body"])
        if body["event"] == "raised":
            alert = body["alert"]
            hour = parse_time(alert["at"]) // HOUR
            patient = Patient(record["authority"], record["patient"])
            alerts.append(ServiceAlert(hour, patient, alert["model"], alert["budget"]))
    return sorted(alerts)
