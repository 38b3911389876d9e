"""Archives written directly, without a service."""

import json

import numpy as np
import pyarrow as pa

from bsiwatch.clinical.catalogue import MILLION, load_catalogue
from bsiwatch.clinical.events import Admission, Culture, Discharge, Observation, Patient, known_at
from bsiwatch.clinical.times import DAY, HOUR, end_of_hour, parse_time
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.formats.archive.files import Extent
from bsiwatch.formats.archive.tables import SCHEMAS
from bsiwatch.scoring.bundle import open_bundle
from bsiwatch.scoring.eligibility import SCORED, STATUSES, TOO_LITTLE_DATA

START = parse_time("2026-03-02T00:00Z")


def add(archive, **rows):
    batch = archive.last_batch() + 1
    tables = {
        name: pa.Table.from_pylist(table_rows, SCHEMAS[name]) for name, table_rows in rows.items()
    }
    archive.add(Extent(batch, batch, batch, batch), tables)


def add_events(archive, events, received=None):
    """Add each event as its own message, received when it became known or at `received`."""
    catalogue = load_catalogue()
    observations = []
    facts = []
    first = archive.last_batch() * 10**9
    for index, event in enumerate(events):
        row = event._asdict() | {
            "arrival": first + index,
            "position": 0,
            "authority": event.patient.authority,
            "patient": event.patient.identifier,
            "received_at": known_at(event) if received is None else received[index],
        }
        if isinstance(event, Observation):
            observations.append(row | {"value": event.millionths / MILLION})
        else:
            sent = event_to_json(event, catalogue)
            facts.append(row | {"type": sent["type"], "event": json.dumps(sent)})
    add(archive, observations=observations, facts=facts)


def add_model(archive, model, threshold=0.5, cutoff=None, **changes):
    """Add the stand-in's manifest under this name, with one alert threshold."""
    manifest = open_bundle().manifest.model_dump(mode="json") | {"stand_in": False} | changes
    entry = {"flagged": 0.05, "risk": threshold, "alerts_per_100_patient_days": 10}
    manifest["thresholds"] = [] if threshold is None else [entry]
    manifest["training"]["cutoff"] = cutoff
    archive.add_manifest(model, json.dumps(manifest).encode())


def hour_rows(model, admission, risks, champion=True, verdicts=None):
    """Return a stay's hourly scores from its first hour. A NaN risk means too little data."""
    first = admission.time // HOUR
    if verdicts is None:
        verdicts = np.where(np.isnan(risks), TOO_LITTLE_DATA, SCORED)
    return [
        {
            "arrival": 0,
            "authority": admission.patient.authority,
            "patient": admission.patient.identifier,
            "stay": admission.stay,
            "at": end_of_hour(first + index),
            "icu_hour": index + 1,
            "status": STATUSES[verdict],
            "verdict": int(verdict),
            "risk": float(risk) if verdict == SCORED else None,
            "model": model,
            "champion": champion,
            "location": admission.location,
        }
        for index, (risk, verdict) in enumerate(zip(risks, verdicts, strict=True))
    ]


def daily_results(days):
    """Return a daily negative culture from outside the ICU, to keep the microbiology feed live."""
    other = Patient("", "outside")
    return [Culture(other, START + day * DAY, f"d{day}", "final", ()) for day in days]


def write_ward(archive, stays, one_in, strengths, name="patient-{}"):
    """Write a ward, and return a time by which all is settled, each hour's label, and the risks.

    Two stays of 48 hours begin each day. Of each `one_in`, the first ends in a pathogen and the
    second in a negative. A model's logit rises by its strength in the 24 hours before a pathogen.
    """
    random = np.random.default_rng(0)
    days = stays // 2 + 12
    events = daily_results(range(days + 1))
    hours = []
    labels = []
    risks = {model: [] for model in strengths}
    for stay in range(stays):
        patient = Patient("", name.format(stay))
        time = START + stay * 12 * HOUR
        admission = Admission(
            patient, time, "s", ("male", "female")[stay % 2], age=40, location="ICU"
        )
        events += [admission, Discharge(patient, time + 48 * HOUR, "s")]
        if stay % one_in < 2:
            organisms = ("Escherichia coli",) if stay % one_in == 0 else ()
            drawn = time + 48 * HOUR
            events.append(Culture(patient, drawn, "bc", "final", organisms, drawn + 2 * DAY))
        labels.append((np.arange(48) >= 24) & (stay % one_in == 0))
        for position, (model, strength) in enumerate(strengths.items()):
            logit = -3 + strength * labels[-1] + random.normal(0, 0.5) + random.normal(0, 0.7, 48)
            risks[model].append(np.where(np.arange(48), 1 / (1 + np.exp(-logit)), np.nan))
            hours += hour_rows(model, admission, risks[model][-1], champion=position == 0)
    for model in strengths:
        add_model(archive, model, threshold=0.2)
    add_events(archive, sorted(events, key=known_at))
    add(archive, hours=hours)
    return (
        START + days * DAY,
        np.concatenate(labels),
        {model: np.concatenate(arrays) for model, arrays in risks.items()},
    )
