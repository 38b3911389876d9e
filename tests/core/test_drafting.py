"""Drafts of site maps, read back as a site would read them."""

import json
import re
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bsiwatch.clinical.site_map import SiteMap, read_site_map
from bsiwatch.errors import SourceError
from bsiwatch.formats.drafting.draft import draft_site_map
from bsiwatch.formats.drafting.names import load_targets
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from tests.support.messages import (
    adt,
    bundle,
    concept,
    encounter,
    labels,
    obx,
    oru,
    person,
    result,
    segment,
    v2,
    values,
)

LOCAL = "202603021200"
UNCLEAR = "Zzyzx quuxii"


@pytest.fixture
def sample(tmp_path):
    (folder := tmp_path / "sample").mkdir()
    return folder


def write(folder, *records):
    messages = [record for record in records if isinstance(record, str)]
    resources = [json.dumps(record) for record in records if isinstance(record, dict)]
    if messages:
        (folder / "feed.hl7").write_text("".join(messages))
    if resources:
        (folder / "export.ndjson").write_text("\n".join(resources))
    return folder


def draft(folder, *records, base=None, timezone=None):
    path = None
    if base is not None:
        (path := folder.parent / "base.toml").write_text(base)
    return draft_site_map(write(folder, *records), path, timezone).text


def load(folder, text):
    (path := folder.parent / "draft.toml").write_text(text)
    return read_site_map(path)


def confirm(text):
    return re.sub(r"(?m)^# ", "", text)


def suggested(text):
    settings = tomllib.loads(confirm(text))
    return settings.get("codes", {}) | settings.get("tests", {})


def line_of(text, key):
    (line,) = [line for line in text.splitlines() if re.match(f'#+ "{re.escape(key)}"', line)]
    return line


def read_with(folder, site):
    return open_source(folder, ReadOptions(site.catalogue(), site))


def local(code, name):
    return {"coding": [{"system": "urn:lab", "code": code, "display": name}]}


def test_a_suggestion_is_inert_until_confirmed_and_then_reads_the_sample(sample):
    results = [obx("HF^Herzfrequenz^L", pulse, "/min") for pulse in (70, 88, 190, -999, -999)]
    text = draft(sample, adt("A01", "202603020800+0000"), *map(oru, results))
    assert load(sample, text) == SiteMap()
    assert line_of(text, "L|HF") == (
        '# "L|HF" = "heart_rate"  # "Herzfrequenz"; 5 results in "/min", typically 88'
    )
    site = load(sample, confirm(text))
    assert (site.icus, site.authorities) == ({"MICU": "MICU"}, {"H": ["H"]})
    assert sorted(value for _, value in values(read_with(sample, site).events())) == [70, 88, 190]


@pytest.mark.parametrize(
    ("name", "value", "unit", "expected"),
    [
        ("Glucose, serum", 6.1, "mmol/L", "glucose"),
        ("Glucose [Mass/volume] in Blood", 120, "mg/dL", "glucose"),
        ("Hämoglobin", 105, "g/L", "hemoglobin"),
        ("Sodium (Na+)", 139, "mmol/L", "sodium"),
        ("NIBP Systolic", 118, "mmHg", "sbp"),
        ("HeartRate", 80, "bpm", "heart_rate"),
        ("WBC", 9, "10^9/L", "wbc"),
        ("CRP", "<5", "mg/L", "crp"),
        ("Harnstoff", 40, "mg/dL", "urea"),
        ("RR", 18, "/min", "respiratory_rate"),
        ("RR", "120/80", "mmHg", "blood_pressure"),
        ("Temp", 99.1, "", {"variable": "temperature", "unit": "[degF]"}),
        ("Blood culture, aerobic", "No growth", "", "blood_culture"),
    ],
)
def test_a_name_with_a_fitting_unit_and_value_is_suggested(sample, name, value, unit, expected):
    assert suggested(draft(sample, oru(obx(f"1^{name}^L", value, unit)))) == {"L|1": expected}


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [
        ("Urine glucose", 100, "mg/dL"),
        ("Glucose CSF", 70, "mg/dL"),
        ("U-Natrium", 135, "mmol/L"),
        ("Pulmonary artery systolic pressure", 75, "mmHg"),
        ("Systolic", 28, "mmHg"),
        ("Mean airway pressure", 60, "mmHg"),
        ("Pulse pressure", 60, "mmHg"),
        ("Respiratory rate (set)", 16, "/min"),
        ("Heart rate alarm high", 120, "/min"),
        ("Fetal heart rate", 140, "/min"),
        ("Skin temperature", 36, "Cel"),
        ("Calcium", 1.15, "mmol/L"),
        ("Ca++", 2.2, "mmol/L"),
        ("Calcium, corrected", 9, "mg/dL"),
        ("Hemoglobin A1c", 7, "g/dL"),
        ("Bilirubin, direct", 0.4, "mg/dL"),
        ("Anion gap with K", 14, "mmol/L"),
        ("Lactate dehydrogenase", 4, "mmol/L"),
        ("PT control", 12, "s"),
        ("O2 saturation", 96, "%"),
        ("pCO2 venous", 46, "mmHg"),
        ("Neutrophils", 8, "10*3/uL"),
        ("Neutrophils", 8, ""),
        ("PCT", 0.25, "%"),
        ("CRP", 12, ""),
        ("Glucose", "Negative", "mg/dL"),
        ("Urine culture", "No growth", ""),
        ("Blood culture", 14, "h"),
    ],
)
def test_a_look_alike_or_a_doubt_is_listed_with_no_suggestion(sample, name, value, unit):
    text = draft(sample, oru(obx(f"1^{name}^L", value, unit)))
    assert suggested(text) == {}
    assert name in line_of(text, "L|1")


