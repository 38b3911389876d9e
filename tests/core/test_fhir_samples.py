"""Resources that others wrote. Each expectation was read from the resource."""

import gzip
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Demographics
from bsiwatch.clinical.site_map import read_site_map
from bsiwatch.clinical.times import format_time
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from tests.support.messages import open_sample, reasons, stays, values

COUNT = {"hemoglobin": 17.6, "hematocrit": 55, "platelets": 444, "wbc": 4.6}
COUNT |= dict.fromkeys(("neutrophils", "lymphocytes", "monocytes", "eosinophils", "basophils"), 20)
CHEMISTRY = {"sodium": 140, "potassium": 4.2, "chloride": 105, "bicarbonate": 26, "alp": 108}
CHEMISTRY |= {"glucose": 133.32, "bun": 13.16, "creatinine": 1.02, "bilirubin": 0.41, "ggt": 35}
CHEMISTRY |= {"calcium": 9.54, "phosphate": 4.65, "albumin": 4.2}
MII = "mii-icu/mii-exa-icu-muv-"
TIMED = {
    f"{MII}arterieller-blutdruck": ({"sbp": 120, "map": 90, "dbp": 80}, "2019-12-23T08:30:10Z"),
    f"{MII}herzfrequenz": ({"heart_rate": 70}, "2019-12-23T08:30:10Z"),
    "r4-spec/Bundle-101": (COUNT, "2011-03-03T21:30:00Z"),
    "r4-spec/Bundle-ghp": (COUNT | CHEMISTRY, "2015-08-16T06:40:17Z"),
    "r4-spec/Observation-f001": ({"glucose": 113.5}, "2013-04-02T08:30:10Z"),
    "r4-spec/Observation-f202": ({"temperature": "retracted"}, "2013-04-04T12:27:00Z"),
    "r4-spec/Observation-f203": ({"bicarbonate": 28}, "2013-04-04T13:34:00Z"),
    "r4-spec/Observation-satO2": ({"spo2": 95}, "2014-12-05T08:30:10Z"),
    "r4-spec/Observation-unsat": ({"glucose": "retracted"}, "2013-04-02T08:30:10Z"),
}
# These give only a day, so they are refused. With a time of day, they give these values.
DATED = {
    "r4-spec/Observation-blood-pressure": {"sbp": 107, "dbp": 60},
    "r4-spec/Observation-blood-pressure-dar": {"sbp": 107},
    "r4-spec/Observation-blood-pressure-cancel": {"sbp": "retracted", "dbp": "retracted"},
    "r4-spec/Observation-body-temperature": {"temperature": 36.5},
    "r4-spec/Observation-heart-rate": {"heart_rate": 44},
    "r4-spec/Observation-mbp": {"map": 80},
    "r4-spec/Observation-respiratory-rate": {"respiratory_rate": 26},
    "us-core/blood-pressure": {"sbp": 109, "dbp": 44},
    "us-core/bp-data-absent": {"sbp": 109},
    "us-core/oxygen-saturation": {"spo2": 99},
    "us-core/temperature": {"temperature": 36.56},
    "us-core/observation-cbc-hematocrit": {"hematocrit": 43},
    "us-core/observation-cbc-hemoglobin": {"hemoglobin": 17},
    "us-core/observation-cbc-leukocytes": {"wbc": 10},
    "us-core/observation-cbc-platelets": {"platelets": 200},
    "us-core/observation-serum-bun": {"bun": 10},
    "us-core/observation-serum-calcium": {"calcium": 7.7},
    "us-core/observation-serum-chloride": {"chloride": 105},
    "us-core/observation-serum-co2": {"bicarbonate": 24},
    "us-core/observation-serum-creatinine": {"creatinine": 1},
    "us-core/observation-serum-glucose": {"glucose": 76},
    "us-core/observation-serum-potassium": {"potassium": 5.4},
    "us-core/observation-serum-sodium": {"sodium": 137},
}
BOB = "synthea/Bob965_Keeling57_3f6fd0bb-6cd3-eb3f-4401-cd38ace25f2b"
NO_VALUES = {
    f"{MII}koerpertemperatur-atemwege": "not a body temperature",
    f"{MII}pulmonalarterieller-blutdruck": "a pulmonary pressure",
    "r4-spec/Bundle-bundle-transaction": "only POST and PUT",
    "r4-spec/Bundle-micro": "not of a blood culture",
    "r4-spec/Encounter-emerg": "'Ward 1, Room 42, Bed 1' is not an ICU",
    "r4-spec/Encounter-f203": "names no location",
    "r4-spec/Observation-f204": "20005 is not mapped",
    "r4-spec/Observation-f206": "no time of drawing",
    "r4-spec/Observation-vitals-panel": "a panel",
    "synthea/Adrian111_Wunsch504": "no resourceType",
    BOB: "5088AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA is not mapped",
    "us-core/diagnosticreport-metabolic-panel": "not of a blood culture",
    "us-core/encounter-1036": "'Holy Family Hospital' is not an ICU",
}
PEOPLE = {
    "r4-spec/Patient-example": ("12345", "male", "1974-12-25"),
    "r4-spec/Patient-pat1": ("654321", "male", None),
    "r4-spec/Patient-pat2": ("123456", "unknown", None),
    "us-core/patient-example": ("1032702", None, "1987-02-20"),
    BOB: ("3f6fd0bb-6cd3-eb3f-4401-cd38ace25f2b", "male", "1991-07-08"),
}


