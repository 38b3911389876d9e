"""One rule reads units and zero counts, in JSON, tables, HL7 v2 and FHIR."""

import csv

import pytest

from bsiwatch.clinical.catalogue import NewVariable, load_catalogue
from bsiwatch.clinical.events import parse_event
from bsiwatch.errors import EventError
from tests.support.messages import LOINC, obx, open_sample, oru, result, values
from tests.support.results import CATALOGUE, feed, iso, notes

CODES = LOINC | {"alp": "6768-6", "crp": "1988-5", "procalcitonin": "33959-8"}
# Each is a variable, a value, what that is in the catalogue unit, and spellings of its unit.
READ = [
    ("wbc", 9, 9, "K/mcL|x10(3)/mcL|x10^3/uL|10*3/UL|10E3/uL|thou/cumm|THOUS/MCL|k/mm^3|/nL"),
    ("wbc", 9, 9, "10^9/L|X10E9/L|\u00d710\u2079/L|10\u00b3/\u00b5l|G/l|G/L|giga.l-1|GPt/l|E9/L"),
    ("wbc", 9, 9, "1000/uL|x1,000/mm\u00b3|10*3{cells}/uL|10^3 cells/uL|K cells/uL|Tsd/\u00b5l"),
    ("wbc", 9000, 9, "/uL|cells/mcL|{cells}/mm3|#/uL|10*6/L|per cu mm"),
    ("hemoglobin", 12, 12, "gm/dL|G/DL|g/100mL|g%|GM/DL|grams/deciliter|g{Hb}/dL"),
    ("hemoglobin", 120, 12, "g/l|gm/L|GM/L|mg/mL|g.L-1"),
    ("temperature", 98.6, 37, "Deg. F|DEGF|\u00b0F|\u00ba F|[degF]|degrees Fahrenheit|\u2109"),
    ("temperature", 37, 37, "DegC|CEL|Celsius|deg C|\u2103"),
    ("alp", 90, 90, "Units/L|unit/L|IU/L|[iU]/L|u/l|mU/mL|Int'l Units/L"),
    ("alp", 1.5, 90, "ukat/L|\u00b5kat/l"),
    ("heart_rate", 80, 80, "{Beats}/min|Beats per minute|BPM|min-1|min^-1|1/min|b/min|{H.B.}/min"),
    ("respiratory_rate", 20, 20, "br/min|Breaths/Minute|rpm|insp/min|{breaths}/min"),
    ("pt", 12, 12, "Seconds|SEC|sec.|secs"),
    ("map", 70, 70, "MM HG|mm[hg]|Torr"),
    ("lactate", 2, 2, "mM|MMOL/L|mmol L-1|mEq/l|millimoles/liter|umol/mL"),
    ("lactate", 2000, 2, "umol/L|mcmol/L"),
    ("creatinine", 88.4, 1, "\u03bcmol/L|micromol/L"),
    ("creatinine", 10, 1, "mg/L"),
    ("crp", 5, 50, "mg%|Mg/dL|MG/DL"),
    ("procalcitonin", 2, 2, "mcg/L|NG/ML"),
    ("ph", 7.3, 7.3, "pH|units|pH units|{pH}"),
    ("inr", 1.3, 1.3, "INR|{INR}|RATIO|INR(POC)"),
    ("platelets", 2, 200, "lakhs/cumm|1E5/uL"),
    ("sodium", 140, 140, "mval/l|mequiv/L|mmol/L (calc)"),
    ("temperature", 37, 37, "oC|\u02daC"),
    ("heart_rate", 80, 80, "b.p.m.|bts/min"),
    ("map", 70, 70, "mm/Hg|mm(hg)|mm of Hg"),
    ("spo2", 95, 95, "% sat|% SpO2"),
    ("pt", 12, 12, "second(s)"),
    ("alp", 90, 90, "IE/l"),
    ("wbc", 0, 0, "10*3/uL|/uL"),
    ("platelets", 0, 0, "10*9/L"),
    ("bilirubin", 0, 0, "mg/dL|umol/L"),
]
REFUSED = [
    ("wbc", 9, "g/l|g/L|109/L|10|K|mL|9/L|10^9/L/h|%|M/uL"),
    ("wbc", 9000, "{thousand}/uL|{10*3}/uL"),
    ("hemoglobin", 120, "G/l|G/L|g|g/l-1|g/24h"),
    ("hematocrit", 0.4, "mmol/mol|g/g"),
    ("lactate", 2, "mm|MM|mmol|mmol/kg"),
    ("map", 70, "cmH2O|mm"),
    ("heart_rate", 18, "breaths/min|{breaths}/min|L/min|min"),
    ("alp", 90, "MU/mL"),
    ("temperature", 37, "K|deg"),
    # A count just over zero is in another unit, and zero is impossible for most variables.
    ("wbc", 9.1, "/uL"),
    ("platelets", 250, "/uL"),
    ("sodium", 0, "mmol/L"),
]


def by_json(rows, _folder):
    events = []
    for variable, value, unit in rows:
        sent = {"type": "observation", "patient": "7", "time": iso(8), "variable": variable}
        try:
            events.append(parse_event(sent | {"value": value, "unit": unit}, CATALOGUE))
        except EventError:
            continue
    return events


def by_table(rows, folder):
    with (folder / "observations.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient", "time", "variable", "value", "unit"])
        writer.writerows(["7", iso(8), *row] for row in rows)
    return list(open_sample(folder / "observations.csv").events())


def by_v2(rows, _folder):
    return feed(*(oru(obx(CODES[name], str(value), unit)) for name, value, unit in rows)).events


def by_fhir(rows, _folder):
    return feed(*(result(CODES[name], value, unit) for name, value, unit in rows)).events


@pytest.mark.parametrize("read", [by_json, by_table, by_v2, by_fhir])
def test_every_path_reads_the_same_spellings(read, tmp_path):
    cases = [(*case[:3], unit) for case in READ for unit in case[3].split("|")]
    got = values(read([(name, value, unit) for name, value, _, unit in cases], tmp_path))
    assert got == [(name, expected) for name, _, expected, _ in cases]


@pytest.mark.parametrize("read", [by_json, by_table, by_v2, by_fhir])
def test_every_path_refuses_what_is_another_unit_or_unclear(read, tmp_path):
    rows = [(name, value, unit) for name, value, units in REFUSED for unit in units.split("|")]
    assert values(read([*rows, ("pt", 12, "s")], tmp_path)) == [("pt", 12)]


def test_urea_by_mass_is_converted_to_its_nitrogen_in_any_multiple():
    assert values(feed(oru(obx("3091-6", "0.4", "g/L"))).events) == [("bun", 18.66)]


def test_a_units_code_and_text_may_differ_in_spelling_but_not_in_size():
    assert values(feed(oru(obx("6690-2", 9, "10^9/L^K/mcL^UCUM"))).events) == [("wbc", 9)]
    assert "disagree" in notes(feed(oru(obx("6690-2", 9, "10^9/L^cells/uL"))))


def test_a_sites_own_variable_takes_its_own_units_and_their_multiples():
    added = {"label": "IL-6", "kind": "lab", "unit": "pg/mL", "low": 0, "high": 1e5}
    variable = load_catalogue({"il6": NewVariable(**added, units={"widgets": 2})})["il6"]
    assert [variable.millionths(1, unit) / 1e6 for unit in ("NG/ML", "widgets")] == [1000, 2]