GLUCOSE = obx("1^Glucose^L", 100, "mg/dL")
SYSTOLIC = {"code": local("1", "Systolic"), "valueQuantity": {"value": 80, "unit": "mmHg"}}


@pytest.mark.parametrize(
    "record",
    [
        oru(GLUCOSE, request={"f4": "UA1^Urinalysis^L"}),
        oru(GLUCOSE, request={"f15": "CSF"}),
        oru(GLUCOSE, segment("SPM", f4="UR")),
        v2("OUL^R22", "PID|||7", segment("SPM", f4="UR"), "OBR|1", GLUCOSE),
        oru(obx("UGLU^Glucose^L", 100, "mg/dL")),
        oru(obx("1^Glucose^L^2^Glucose in urine^M", 100, "mg/dL")),
        oru(GLUCOSE, obx("1^Cholesterol^L", 180, "mg/dL")),
        oru(obx("2350-7^Glucose^LOCAL", 100, "mg/dL")),
        oru(obx("1^Resp rate^L", 16, "/min"), request={"f4": "V^Ventilator settings"}),
        oru(obx("1^Temperature^L", 37, "Cel"), request={"f15": "BLDA"}),
        oru(obx("1^pCO2^L", 46, "mmHg"), request={"f15": "BLDV"}),
        result(local("9", "Pulmonary artery pressure"), None, component=[SYSTOLIC]),
        result(local("1", "Temperature"), 36, "Cel", bodySite={"text": "Skin of toe"}),
        result(local("1", "Glucose"), 100, "mg/dL", specimen={"display": "Urine"}),
    ],
)
def test_what_surrounds_a_result_can_rule_out_its_name(sample, record):
    text = draft(sample, record)
    assert "[codes]" in text
    assert suggested(text) == {}


def test_a_stray_result_with_no_unit_neither_blocks_a_suggestion_nor_sets_a_default(sample):
    text = draft(sample, oru(obx("1^CRP^L", 12, "mg/L"), obx("1^CRP^L", 12)))
    assert suggested(text) == {"L|1": "crp"}


def test_a_component_is_suggested_and_a_bare_code_claims_no_other_system(sample):
    text = draft(
        sample,
        result(local("9", "Cuff pressure"), None, component=[SYSTOLIC]),
        oru(obx("G^Glucose", 100, "mg/dL"), obx("G^Urine glucose^U", 100, "mg/dL")),
    )
    assert suggested(text) == {"urn:lab|1": "sbp", "|G": "glucose"}
    (sample / "export.ndjson").unlink()
    source = read_with(sample, load(sample, confirm(text)))
    assert values(source.events()) == [("glucose", 100)]


def test_no_line_offers_to_ignore_what_a_culture_may_report(sample):
    order = {"f4": "BC^Blood culture^L", "f25": "F"}
    growth = obx("ORG1^Organism^L", "Escherichia coli", kind="ST")
    text = draft(sample, oru(growth, obx("X^Result 9^L", "Candida", kind="ST"), request=order))
    assert suggested(text) == {"L|BC": "blood_culture", "L|ORG1": "culture"}
    assert "ignore" not in line_of(text, "L|X")
    assert labels(read_with(sample, load(sample, confirm(text))).events()) == ["pathogen"]


