"""Small events to build tests from."""

from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 2, 8, tzinfo=UTC)
NORMAL = {
    "heart_rate": (82, "/min"),
    "sbp": (121, "mm[Hg]"),
    "dbp": (64, "mm[Hg]"),
    "map": (83, "mm[Hg]"),
    "respiratory_rate": (17, "/min"),
    "temperature": (36.9, "Cel"),
    "spo2": (97, "%"),
    "wbc": (9, "10*3/uL"),
    "lactate": (1.3, "mmol/L"),
    "glucose": (120, "mg/dL"),
}
VITALS = list(NORMAL)[:7]


def at(hours, start=START):
    return (start + timedelta(hours=hours)).isoformat().replace("+00:00", "Z")


def admission(patient="p1", time=None, **fields):
    person = {"stay": "s1", "birth_date": "1958-03-14", "sex": "female"}
    return {"type": "admission", "patient": patient, "time": time or at(0), **person, **fields}


def discharge(patient, time, stay="s1"):
    return {"type": "discharge", "patient": patient, "stay": stay, "time": time}


def observation(patient="p1", time=None, variable="heart_rate", value=None, **fields):
    usual, unit = NORMAL.get(variable, (1, "1"))
    return {
        "type": "observation",
        "patient": patient,
        "time": time or at(0),
        "variable": variable,
        "value": usual if value is None else value,
        "unit": unit,
        **fields,
    }


def vitals(patient="p1", time=None, **values):
    return [observation(patient, time, name, values.get(name)) for name in VITALS]
