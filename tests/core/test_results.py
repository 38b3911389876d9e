"""Results as hospitals send them: their times, statuses, identities, values and codes."""

import gzip

import pytest

from bsiwatch.clinical.events import Observation, Patient, known_at
from bsiwatch.clinical.times import format_time
from bsiwatch.formats.messages.beds import BED_AUTHORITY, bed_key
from tests.support.messages import (
    adt,
    bundle,
    concept,
    obx,
    open_sample,
    oru,
    person,
    result,
    segment,
    v2,
    values,
)
from tests.support.results import at, current, feed, iso, notes

PULSE = obx("8867-4^^LN", 80, "/min")


def lactate(value, drawn, status="F", ordered="F", issued=None, **more):
    row = obx("2524-7^^LN", value, "mmol/L", status, **more)
    return oru(row, time=drawn, request={"f22": issued, "f25": ordered})


def report(status, *members):
    listed = [{"reference": f"Observation/{member['id']}"} for member in members]
    panel = result("24336-0", None, resourceType="DiagnosticReport", status=status, result=listed)
    return bundle("batch", panel, *members)


def test_a_lab_is_dated_by_its_collection_and_known_when_it_is_issued():
    first = lactate("1.1", at(3), f14=at(3, 40))
    second = lactate("6.5", at(9), f14=at(9, 30)).replace("|A1|", "|A2|")
    translation = feed(first, second, lactate("1.2", at(3), "C", "C", f14=at(11)))
    assert current(translation) == [("03:00", 1.2), ("09:00", 6.5)]
    known = [format_time(known_at(event))[11:16] for event in translation.events]
    assert known == ["03:40", "09:30", "11:00"]


def test_obx_14_is_the_time_where_it_cannot_be_a_results():
    series = [obx("2339-0", 90 + hour, "mg/dL", f14=at(hour)) for hour in (4, 5, 6)]
    assert current(feed(oru(*series, time=at(3)))) == [("04:00", 94), ("05:00", 95), ("06:00", 96)]
    assert current(feed(lactate(2, at(9), f14=at(8)))) == [("08:00", 2)]
    assert current(feed(lactate(2, "20260302", f14=at(8)))) == [("08:00", 2)]
    assert current(feed(oru(obx("8867-4", 80, "/min", f14=at(8)), time=at(3)))) == [("08:00", 80)]


def test_a_fhir_lab_is_dated_by_its_specimen():
    drawn = {"resourceType": "Specimen", "id": "s", "collection": {"collectedDateTime": iso(3)}}
    lab = result("2524-7", 2, "mmol/L", specimen={"reference": "Specimen/s"})
    assert current(feed(bundle("batch", drawn, lab))) == [("03:00", 2)]
    drawn["collection"]["collectedDateTime"] = "2026-03-02"
    assert current(feed(bundle("batch", drawn, lab))) == [("12:00", 2)]


def test_a_final_with_another_collection_time_is_a_new_result():
    three = [lactate(value, at(hour)) for value, hour in ((1, 3), (4, 7), (6, 11))]
    assert current(feed(*three, three[0])) == [("03:00", 1), ("07:00", 4), ("11:00", 6)]
    amended = feed(*three, lactate(5, at(7), "C"), lactate("", at(11), "D"))
    assert current(amended) == [("03:00", 1), ("07:00", 5)]
    named = {"identifier": [{"value": "POC7"}]}
    by_fhir = [result("2524-7", n, "mmol/L", effectiveDateTime=iso(n), **named) for n in (3, 7)]
    assert current(feed(*by_fhir)) == [("03:00", 3), ("07:00", 7)]


def test_an_amendment_finds_its_result_when_it_changes_or_lacks_the_collection_time():
    first = lactate(1, at(3))
    moved = lactate(2, at(4), "C")
    assert current(feed(first, moved)) == [("04:00", 2)]
    assert current(feed(first, moved, lactate("", at(4), "D"))) == []
    assert current(feed(first, lactate("", "", "D"))) == []
    assert current(feed(first, lactate("", at(7), "X"))) == [("03:00", 1)]
    unclear = feed(first, lactate(4, at(7)), lactate("", "", "D"))
    assert current(unclear) == [("03:00", 1), ("07:00", 4)]
    assert "rejected: an amendment's order number has several results" in notes(unclear)


def test_a_correction_finds_a_result_stored_under_the_released_form_of_id():
    released = lactate(1, at(3), f21="A1/2524-7")
    assert current(feed(released, lactate(2, at(3), "C"))) == [("03:00", 2)]