def test_organisms_senders_and_units_are_listed_with_no_time_zone_known(sample):
    culture = oru(
        obx("BC^Blood culture^L", UNCLEAR, kind="ST"),
        obx("BC^Blood culture^L", "Escherichia coli", kind="ST"),
        time=LOCAL,
        sent=LOCAL,
        sender="MICRO",
    )
    text = draft(
        sample,
        culture,
        oru(obx("8310-5^^LN", "37,2", "Grad"), obx("8867-4^^LN", 80), time=LOCAL, sender="ENGINE"),
        oru(GLUCOSE, request={"f15": "Q7"}, sender="ZONED"),
        result(meta={"source": "urn:ehr"}, effectiveDateTime="2026-03-02T12:00:00"),
    )
    assert line_of(text, UNCLEAR).endswith("1 result")
    assert "coli" not in text
    assert "1 with times that have no UTC offset; it needs a timezone" in line_of(text, "MICRO")
    assert "it needs a timezone" in line_of(text, "urn:ehr")
    assert "MSH-7 has one in 1" in line_of(text, "ENGINE")
    assert line_of(text, "ZONED").endswith("0 with times that have no UTC offset")
    assert "typically 37.2; that would be typical in Cel" in line_of(text, "Grad")
    assert line_of(text, "Q7").endswith("1 use")
    site = load(sample, confirm(text))
    assert (site.timezone, site.units, site.decimal) == (None, {}, ",")
    assert site.default_units == {"heart_rate": "/min"}


def test_places_are_suggested_by_name_and_a_bed_gives_way_to_its_unit(sample):
    unit = {"resourceType": "Location", "id": "u", "name": "Cardiac ICU"}
    bed = {"resourceType": "Location", "id": "b", "name": "Bed 4"}
    bed |= {"physicalType": concept("bd"), "partOf": {"reference": "Location/u"}}
    visit = encounter({"location": {"reference": "Location/b"}})
    moves = [adt("A02", LOCAL, place) for place in ("SICU^^1", "K3^^2^NORTH", "ICU step-down")]
    text = draft(sample, unit, bed, visit, *moves)
    assert set(load(sample, confirm(text)).icus) == {"SICU", "Cardiac ICU"}
    assert line_of(text, "K3") == '## "K3" = "K3"  # 1 use; also "K3@NORTH"'


def test_spellings_of_one_authority_are_joined_but_two_authorities_never_are(sample):
    patients = ["1^^^GH&1.2&ISO^MR~9^^^SSA^SS", "1^^^GH^MR", "2^^^X&1.3&ISO", "2^^^X&1.4&ISO", "3"]
    text = draft(sample, *(oru(obx("8867-4^^LN", 80, "/min"), patient=who) for who in patients))
    source = read_with(sample, load(sample, confirm(text)))
    assert sorted(event.patient for event in source.events()) == [
        ("", "3"),
        ("urn:oid:1.2", "1"),
        ("urn:oid:1.2", "1"),
        ("urn:oid:1.3", "2"),
        ("urn:oid:1.4", "2"),
    ]
    assert line_of(text, "SSA").startswith("##")


def test_a_draft_holds_no_patient_identifier(sample):
    remark = f"{UNCLEAR}, phoned about Wilhelmina OKONKWO AB7654321 born 14.03.1958"
    message = v2(
        "ORU^R01",
        segment("PID", f3="AB7654321^^^H^MR", f5="Okonkwo^Wilhelmina", f7="19580314"),
        segment("PV1", f3="HOME-AB7654321", f19="V99887766"),
        segment("OBR", f3="ACC5544", f7=LOCAL),
        obx("600-7^^LN", remark, kind="ST"),
        obx("N^Note on Okonkwo^L", "Wilhelmina is well", kind="TX"),
        obx("D^Date of birth^L", "19580314"),
    )
    patient = person("p-31415", "2718281", name=[{"family": "Featherstone", "given": ["Ig"]}])
    home = encounter("Home of Featherstone", patient="p-31415")
    reading = result(patient="p-31415", meta={"source": "https://ehr/Patient/p-31415"})
    (sample / "AB7654321.pdf").write_text("%PDF")
    text = draft(sample, message, patient, home, reading)
    assert UNCLEAR in text
    secrets = "okonkwo|wilhelmina|7654321|1958|1.96e|99887766|5544|featherstone|31415|2718281"
    assert re.findall(secrets, text.lower()) == []


def test_a_draft_keeps_its_starting_map_and_lists_only_what_is_left(sample):
    base = """
        icus = ["MICU"]
        timezone = "Europe/Vienna"
        authorities.H = ["H"]
        flags.map = { under = false }
        [codes]
        "L|1" = { variable = "glucose", unit = "mg/dL" }
        [senders."LAB@X"]
        silent_after_minutes = 5
        [variables.il6]
        label = "Interleukin 6"
        kind = "lab"
        unit = "pg/mL"
        low = 0
        high = 1e5
    """
    records = [adt("A01", LOCAL, place, sent=LOCAL) for place in ("MICU", "SICU")]
    records.append(oru(GLUCOSE, obx("2^Interleukin-6^L", 40, "pg/mL")))
    text = draft(sample, *records, base=base)
    assert load(sample, text) == load(sample, base)
    assert re.findall(r'(?m)^#+ "(.*?)"', text) == ["L|2", "SICU"]
    site = load(sample, confirm(text))
    assert (site.codes["L|2"].variable, set(site.icus)) == ("il6", {"MICU", "SICU"})
    assert not re.search(r'(?m)^#+ "', draft(sample, base=confirm(text)))


