"""One rule reads a culture on every path, across its results, parts, rows and versions."""

import json
from itertools import permutations

import numpy as np
import pytest

import bsiwatch
from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Culture, Patient, parse_event
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import HOUR
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.messages.growth import Finding, GrowthReader
from bsiwatch.formats.messages.translation import Translation
from bsiwatch.formats.source import ReadOptions
from bsiwatch.formats.tables.culture_rows import join_rows
from bsiwatch.scoring.holds import after_cultures
from tests.support.messages import obx, oru, result

USUAL = Labeller(CultureRule())
CATALOGUE = SiteMap().catalogue()
STAIN = "Gram positive cocci in clusters"
SKIN = "Staphylococcus epidermidis"
AUREUS = "Staphylococcus aureus"
PADDING = "Blood culture collected from the left arm, final report. " * 5


def version(status, *organisms, recorded=None, part=None):
    recorded_at = recorded and recorded * HOUR
    return Culture(Patient("", "p"), 0, "s", status, organisms, recorded_at, part=part)


def label_of(versions):
    (specimen,) = USUAL.specimens(versions)
    return specimen.label


def read(*findings):
    """The final culture with some findings, each a text or a (test, text), and its rejects."""
    pairs = [("blood_culture", item) if isinstance(item, str) else item for item in findings]
    translation = Translation()
    found = [Finding(test, (), text) for test, text in pairs]
    GrowthReader(SiteMap()).add(version("final"), found, translation)
    (culture,) = translation.events
    assert parse_event(event_to_json(culture, CATALOGUE), CATALOGUE) == culture
    return culture, len(translation.rejected())


@pytest.mark.parametrize(
    ("findings", "label", "rejects"),
    [
        ([SKIN, "Staphylococcus aureus PCR: Negative"], "contaminant_only", 0),
        ([SKIN, "MRSA PCR:", "Negative"], "contaminant_only", 0),
        (["MRSA PCR:", "Negative"], "unknown_organism", 0),
        (["Negative for", "Candida"], "unknown_organism", 0),
        ([SKIN, "Not detected:", "MRSA", "Candida"], "contaminant_only", 0),
        (["Not detected:", "MRSA", "Isolate 1:", "E. coli"], "pathogen", 0),
        (["Aerobic bottle result:", "No growth after 5 days incubation"], "negative", 0),
        (["Culture, blood", "Organism", "See comment"], "pending", 1),
        (["No growth to date"], "pending", 0),
        ([("gram_stain", STAIN), SKIN], "contaminant_only", 0),
        ([("gram_stain", "GPC clstrs"), SKIN], "contaminant_only", 0),
        ([("gram_stain", "Diphtheroids")], "unknown_organism", 0),
        ([("gram_stain", "No organisms seen")], "pending", 0),
        ([("gram_stain", STAIN), "No growth"], "unknown_organism", 0),
        (["See comment", ("comment", "Klebsiella pneumoniae")], "pathogen", 0),
        (["Positive", ("comment", "Isolate 1:"), ("comment", SKIN)], "contaminant_only", 0),
        (["See comment", ("comment", "Give cefazolin for S. aureus")], "pending", 1),
        (["See comment", ("comment", "No growth")], "pending", 1),
        (["No growth", ("comment", "This panel detects"), ("comment", "E. coli")], "negative", 0),
        (["No growth", ("comment", "Low volume may miss Candida. Preliminary.")], "negative", 0),
        ([SKIN, ("comment", "Treat S. aureus as a true infection")], "contaminant_only", 0),
        (["No growth", ("comment", "Klebsiella pneumoniae")], "pending", 1),
        (["No growth", ("unmapped", "Gram negative rods")], "pending", 1),
        ([PADDING + AUREUS], "pathogen", 0),
        ([f"No growth in the aerobic bottle. {PADDING}{SKIN}"], "contaminant_only", 0),
        ([f"No growth. {PADDING}Xyzbacter"], "unknown_organism", 0),
        ([f"{SKIN}. {AUREUS} {'in the blood ' * 20}not detected"], "contaminant_only", 0),
        (["No growth.\n" * 1000 + AUREUS], "unknown_organism", 0),
    ],
)
def test_a_cultures_findings_add_up(findings, label, rejects):
    culture, rejected = read(*findings)
    assert (USUAL.label(culture), rejected) == (label, rejects)