def test_an_orders_status_applies_to_all_its_results():
    def panel(status, pulse=80, potassium=4):
        rows = obx("8867-4", pulse, "/min"), obx("2823-3", potassium, "mmol/L")
        return oru(*rows, request={"f25": status})

    for letter, status in (("P", "preliminary"), ("C", "corrected"), ("X", "retracted")):
        assert [event.status for event in feed(panel(letter)).events] == [status] * 2
    assert current(feed(panel("C", 90, 5), panel("F"))) == [("12:00", 5), ("12:00", 90)]
    assert current(feed(panel("F"), panel("C", "", '""'))) == [("12:00", 80)]


@pytest.mark.parametrize("time", [at(3), ""])
def test_cancelling_an_order_withdraws_results_that_it_does_not_list(time):
    panel = oru(obx("2823-3", 4, "mmol/L"), obx("2951-2", 140, "mmol/L"), time=at(3))
    other = oru(obx("2823-3", 5, "mmol/L"), time=at(3), order="A10")
    cancel = oru(time=time, request={"f4": "BMP", "f25": "X"})
    assert current(feed(panel, other, cancel)) == [("03:00", 5)]
    assert feed(cancel).events == []


def test_a_reports_status_applies_to_its_members():
    def potassium(value):
        return result("2823-3", value, "mmol/L", id="k")

    assert current(feed(report("corrected", potassium(5)), potassium(4))) == [("12:00", 5)]
    assert current(feed(potassium(4), report("cancelled", potassium(4)))) == []


def test_a_correction_to_null_withdraws_the_whole_pressure():
    def pressure(value, status):
        return oru(obx("55284-4", value, "mmHg", status, kind="ST"))

    first = pressure("62/30 (41)", "F")
    for value in ('""', "", "unable"):
        assert current(feed(first, pressure(value, "C"))) == []
    assert current(feed(first, pressure("120/80", "C"))) == [("12:00", 80), ("12:00", 120)]
    assert current(feed(first, pressure("90/P", "C"))) == [("12:00", 90)]


@pytest.mark.parametrize(
    "amended", [{"dataAbsentReason": {"text": "error"}}, {"component": [result("8480-6", None)]}]
)
def test_an_amended_fhir_pressure_withdraws_the_parts_that_it_lacks(amended):
    parts = [result("8480-6", 62, "mmHg"), result("8462-4", 30, "mmHg")]
    first = result("85354-9", None, id="bp", component=parts)
    assert current(feed(first, result("85354-9", None, id="bp", status="amended", **amended))) == []


def test_a_correction_that_makes_a_result_unusable_withdraws_it():
    assert current(feed(lactate(9, at(3)), lactate(9, at(3), "C") + "SPM|1|||CSF\r")) == []


CHICAGO = {"timezone": "America/Chicago"}


@pytest.mark.parametrize(
    ("site", "time", "sent", "expected"),
    [
        ({"senders": {"LAB": CHICAGO}}, "202603021130", "202603021731+0000", ["17:30"]),
        (CHICAGO, "202603021130", "202603021131+0000", ["11:30"]),
        (CHICAGO, "202603080130", "202603080330-0500", ["07:30"]),
        ({"senders": {"LAB": CHICAGO}}, "202611010130", "202611010631+0000", ["06:30"]),
        ({"senders": {"LAB": CHICAGO}}, "202611010130", "202611010731+0000", ["07:30"]),
        ({"senders": {"LAB": CHICAGO}}, "202611010130", "202611011200+0000", []),
    ],
)
def test_a_senders_zone_beats_msh_7(site, time, sent, expected):
    translation = feed(oru(PULSE, time=time, sent=sent), **site)
    assert [clock for clock, _ in current(translation)] == expected


@pytest.mark.parametrize("sent", ["202603080400", "202603080400-0500"])
def test_a_time_in_the_spring_gap_is_one_instant_by_table_and_by_v2(tmp_path, sent):
    (tmp_path / "stays.csv").write_text(
        "patient,stay,admitted,discharged,sex,age\n7,V1,2026-03-08 02:30,,F,60\n"
    )
    (by_table,) = open_sample(tmp_path / "stays.csv", **CHICAGO).events()
    by_v2 = feed(adt("A01", "202603080230", sent=sent), **CHICAGO).events[-1]
    assert format_time(by_table.time) == format_time(by_v2.time) == "2026-03-08T07:30:00Z"


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        (result("1988-5", None, valueString="<10 mg/L"), [("crp", 10)]),
        (result("1988-5", None, valueString="less than 0.5 mg/dL"), [("crp", 5)]),
        (result("2524-7", None, valueString="\u226515mmol/L"), [("lactate", 15)]),
        (result("2524-7", None, valueCodeableConcept={"text": ">15"}), [("lactate", 15)]),
        (result("777-3", None, valueString="< 5 10^9/L"), [("platelets", 5)]),
        (result("1988-5", None, valueString="<0.5"), []),  # Either of its units would fit.
        (oru(obx("2524-7", "^>15", "mmol/L", kind="CWE")), [("lactate", 15)]),
        (oru(obx("2524-7", ">15 mg/dL", "mmol/L", kind="ST")), []),
    ],
)
def test_a_bound_in_text_counts_as_its_number(resource, expected):
    translation = feed(resource)
    assert values(translation.events) == expected
    assert "assumed: a value such as <0.5" in notes(translation)
    assert bool(translation.rejected()) != bool(expected)


