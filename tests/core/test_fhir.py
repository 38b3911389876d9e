import json

import pytest
from fhir.resources.R4B.bundle import Bundle

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import format_time
from bsiwatch.formats.fhir.document import Document
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from tests.support import messages
from tests.support.messages import (
    OID,
    bundle,
    concept,
    encounter,
    in_force_at_last,
    labels,
    person,
    result,
    stays,
    values,
)

CATALOGUE = load_catalogue()
SNOMED = "http://snomed.info/sct"


def translate(resource, **site):
    document = Document()
    document.add_lines(resource if isinstance(resource, bytes) else json.dumps(resource).encode())
    return FhirTranslator(SiteMap.model_validate(site), CATALOGUE).translate(document)


def events_of(*resources, **site):
    """Each resource arrives alone."""
    return [event for each in resources for event in translate(each, **site).events]


def notes_of(resource, **site):
    return " / ".join(f"{n.kind}: {n.reason}" for n in translate(resource, **site).notes)


def patients_of(events):
    return [chart.patient for chart in build_charts(events)]


def at(hour):
    return f"2026-03-02T{hour:02}:00:00Z"


def test_the_resources_that_these_tests_write_are_valid_fhir():
    written = bundle("transaction", person(number="1"), encounter("MICU", end=at(9)), result())
    assert len(Bundle.model_validate(written).entry) == 3


@pytest.mark.parametrize(
    ("resource", "note"),
    [
        (result(value="80"), "Observation.valueQuantity.value is not valid FHIR"),
        (result(value=True), "Observation.valueQuantity.value is not valid FHIR"),
        (result(value=-999), "ignored: a stand-in"),
        (result(value=None, valueString="irregular"), "heart_rate is not a number"),
        (result(value=None, valueRange={}), "heart_rate is not a number"),
        (result(value=None, dataAbsentReason={}), "ignored: no value"),
        (result("8310-5", 98.6, "Cel"), "outside its plausible range"),
        (
            result("2345-7", valueQuantity={"value": 9, "code": "mmol/L", "unit": "mg/dL"}),
            "disagree",
        ),
        (result("2708-6", 95, "%"), "a laboratory's oxygen saturation"),
        (result("2345-7", 60, "mg/dL", specimen={"display": "Spinal fluid"}), "not measured in"),
        (result(concept("8867-4", "urn:local")), "unmapped: urn:local|8867-4"),
        (result(status=None), "status is missing"),
        (result(effectiveDateTime="2026-03-02T08:00:00"), "has no UTC offset"),
        (result(subject={"reference": "Group/1"}), "not a Patient"),
        (result(subject={"reference": "urn:uuid:1"}), "names no Patient"),
        (result(modifierExtension=[{"url": "urn:not"}]), "modifierExtension"),
        (b"[" * 10_000, "nested over 1,024 deep"),
    ],
)
def test_what_cannot_be_used_gives_a_reason_and_no_event(resource, note):
    assert events_of(resource) == []
    assert note in notes_of(resource)


def test_values_come_from_components_text_and_vital_signs():
    oxygen = result("59408-5", 96, "%", component=[result("3150-0", 40, "%")])
    assert values(events_of(oxygen)) == [("spo2", 96), ("fio2", 40)]
    written = result("55284-4", None, valueString="140/90 mmHg")
    assert values(events_of(written)) == [("sbp", 140), ("dbp", 90)]
    vital = result("2708-6", 95, "%", category=[concept("vital-signs", "urn:kinds")])
    assert values(events_of(vital)) == [("spo2", 95)]


@pytest.mark.parametrize(
    ("local", "expected"),
    [
        ("2026-03-08T03:00:00", ["2026-03-08T07:00:00Z"]),
        ("2026-03-08T02:30:00", []),
        ("2026-11-01T01:30:00", []),
        ("2026-11-01T01:30:00-05:00", ["2026-11-01T06:30:00Z"]),
    ],
)
def test_a_time_with_no_offset_is_in_its_senders_zone(local, expected):
    resource = result(effectiveDateTime=local, meta={"source": "lab#request-1"})
    events = events_of(resource, senders={"lab": {"timezone": "America/New_York"}})
    assert [format_time(each.time) for each in events] == expected


