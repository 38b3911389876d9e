"""Amendments and culture orders, which need what the patient already has."""

import pytest

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.times import DAY, parse_time
from bsiwatch.scoring.holds import clinical_hold
from tests.support.messages import (
    adt,
    in_force_at_last,
    labels,
    obx,
    open_sample,
    oru,
    segment,
    v2,
)
from tests.support.results import at, feed, iso

AMENDED = [
    adt("A01", at(1), patient="7", sent=at(1)),
    oru(obx("2524-7", 1, "mmol/L"), patient="7", time=at(3)),
    oru(obx("2524-7", 2, "mmol/L", "C"), patient="7", time=at(4)),
    oru(obx("2823-3", 4, "mmol/L"), patient="7", time=at(5), order="B2"),
    oru(patient="7", time=at(5), order="B2", request={"f25": "X"}),
]


@pytest.mark.anyio
async def test_the_service_matches_amendments_with_stored_results(worker):
    for message in AMENDED:
        assert "MSA|AA" in (await worker.http.post("/hl7v2", content=message)).text
    stored = (await worker.get("/v1/patients/7/observations")).json()["observations"]
    assert [(row["variable"], row["value"], row["time"]) for row in stored] == [
        ("lactate", 2, iso(4))
    ]


def test_a_file_matches_amendments_with_earlier_results(tmp_path):
    (tmp_path / "feed.hl7").write_text("".join(AMENDED))
    assert in_force_at_last(open_sample(tmp_path / "feed.hl7").events()) == [("lactate", 2)]


def test_an_order_holds_alerts_until_it_is_cancelled_and_its_result_takes_its_place():
    def order(control, hour):
        common = segment("ORC", f1=control, f2="P1", f9=at(hour))
        return v2("ORM^O01", "PID|||7^^^H^MR", common, "OBR|1|P1||600-7", sender="EHR")

    now = parse_time(iso(6))
    placed = feed(order("NW", 2)).events
    labeller = Labeller(CultureRule())
    hold = clinical_hold(labeller, placed, now)
    assert hold == ("culture_drawn", parse_time(iso(2)) + DAY)
    assert clinical_hold(labeller, placed + feed(order("CA", 4)).events, now) is None
    negative = oru(obx("600-7", "No growth", kind="TX"), time=at(3))
    assert labels(placed + feed(negative).events) == ["negative"]


@pytest.mark.parametrize(
    ("segments", "label"),
    [
        ([obx("600-7", "See comment", kind="ST"), "NTE|1|L|Serratia marcescens"], "pathogen"),
        ([obx("600-7", "Bottle 1:", kind="ST"), obx("600-7", "No growth", kind="ST")], "negative"),
    ],
)
def test_notes_and_captions(segments, label):
    assert labels(feed(oru(*segments)).events) == [label]
