"""Reading blood cultures, and the orders for them, out of messages."""

import pytest

from bsiwatch.clinical.orders import ORDER, unsettled_orders
from bsiwatch.clinical.times import format_time
from bsiwatch.formats.messages.growth import GrowthReader
from tests.support.messages import bundle, concept, labels, obx, oru, result, segment, v2
from tests.support.results import at, feed, iso, notes


def culture(said, *more, drawn=3, status="F", number="LAB1", **request):
    row = obx("600-7^^LN", said, status=status, kind="TX")
    fields = {"f4": "600-7^^LN", "f25": status} | request
    return oru(row, *more, time=at(drawn), order=number, request=fields)


def order(control="NW", hour=2, number="P1", code="600-7^^LN", sender="EHR", **request):
    detail = [segment("OBR", f2=number, f4=code, **request)] if code else []
    common = segment("ORC", f1=control, f2=number, f9=at(hour))
    return v2("ORM^O01", "PID|||7^^^H^MR", common, *detail, sender=sender)


def open_orders(*messages):
    events = feed(*messages).events
    results = [event for event in events if event.part != ORDER]
    return [
        (event.status, format_time(event.time)[11:16])
        for event in unsettled_orders(events, results)
    ]


@pytest.mark.parametrize(
    "words",
    ["Blood, Dialysis Catheter", "Blood, Cordis", "Dialysis line", "Blood (PICC tip)", "Left arm"],
)
def test_a_blood_cultures_source_never_hides_it(words):
    by_fhir = result("600-7", None, valueString="E. coli", specimen={"display": words})
    for message in (culture("Escherichia coli", f15=f"^{words}"), by_fhir):
        translation = feed(message)
        assert (len(translation.events), translation.notes) == (1, [])


def test_a_blood_culture_of_another_fluid_is_kept_until_the_site_map_settles_it():
    words = "Pleural fluid in blood culture bottles"
    message = culture("Escherichia coli", f15=f"^{words}")
    assert "rejected: a blood culture's specimen" in notes(feed(message))
    assert notes(feed(message, specimens={words: "other"})) == "ignored: not measured in blood"
    assert labels(feed(message, specimens={words: "blood"}).events) == ["pathogen"]


def test_notes_reach_the_reader_of_growth_as_comments(monkeypatch):
    comments = []

    def add(_self, _culture, findings, _into):
        comments.extend(finding.text for finding in findings if finding.test == "comment")

    monkeypatch.setattr(GrowthReader, "add", add)
    deleted = obx("600-7", "Yeast", status="D"), "NTE|1||deleted"
    member = result("600-7", None, id="c", valueString="See comment", note=[{"text": "note"}])
    listed = {"result": [{"reference": "Observation/c"}], "conclusion": "conclusion"}
    report = result("600-7", None, resourceType="DiagnosticReport", **listed)
    feed(culture("See comment", "NTE|1||one~two", *deleted), bundle("batch", report, member))
    assert comments == ["one", "two", "note", "conclusion"]


@pytest.mark.parametrize("field", ["f14", "f19"])
def test_a_culture_is_recorded_when_it_was_issued_and_not_when_it_was_sent(field):
    row = obx("600-7", "No growth", **{field: at(9)})
    first, resent = feed(*(oru(row, time=at(3), sent=at(hour)) for hour in (10, 11))).events
    assert (first, format_time(first.recorded_at)) == (resent, iso(9))


def test_an_order_is_pending_from_its_best_known_time():
    assert open_orders(order()) == [("pending", "02:00")]
    assert open_orders(order(f27=f"^^^{at(6)}")) == [("pending", "06:00")]
    assert open_orders(order("SC", 4, f7=at(3)), order()) == [("pending", "03:00")]
    specimen_first = segment("SPM", f4="BLD", f17=at(5)), "ORC|NW|P1", "OBR|1|P1||6463-4"
    assert open_orders(v2("OML^O33", "PID|||7", *specimen_first)) == [("pending", "05:00")]


@pytest.mark.parametrize("control", ["CA", "OC", "CR", "DC"])
@pytest.mark.parametrize("code", ["600-7", ""])
def test_an_order_is_cancelled_by_any_system_and_in_any_order(control, code):
    cancel = order(control, 3, code=code, sender="LIS")
    assert open_orders(order(), cancel) == open_orders(cancel, order()) == [("cancelled", "02:00")]
    assert open_orders(cancel) == []


def test_a_result_from_another_system_settles_its_order():
    assert open_orders(order(), order(number="P2"), culture("No growth")) == []
    assert open_orders(order(), culture("", status="X")) == []
    assert open_orders(order(hour=20), culture("No growth", number="P1")) == []
    assert open_orders(order(hour=20), culture("No growth")) == [("pending", "20:00")]
    assert open_orders(culture("", status="X"), order(hour=4)) == [("pending", "04:00")]


def test_other_orders_start_nothing():
    drug = v2("ORM^O01", "PID|||7", "ORC|CA|P1", "RXO|123")
    translation = feed(order(code="2524-7"), order("HD"), drug, order(code="BCX^Blood culture"))
    assert translation.events == []
    assert [note.kind for note in translation.notes] == ["ignored"] * 3 + ["unmapped"]


def test_a_service_request_is_an_order():
    def request(status, **more):
        fields = {"resourceType": "ServiceRequest", "id": "r", "status": status, "intent": "order"}
        subject = {"subject": {"reference": "Patient/7"}, "code": concept("600-7")}
        return fields | subject | {"authoredOn": iso(2)} | more

    assert open_orders(request("active")) == [("pending", "02:00")]
    assert open_orders(request("active"), request("revoked")) == [("cancelled", "02:00")]
    assert open_orders(request("active"), result("600-7", None, valueString="No growth")) == []
    assert feed(request("draft"), request("active", intent="proposal")).events == []
