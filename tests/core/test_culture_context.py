"""A culture's words beside its remarks, its other lines, its flags and its codes."""

import pytest

from bsiwatch.clinical.organisms import Organisms
from tests.support.messages import concept, labels, obx, oru, result
from tests.support.results import at, feed, notes

ORGANISMS = Organisms({})


def report(*rows):
    return feed(oru(*rows, time=at(3), order="LAB1", request={"f4": "600-7^^LN", "f25": "F"}))


def line(text, code="600-7^^LN", kind="TX", **fields):
    return obx(code, text, kind=kind, **fields)


@pytest.mark.parametrize(
    "text",
    [
        "No growth. Patient on treatment for Candida.",
        "No growth. Urine culture grew E. coli.",
        "No growth at 5 days. For Brucella or fungi contact the laboratory.",
        "Staphylococcus hominis. Klebsiella pneumoniae isolated from sputum.",
        "Staphylococcus epidermidis. Amended from Staphylococcus aureus.",
        "Staphylococcus epidermidis (was S. aureus)",
        "Staphylococcus aureus: 0 CFU",
        "MRSA cleared",
        "No growth. Brucella requires prolonged incubation.",
    ],
)
def test_an_organism_in_a_remark_is_left_for_review(text):
    assert ORGANISMS.classify(text).kind == "unknown"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Aerobic: Escherichia coli Anaerobic: no growth", "pathogen"),
        ("Aerobic bottle no growth. Anaerobic bottle flagged with E. coli", "pathogen"),
        ("E. coli. Treatment for E. coli is advised", "pathogen"),
        ("E. coli on day 0", "pathogen"),
        ("Ps. aeruginosa", "pathogen"),
        ("Kleb. pneumoniae, string test negative", "pathogen"),
        ("Staphylococcus species, not aureus", "contaminant"),
        ("Staphylococcus (not S. aureus)", "contaminant"),
        ("Coagulase positive Staphylococcus, not aureus", "pathogen"),
        ("Staphylococcus species, not MRSA", "unknown"),
        ("Cultures remain sterile after extended incubation", "no_growth"),
        ("No growth at this time", "pending"),
        ("No growth at present", "pending"),
        ("No growth as of 3/2/2026", "pending"),
    ],
)
def test_ordinary_wordings_are_read(text, kind):
    assert ORGANISMS.classify(text).kind == kind


@pytest.mark.parametrize(
    "lines",
    [
        ["Staphylococcus epidermidis. Staphylococcus aureus", "NOT DETECTED"],
        ["No growth", "Candida is poorly recovered by this method"],
    ],
)
def test_one_line_of_a_report_can_put_another_in_doubt(lines):
    assert labels(report(*map(line, lines)).events) == ["unknown_organism"]


def test_another_bottles_result_puts_nothing_in_doubt():
    bottles = line("Escherichia coli", "17928-3^^LN"), line("Negative", "17934-1^^LN")
    assert labels(report(*bottles).events) == ["pathogen"]
    assert labels(report(line("Escherichia coli"), line("No growth")).events) == ["pathogen"]


@pytest.mark.parametrize(
    ("text", "flag", "label"),
    [
        ("Staphylococcus aureus", "ND", "unknown_organism"),
        ("Staphylococcus aureus", "A", "pathogen"),
        ("No growth", "POS", "pending"),
        ("No growth", "NEG", "negative"),
    ],
)
def test_a_flag_that_disagrees_with_the_words_is_doubt(text, flag, label):
    by_fhir = result("600-7", None, valueString=text, interpretation=[concept(flag, "urn:flags")])
    assert labels(report(line(text, f8=flag)).events) == labels(feed(by_fhir).events) == [label]


@pytest.mark.parametrize(
    ("value", "label"),
    [
        ("10828004^Escherichia coli", "pathogen"),
        ("116197008^Staphylococcus lugdunensis", "pathogen"),
        ("3092008^Gram positive cocci in clusters", "pathogen"),
        ("264868006^Kein Wachstum", "negative"),
        ("264868006^Escherichia coli", "unknown_organism"),
        ("260415000^MRSA not detected", "unknown_organism"),
        ("3092008^Staphylococcus aureus not detected", "unknown_organism"),
        ("3092008^Staphylococcus hominis", "unknown_organism"),
    ],
)
def test_a_code_does_not_hide_its_text(value, label):
    assert labels(report(line(f"{value}^SCT", kind="CWE")).events) == [label]


def test_an_attached_document_is_no_organism():
    document = line("^AP^PDF^Base64^JVBERi0x", kind="ED")
    assert "rejected" in notes(report(document))
    both = report(line("No growth"), document)
    assert (labels(both.events), "attached" in notes(both)) == (["negative"], True)