@pytest.mark.parametrize("named", [{"id": "k"}, {"identifier": [{"value": "k"}]}])
def test_an_amendment_replaces_and_an_error_retracts(named):
    def potassium(value, status, hour):
        times = {"issued": at(13), "meta": {"lastUpdated": at(hour)}}
        return result("2823-3", value, "mmol/L", status=status, **times, **named)

    feed = [potassium(6.5, "final", 13), potassium(5, "amended", 14), potassium(4, "amended", 15)]
    assert in_force_at_last(events_of(*reversed(feed))) == [("potassium", 4)]
    assert in_force_at_last(events_of(*feed, potassium(None, "entered-in-error", 16))) == []


def test_observations_with_no_id_are_the_same_only_if_they_are_resent():
    feed = [result(), result(), result(effectiveDateTime=at(13))]
    assert in_force_at_last(events_of(*feed)) == [("heart_rate", 80)] * 2


@pytest.mark.parametrize("site", [{}, {"authorities": {"GH": [OID]}}])
def test_one_patient_by_fhir_and_by_v2_is_one_and_another_authoritys_number_is_not(site):
    def by_v2(field):
        text = messages.oru(messages.obx("8867-4^^LN", 80, "/min"), patient=field)
        listed = {"authorities": site["authorities"] | {"X": []}} if site else {}
        return Hl7Translator(SiteMap(**listed), CATALOGUE).translate(text.encode())[1].events

    by_number = {"identifier": {"system": f"urn:oid:{OID}", "value": "42"}}
    by_search = {"reference": f"Patient?identifier=urn:oid:{OID}%7C42"}
    feed = [result(), person(number="42"), result(subject=by_number), result(subject=by_search)]
    events = events_of(*feed, **site) + by_v2(f"42^^^&{OID}&ISO")
    assert patients_of(events) == [Patient("GH" if site else f"urn:oid:{OID}", "42")]
    assert len(patients_of(events + by_v2("42^^^X"))) == 2


def test_a_number_with_no_system_is_never_taken_for_another_patients_id():
    people = [person(id_, identifier=[{"value": number}]) for id_, number in ("12", "23")]
    assert len(patients_of(events_of(*people))) == 2
    assert len(patients_of(events_of(*people, authorities={"": [""]}))) == 2
    assert len(patients_of(events_of(person(None), person(None)))) == 2


def test_urn_uuid_references_resolve_and_links_merge():
    whole = bundle("transaction", result(subject={"reference": "urn:uuid:1"}), person(None, "42"))
    whole["entry"][1]["fullUrl"] = "urn:uuid:1"
    assert {each.patient.identifier for each in events_of(whole)[::2]} == {"42"}
    link = [{"type": "replaced-by", "other": {"reference": "Patient/8"}}]
    feed = [person("7", "42"), result(), person("8", "43"), person("7", "42", link=link)]
    assert [each.identifier for each in patients_of(events_of(*feed))] == ["43"]


def place(name, start, end=None):
    period = {"start": at(start)} | ({"end": at(end)} if end else {})
    return {"location": {"display": name}, "period": period}


def test_each_version_of_an_encounter_replaces_the_last():
    first = encounter(place("Ward", 8, 10), place("MICU", 10))
    assert stays(events_of(first)) == [("MICU", None, "03-02T10:00", None)]
    fixed = encounter(place("Ward", 8, 11), place("MICU", 11, 15), place("Ward", 15))
    assert stays(events_of(first, fixed, first)) == [("MICU", None, "03-02T11:00", "03-02T15:00")]
    assert stays(events_of(first, encounter(place("Ward", 8)))) == []
    assert stays(events_of(first, first | {"status": "entered-in-error"})) == []
    assert stays(events_of(first, encounter(end=at(20))))[0][3] == "03-02T20:00"
    assert "has no end" in notes_of(first | {"status": "finished"})