@pytest.mark.parametrize("text", ["15", "3-4 mmol/L", "4 1", "4 haemolysed", "4 " + "x" * 10**6])
def test_other_text_is_rejected(text):
    translation = feed(result("2524-7", None, valueString=text))
    assert (translation.events, len(translation.rejected())) == ([], 1)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (obx("0002-4182^HR^MDIL", 88, "0004-0aa0^^MDIL"), [("heart_rate", 88)]),
        (obx("0002-4BB8^SpO2^MDIL", 97, "0004-0220^%^MDIL"), [("spo2", 97)]),
        (obx("0002-5000^Resp^MDIL", 20, "0004-0ae0^rpm^MDIL"), [("respiratory_rate", 20)]),
        (obx("0002-4a17^ABPm^MDIL", 60, "0004-0f20^mmHg^MDIL"), [("map", 60)]),
        (obx("0002-4a1d^PAPs^MDIL", 30, "0004-0f20^mmHg^MDIL"), []),
        (obx("2708-6^^LN", 95, "%"), [("spo2", 95)]),
        (obx("737-7^^LN", 20, "%"), [("lymphocytes", 20)]),
        (obx("75539-7^^LN", 37, "Cel"), [("temperature", 37)]),
        (obx("71835-3^^LN", 40, "%"), [("fio2", 40)]),
    ],
)
def test_codes(row, expected):
    translation = feed(oru(row))
    assert values(translation.events) == expected
    assert "unmapped" not in notes(translation)


@pytest.mark.parametrize(
    ("rows", "request_fields"),
    [([obx("2744-1", "7.3")], {}), ([], {"f4": "ABG^Blood gas"}), ([], {"f15": "Arterial"})],
)
def test_a_blood_gass_saturation_is_not_spo2(rows, request_fields):
    translation = feed(oru(obx("2708-6", 95, "%"), *rows, request=request_fields))
    assert notes(translation) == "ignored: a laboratory's oxygen saturation"


@pytest.mark.parametrize(
    ("words", "count"),
    [("Arterial", 1), ("^Blood, Dialysis Catheter", 1), ("Venous", 0), ("Pleural fluid", 0)],
)
def test_a_specimen_is_known_by_its_words(words, count):
    translation = feed(oru(obx("11557-6", 50, "mmHg"), request={"f15": words}))
    assert (len(translation.events), translation.rejected()) == (count, [])


def test_an_oul_r22_gives_each_order_the_specimen_before_it():
    def specimen(kind, hour, value):
        order = segment("OBR", f3=f"L{hour}", f7=at(11))
        return segment("SPM", f4=kind, f17=at(hour)), order, "ORC|SC", obx("2345-7", value, "mg/dL")

    groups = *specimen("BLD", 3, 90), *specimen("CSF", 4, 40), *specimen("SER", 5, 110)
    assert current(feed(v2("OUL^R22", "PID|||7", *groups))) == [("03:00", 90), ("05:00", 110)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("UTF8", "utf-8"), ("utf_8", "utf-8"), ("ISO8859-1", "latin-1"), ("CP1252", "cp1252")],
)
def test_msh_18_is_read_however_it_is_spelt(name, codec):
    (event,) = feed(oru(PULSE, patient="Ø1", tail=f"||||||{name}").encode(codec)).events
    assert event.patient.identifier == "Ø1"


@pytest.mark.parametrize("processing", ["T", "D", "T^T"])
def test_a_training_message_is_refused_unless_the_site_takes_them(processing):
    message = oru(PULSE).replace("|P|2.5.1", f"|{processing}|2.5.1")
    refused = feed(message)
    assert (refused.events, refused.unsupported) == ([], True)
    assert "test_messages" in notes(refused)
    assert current(feed(message, test_messages=True)) == [("12:00", 80)]