def test_site_tables_are_drafted_without_a_zone_and_then_read(sample):
    (sample / "stays.csv").write_text(
        "patient;stay;admitted;discharged;sex;age\nP4711;s;2026-03-01 08:00;;W;60\n"
    )
    rows = ["KREA;88,5;umol/L", "krea;90;umol/L", "8867-4;80;/min", "Urin Glucose;90;mg/dL"]
    rows += ["Harnstoff;40;mg/dL", "temperature;37,2;Grad", "INR;1,1;"]
    (sample / "observations.csv").write_text(
        "patient;time;variable;value;unit\n"
        + "".join(f"P4711;2026-03-01 09:00;{row}\n" for row in rows)
    )
    (sample / "cultures.csv").write_text(
        f"patient;specimen;time;status;organism\nP4711;c;2026-03-01 09:00;Endbefund;{UNCLEAR} P4711"
    )
    text = draft(sample)
    assert suggested(text) == {"KREA": "creatinine", "8867-4": "heart_rate"}
    assert "no UTC offset in 9 records" in text
    assert "4711" not in text
    for key in ("W", "Endbefund", "Grad", f"{UNCLEAR} ***", "Harnstoff", "Urin Glucose"):
        assert line_of(text, key).startswith("## ")
    (sample / "cultures.csv").unlink()
    site = load(sample, confirm(draft(sample, timezone="Europe/Vienna")))
    read = {variable for variable, _ in values(read_with(sample, site).events())}
    assert read == {"creatinine", "heart_rate", "inr"}


def test_a_table_with_other_headers_is_still_surveyed(sample):
    (file := sample / "labs.csv").write_text(
        "MRN,time,variable,label,fluid,value,unit\n"
        "1,2026-03-01T09:00+01:00,50983,Sodium,Blood,140,mmol/L\n"
        "1,2026-03-01T09:00+01:00,51100,Sodium,Urine,140,mmol/L\n"
    )
    text = draft_site_map(file).text
    assert suggested(text) == {"50983": "sodium"}
    assert "has no column for patient" in text
    assert "UTC offset" not in text


def test_a_bad_file_costs_only_itself_and_a_sample_of_nothing_is_an_error(sample):
    (sample / "cut.json").write_text(json.dumps(bundle("batch", result()))[:-9])
    with pytest.raises(SourceError, match=r"cut\.json: it is not valid JSON"):
        draft_site_map(sample)
    drafted = draft_site_map(write(sample, oru(GLUCOSE)))
    assert suggested(drafted.text) == {"L|1": "glucose"}
    assert ["cut.json" in reason for reason in drafted.unread] == [True]


def test_every_typical_range_is_plausible_and_no_name_rules_itself_out():
    catalogue = SiteMap().catalogue()
    targets = load_targets(catalogue)
    for variable in catalogue:
        low, high = targets[variable.name].typical
        assert variable.low <= low < high <= variable.high
    for target in targets.values():
        assert [name for name in target.names if target.look_alike_word(" ".join(name))] == []


NASTY = st.lists(
    st.sampled_from(
        [*"\n\r\t\0\x7f\x85\u2028\"'\\#=|[] ,é\U000e0001", "ICU", '\ntimezone = "UTC"']
    ),
    max_size=6,
).map("".join)


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(NASTY, min_size=7, max_size=7))
def test_a_draft_is_valid_whatever_the_senders_text_holds(sample, texts):
    code, name, unit, place, authority, sender, organism = texts
    shared = {"meta": {"source": sender}}
    records = [
        result(local(code, "Glucose"), 100, "mg/dL", **shared),
        result(local(name, name), 5, unit),
        result(unit=unit),
        result("600-7", None, valueString=organism),
        encounter(place, f"{place} MICU {name}"),
        person(identifier=[{"system": authority, "value": "7"}]),
    ]
    text = draft(sample, *records)
    assert load(sample, text) == SiteMap()
    assert len(text.splitlines()) == text.count("\n")
    site = load(sample, confirm(text))
    assert site.timezone is None
    assert site.authorities
    everything = load(sample, re.sub(r'(?m)^##? (?="(?:[^"\\]|\\.)*" = )', "", text))
    assert load(sample, draft(sample, base=confirm(text))) == site
    assert everything.icus.keys() >= site.icus.keys()