def test_an_encounter_may_list_only_where_the_patient_is_now():
    feed = [encounter(place(*each)) for each in (("Ward", 8), ("MICU", 10), ("Ward", 15))]
    assert stays(events_of(*feed)) == [("MICU", None, "03-02T10:00", "03-02T15:00")]


def test_a_bed_is_in_the_unit_that_it_is_part_of():
    bed = {"resourceType": "Location", "id": "b", "name": "Bed 3", "physicalType": concept("bd")}
    bed["partOf"] = {"reference": "Location/k3"}
    whole = bundle("batch", bed, encounter({"location": {"reference": "Location/b"}}))
    found = stays(events_of(whole, icus={"Location/k3": "MICU"}))
    assert found == [("MICU", "Bed 3", "03-02T08:00", None)]


def culture(said, id_="c", code="600-7", **more):
    value = concept(said, SNOMED) if said and said.isdigit() else said and {"text": said}
    more = {"valueCodeableConcept": value, "specimen": {"reference": "Specimen/s"}} | more
    return result(code, None, id=id_, **more)


def report(*members, **more):
    listed = {"result": [{"reference": each} for each in members] or None}
    return result("600-7", None, id="r", resourceType="DiagnosticReport", **listed, **more)


def specimen(code):
    drawn = {"collection": {"collectedDateTime": at(6)}}
    return {"resourceType": "Specimen", "id": "s", "type": concept(code, SNOMED), **drawn}


@pytest.mark.parametrize(
    ("feed", "expected"),
    [
        ([culture("264868006")], ["negative"]),
        ([culture("264868006", status="preliminary")], ["pending"]),
        ([culture(None)], ["pending"]),
        ([culture("112283007"), culture("264868006", "d"), culture("60875001", "e")], ["pathogen"]),
        ([culture("112283007"), culture(None, status="entered-in-error")], ["cancelled"]),
        ([culture("No growth", hasMember=[{"reference": "Observation/x"}])], ["pending"]),
        ([culture("3092008", code="6463-4")], []),
        ([bundle("batch", culture("3092008", code="6463-4"), specimen("119297000"))], ["pathogen"]),
        ([bundle("batch", culture("3092008", code="6463-4"), specimen("122575003"))], []),
        ([report("Observation/c"), culture("3092008")], ["pathogen"]),
        ([report(conclusionCode=[concept("3092008", SNOMED)])], ["pathogen"]),
        ([report(conclusion="No growth at 5 days.")], ["negative"]),
        ([report(status="registered")], ["pending"]),
        ([report("#c", contained=[culture("3092008", code="11475-1")])], ["pathogen"]),
        (
            [bundle("batch", report("Observation/c"), culture("3092008", code="6463-4"))],
            ["pathogen"],
        ),
        (
            [bundle("batch", report("Observation/c", status="partial"), culture("No growth"))],
            ["pending"],
        ),
    ],
)
def test_blood_cultures(feed, expected):
    assert labels(events_of(*feed)) == expected


def test_a_culture_is_dated_by_its_specimen():
    (event,) = events_of(bundle("batch", culture("3092008"), specimen("119297000")))
    assert (format_time(event.time), event.organisms) == (at(6), ("Staphylococcus aureus",))


def test_bundles_in_one_folder_may_use_the_same_ids(tmp_path):
    for number in "12":
        whole = bundle("collection", person(number=number), result(value=70 + int(number)))
        (tmp_path / f"{number}.json").write_text(json.dumps(whole))
    charts = messages.open_sample(tmp_path).charts()
    assert [(each.patient.identifier, len(each.changes)) for each in charts] == [("1", 1), ("2", 1)]