def test_only_a_bad_type_version_or_processing_id_is_unsupported():
    messages = [oru(PULSE).replace("2.5.1", "3"), v2(""), v2("ADT"), v2("ORU^R01"), v2("SIU^S12")]
    assert [feed(message).unsupported for message in messages] == [True] * 3 + [False] * 2


@pytest.mark.parametrize("element", ["tag", "security"])
def test_fhir_test_data_is_refused_unless_the_site_takes_it(element):
    meta = {element: concept("HTEST", "urn:reasons")["coding"]}
    assert feed(result(meta=meta), person(meta=meta)).events == []
    assert "test_messages" in notes(feed(result(meta=meta)))
    assert current(feed(result(meta=meta), test_messages=True)) == [("12:00", 80)]


def test_a_site_can_ask_for_validated_vitals_only(tmp_path):
    table = tmp_path / "observations.csv"
    table.write_text(
        "patient,time,variable,value,unit,status\n"
        f"7,{iso(8)},heart_rate,200,/min,preliminary\n7,{iso(8)},lactate,4,mmol/L,preliminary\n"
    )
    messages = [
        oru(obx("147842^^MDC", 200, "/min", "R"), obx("2524-7", 4, "mmol/L", "P"), PULSE),
        result(value=200, status="preliminary"),
    ]
    assert ("heart_rate", 200) in values(feed(*messages).events)
    validated = feed(*messages, validated_vitals_only=True)
    assert values(validated.events) == [("lactate", 4), ("heart_rate", 80)]
    assert values(open_sample(table, validated_vitals_only=True).events()) == [("lactate", 4)]


@pytest.mark.parametrize("pid", [["PID|1||||Doe"], []])
def test_a_monitor_may_name_only_a_bed_with_the_sites_consent(pid):
    def monitor(place):
        return v2("ORU^R01", *pid, f"PV1||I|{place}", segment("OBR", f7=at(8)), PULSE)

    site = {"icus": {"K3": "MICU"}, "senders": {"LAB": {"patient_by_bed": True}}}
    (event,) = feed(monitor("K3^4^A"), **site).events
    assert event.patient == Patient(BED_AUTHORITY, bed_key("MICU", "4-A"))
    assert "patient_by_bed" in notes(feed(monitor("K3^4^A"), icus=site["icus"]))
    assert "rejected" in notes(feed(monitor("K3"), **site))
    assert notes(feed(monitor("WARD^4"), **site)) == "ignored: the place 'WARD' is not an ICU"


def test_mimics_anion_gap_leaves_out_potassium_and_its_pco2_is_not_venous(tmp_path):
    labs = [(1, 50983, 140), (1, 50902, 104), (1, 50882, 24), (1, 50868, 16), (2, 50868, 20)]
    labs += [(3, 50818, 40), (3, 52033, "ART."), (4, 50818, 55), (4, 52033, "VEN."), (5, 50863, 90)]
    time = "2150-01-01 08:00:00"
    tables = {
        "icu/icustays": f"subject_id,stay_id,first_careunit,intime,outtime\n1,1,U,{time},{time}",
        "hosp/patients": "subject_id,gender,anchor_age,anchor_year\n1,F,60,2150",
        "icu/chartevents": "subject_id,itemid,charttime,storetime,valuenum,valueuom",
        "hosp/microbiologyevents": "subject_id,micro_specimen_id,chartdate,charttime,"
        "spec_type_desc,storedate,storetime,test_name,org_name",
        "hosp/labevents": "subject_id,specimen_id,itemid,value,valuenum,charttime,storetime,"
        "valueuom\n" + "\n".join(f"1,{row},{item},{n},{n},{time},{time}," for row, item, n in labs),
    }
    for name, text in tables.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(f"{text}\n".encode()))
    source = open_sample(tmp_path)
    electrolytes = {"sodium": 140, "chloride": 104, "bicarbonate": 24}
    expected = electrolytes | {"anion_gap": 12, "paco2": 40, "alp": 90}
    assert sorted(values(source.events())) == sorted(expected.items())
    assert source.ignored == {"labevents.csv.gz: venous pCO2": 1}


def test_the_mimic_demos_gases(shared_data):
    source = open_sample(shared_data / "mimic-iv-demo")
    assert source.ignored["labevents.csv.gz: venous pCO2"] == 166
    variables = [event.variable for event in source.events() if isinstance(event, Observation)]
    assert variables.count("paco2") == 889 - 166


def test_a_pressure_that_is_upside_down_is_rejected():
    translation = feed(oru(obx("85354-9", "60/120", "mmHg", kind="ST")))
    assert translation.events == []
    assert "under its diastolic" in notes(translation)