def test_a_stain_is_stored_in_the_laboratorys_words_until_it_is_identified():
    assert read(("gram_stain", STAIN))[0].organisms == (STAIN,)
    assert read(("gram_stain", STAIN), AUREUS)[0].organisms == (AUREUS,)
    assert read(("gram_stain", STAIN), "E. coli")[0].organisms == ("E. coli", STAIN)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("No growth at 5 days", "negative"),
        ("No growth to date", "pending"),
        ("MRSA negative", "unknown_organism"),
        (f"{SKIN}, MRSA PCR negative", "contaminant_only"),
        ("Gram negative rods", "pathogen"),
        (PADDING + AUREUS, "pathogen"),
    ],
)
def test_v2_fhir_and_tables_agree(tmp_path, text, label):
    drawn = "2026-03-02T12:00:00Z"
    files = {
        "a.hl7": oru(obx("600-7^^LN", text, kind="TX"), request={"f4": "600-7^^LN", "f25": "F"}),
        "a.ndjson": json.dumps(result("600-7", None, id="s", valueString=text)),
        "cultures.csv": f'patient,specimen,time,status,organism\n7,s,{drawn},final,"{text}"\n',
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
        source = open_source(tmp_path / name, ReadOptions(CATALOGUE, SiteMap()))
        assert label_of(source.events()) == label, name


@pytest.mark.parametrize(
    ("versions", "label"),
    [
        ([("corrected", SKIN, 9), ("final", AUREUS, 11), ("final", SKIN, 8)], "pathogen"),
        ([("final", AUREUS, 9), ("corrected", SKIN, 11)], "contaminant_only"),
        ([("final", AUREUS, 9), ("corrected", SKIN, 9)], "contaminant_only"),
        ([("final", AUREUS, None), ("corrected", SKIN, 9)], "contaminant_only"),
        ([("corrected", SKIN, 8), ("retracted", SKIN, 9), ("final", AUREUS, 11)], "cancelled"),
        ([("cancelled", SKIN, 9), ("final", AUREUS, 11)], "cancelled"),
        ([("final", SKIN, 9), ("final", STAIN, 11)], "contaminant_only"),
        ([("preliminary", AUREUS, None), ("preliminary", STAIN, None)], "pathogen"),
        ([("final", AUREUS, 9), ("corrected", STAIN, 11)], "unknown_organism"),
    ],
)
def test_the_same_version_wins_in_any_order(versions, label):
    cultures = [version(status, name, recorded=hour) for status, name, hour in versions]
    assert {label_of(order) for order in permutations(cultures)} == {label}


def test_a_stain_gives_way_across_parts_and_rows():
    parts = [version("final", STAIN, part="stain"), version("final", SKIN, part="culture")]
    assert USUAL.specimens(parts)[0].culture.organisms == (SKIN,)
    rows = [version("final", STAIN, recorded=1), version("final", SKIN, recorded=2)]
    assert label_of(join_rows(rows)) == "contaminant_only"


def test_a_later_final_row_adds_to_the_correction_and_not_to_what_it_removed():
    later = version("final", recorded=3)
    for first, second, label in [(AUREUS, SKIN, "contaminant_only"), (SKIN, AUREUS, "pathogen")]:
        rows = [version("final", first, recorded=1), version("corrected", second, recorded=2)]
        assert label_of(join_rows([*rows, later])) == label


def test_a_sites_word_for_cancelled_lifts_the_hold():
    site = Labeller(CultureRule(organisms={"cancelled": ["Storniert"]}))
    cultures = [version("final", "Storniert")]
    assert after_cultures(USUAL, cultures, np.array([HOUR]))[0] > 0
    assert after_cultures(site, cultures, np.array([HOUR]))[0] == 0


def test_the_library_scores_by_the_site_maps_organisms(tmp_path):
    (tmp_path / "site.toml").write_text('[organisms]\ncontaminant = ["Lactobacillus"]\n')
    common = {"patient": "p", "time": "2026-03-02T12:00:00Z"}
    events = [
        {"type": "admission", "stay": "a", "age": 60, "sex": "male", **common},
        {"type": "culture", "specimen": "s", "status": "final", "organisms": ["Lactobacillus"]}
        | common,
    ]
    assert bsiwatch.load().score(events).status == "known_bsi"
    assert bsiwatch.load(site_map=tmp_path / "site.toml").score(events).status != "known_bsi"
