"""Messages that others wrote. Each expectation was read from the message."""

import pytest

from bsiwatch.clinical.events import Demographics, Merge, Movement, Patient
from bsiwatch.clinical.times import format_time
from tests.support.messages import in_force_at_last, open_sample, reasons, values

DIFFERENTIAL = {"neutrophils": 72, "eosinophils": 2, "lymphocytes": 20, "monocytes": 6}
DIFFERENTIAL["basophils"] = 0
PRESSURES = {"sbp": 120, "dbp": 80}
# The values, the time of the first, and part of a reason for what is left out.
RESULTS = {
    "ipf/pcd01_valid-pcd01-request": (PRESSURES | {"map": 100}, "2009-08-13T04:57:15", "no value"),
    "ipf/pcd01_valid-pcd01-request2": (
        PRESSURES | {"heart_rate": 60, "map": 92},
        "2008-12-11T19:45:00",
        "a pulmonary pressure",
    ),
    "ipf/pcd01_valid-pcd01-MaximumRequest2": (
        {"sbp": 140, "dbp": "retracted", "map": 100},
        "2009-08-13T04:57:15",
        "1500212 is not mapped",
    ),
    "ipf/pcd01_valid-pcd01-response": ({}, None, "ACK^R01 messages are not read"),
    "ipf/wan_valid-glucose-continua-wan": ({"glucose": 37.5}, "2009-07-15T07:07:07", "8417760"),
    "ipf/wan_valid-oximeter-continua-wan": ({"spo2": 80.5}, "2009-07-15T07:07:07", "150452"),
    "ipf/wan_valid-thermometer-continua-wan": ({"temperature": 37}, "2009-07-15T07:07:07", ""),
    "microsoft/ORU-R01-RMGEAD": ({"glucose": 182}, "2002-02-15T01:30:00", ""),
    # Its "platelets" and "leukocytes" carry the codes of their morphology.
    "microsoft/LAB-ORU-1": (DIFFERENTIAL | {"hematocrit": 40.1}, "2014-10-05T22:35:00", "11125-2"),
    "microsoft/LAB-ORU-2": (
        DIFFERENTIAL | {"hematocrit": 39.7},
        "2014-10-05T22:35:00",
        "unknown unit 'g/l-1' for hemoglobin",
    ),
    "microsoft/LRI_2.0-NG_CBC_Typ_Message": (
        {"hematocrit": 41, "wbc": 105.6, "platelets": 210, "rdw": 10.5, "basophils": 0.1}
        | {"monocytes": 3, "eosinophils": 2, "lymphocytes": 39, "neutrophils": 55},
        "2011-01-03T22:34:28",
        "hemoglobin is outside its plausible range",
    ),
}
EVERYMAN = ("PATID1234", "1988-08-18")
# The patient, their birth date, and the movement: its kind, time, whether in an ICU, and cancelled.
VISITS = {
    "ipf/A01": ("306563", "1929-04-05", ("admit", "2010-07-16T16:57", False, False)),
    "ipf/A08": ("306567", "1947-01-01"),
    "microsoft/ADT01-23": ("10006579", "1924-10-10", ("admit", "2005-01-09T21:55", False, False)),
    "microsoft/ADT-A01-01": (*EVERYMAN, ("admit", "2015-02-08T10:24", True, False)),
    "microsoft/ADT-A02-01": (*EVERYMAN, ("transfer", "2021-08-17T13:19", True, False)),
    "microsoft/ADT-A03-01": (*EVERYMAN, ("discharge", "2015-02-09T10:24", True, False)),
    "microsoft/ADT-A08-01": (*EVERYMAN, ("discharge", "2015-02-09T10:24", True, False)),
    "microsoft/ADT-A11-01": (*EVERYMAN, ("admit", "2015-02-08T10:24", True, True)),
    "microsoft/ADT-A13-01": (*EVERYMAN, ("discharge", "2021-08-17T13:19", True, True)),
}
MERGES = {
    "ipf/iti8-a40": ("BBB", [("7200117359", "7200117317")]),
    "ipf/iti8-a40-iso-8859-1": ("BBB", [("7200117359", "7200117317")]),
    "microsoft/ADT-A40-01": ("BCBS", [("56789", "12345")]),
    "microsoft/ADT-A40-02": ("BCBS", [("56789", "12345"), ("569", "145")]),
}


@pytest.fixture
def sample(shared_data):
    def read(name, timezone="America/New_York", **site):
        file = shared_data / f"interop/hl7v2/{name}.hl7"
        return open_sample(file, timezone=timezone, test_messages=True, **site)

    return read


def test_every_sample_has_an_expectation(shared_data):
    found = {f"{f.parent.name}/{f.stem}" for f in shared_data.glob("interop/hl7v2/*/*")}
    assert found == {*RESULTS, *VISITS, *MERGES}


@pytest.mark.parametrize("name", RESULTS)
def test_results(sample, name):
    expected, time, reason = RESULTS[name]
    events = list((source := sample(name)).events())
    assert sorted(values(events)) == sorted(expected.items())
    assert (format_time(events[0].time)[:19] if events else None) == time
    assert reason in reasons(source)


@pytest.mark.parametrize("name", VISITS)
def test_visits(sample, name):
    number, born, *moves = VISITS[name]
    events = list(sample(name, icus=["HUH AE OMU"]).events())
    (person,) = (each for each in events if isinstance(each, Demographics))
    assert (person.patient.identifier, person.sex, person.birth_date) == (number, "male", born)
    steps = [each for each in events if isinstance(each, Movement)]
    assert [(e.kind, format_time(e.time)[:16], e.icu, e.cancelled) for e in steps] == moves


@pytest.mark.parametrize("name", MERGES)
def test_merges(sample, name):
    authority, pairs = MERGES[name]
    events = sample(name, authorities={authority: []}).events()
    assert [(e.patient, e.into) for e in events if isinstance(e, Merge)] == [
        (Patient(authority, old), Patient(authority, new)) for old, new in pairs
    ]


def test_without_a_site_map_the_cause_is_named(sample):
    assert "MRG-1 names no authority" in reasons(sample("ipf/iti8-a40"))
    assert "no UTC offset" in reasons(sample("ipf/pcd01_valid-pcd01-request2", timezone=None))


def test_the_final_count_replaces_the_preliminary_one(sample):
    events = [event for n in (2, 1) for event in sample(f"microsoft/LAB-ORU-{n}").events()]
    assert sorted(in_force_at_last(events)) == sorted((DIFFERENTIAL | {"hematocrit": 39.7}).items())