@pytest.fixture
def sample(shared_data):
    return lambda name, **site: open_sample(shared_data / f"interop/fhir/{name}.json", **site)


def test_every_sample_has_an_expectation(shared_data):
    found = {f"{f.parent.name}/{f.stem}" for f in shared_data.glob("interop/fhir/*/*")}
    assert found == {*TIMED, *DATED, *NO_VALUES, *PEOPLE}


@pytest.mark.parametrize("name", TIMED)
def test_results(sample, name):
    events, (expected, time) = list(sample(name).events()), TIMED[name]
    assert sorted(values(events)) == sorted(expected.items())
    assert {format_time(each.time) for each in events} == {time}


@pytest.mark.parametrize("name", DATED)
def test_results_with_only_a_day(sample, shared_data, tmp_path, name):
    assert list((source := sample(name)).events()) == []
    assert "has no time of day" in reasons(source)
    text = (shared_data / f"interop/fhir/{name}.json").read_text("utf-8")
    timed = tmp_path / "timed.json"
    timed.write_text(re.sub(r'("effectiveDateTime"\s*:\s*"[-\d]+)', r"\1T08:00:00Z", text), "utf-8")
    assert dict(values(open_sample(timed).events())) == DATED[name]


@pytest.mark.parametrize("name", NO_VALUES)
def test_what_gives_no_value_names_the_cause(sample, name):
    assert values((source := sample(name)).events()) == []
    assert NO_VALUES[name] in reasons(source)


@pytest.mark.parametrize("name", PEOPLE)
def test_patients(sample, name):
    (person,) = (each for each in sample(name).events() if isinstance(each, Demographics))
    assert (person.patient.identifier, person.sex, person.birth_date) == PEOPLE[name]


def test_a_site_map_makes_local_codes_and_places_usable(sample):
    coded = sample("r4-spec/Observation-f204", codes={"20005": "creatinine"})
    assert values(coded.events()) == [("creatinine", 1.38)]
    bob = sample(BOB, codes={"5088" + "A" * 32: "temperature"})
    assert ("temperature", 37.42) in values(bob.events())
    moved = sample("r4-spec/Encounter-emerg", icus=["Emergency"])
    assert stays(moved.events()) == [("Emergency", None, "01-31T22:45", "01-31T23:27")]


def test_the_fhir_demos_blood_cultures_get_the_labels_of_the_demos_tables(shared_data):
    site = read_site_map(Path(__file__).parents[2] / "docs/site-maps/mimic-iv-fhir.toml")
    reading, folder = ReadOptions(site.catalogue(), site), shared_data / "mimic-iv-demo-fhir"
    with gzip.open(folder / "MimicSpecimen.ndjson.gz") as lines:
        numbers = {each["id"]: each["identifier"][0]["value"] for each in map(json.loads, lines)}
    labeller = Labeller(CultureRule(organisms=site.organisms))

    def labelled(source, numbers):
        return {
            (chart.patient, numbers.get(culture.specimen, culture.specimen)): label
            for chart in source.charts()
            for culture, label in labeller.specimens([*chart.cultures, *chart.undated])
        }

    fhir = open_source(folder, reading)
    expected = labelled(open_source(shared_data / "mimic-iv-demo", reading), {})
    assert labelled(fhir, numbers) == expected
    assert (len(expected), len(Counter(expected.values()))) == (497, 5)
    assert not fhir.skipped
    assert sum(len(chart.stays) for chart in fhir.charts()) == 129 + 2 * 11  # 11 changed unit
