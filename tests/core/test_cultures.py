from itertools import permutations

import numpy as np
import pytest

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Culture, Patient
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.windows.outcomes import draws, hourly_outcomes

USUAL = Labeller(CultureRule())
COLI, SKIN = "Escherichia coli", "Staphylococcus epidermidis"


def culture(hour, *organisms, status="final", specimen=None, recorded=None):
    recorded = None if recorded is None else recorded * HOUR
    return Culture(
        Patient("", "p"), int(hour * HOUR), specimen or str(hour), status, organisms, recorded
    )


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("STAPH AUREUS COAG +", "pathogen"),
        ("STAPHYLOCOCCUS, COAGULASE NEGATIVE", "contaminant_only"),
        ("Staphylococcus lugdunensis", "pathogen"),
        ("Staphylococcus species", "unknown_organism"),
        ("LACTOBACILLUS SPECIES", "pathogen"),
        ("BACILLUS SPECIES; NOT ANTHRACIS", "contaminant_only"),
        ("Bacillus anthracis", "pathogen"),
        ("Bacillus subtilis", "contaminant_only"),
        ("Gram negative bacillus", "pathogen"),
        ("CORYNEBACTERIUM SPECIES (DIPHTHEROIDS)", "contaminant_only"),
        ("S. epidermidis and E. coli", "pathogen"),
        ("S. epidermidis, Kluyvera ascorbata", "pathogen"),
        ("NON-FERMENTER, NOT PSEUDOMONAS AERUGINOSA", "unknown_organism"),
        ("YEAST, PRESUMPTIVELY NOT C. ALBICANS", "pathogen"),
        ("MRSA not detected", "unknown_organism"),
        ("ANAEROBIC GRAM POSITIVE ROD(S)", "unknown_organism"),
        ("No growth.", "negative"),
        ("No growth to date", "pending"),
        ("CANCELLED", "cancelled"),
    ],
)
def test_an_organisms_name_gives_its_label(name, label):
    assert USUAL.label(culture(0, name)) == label


def test_statuses_and_mixtures():
    assert USUAL.label(culture(0)) == "negative"
    assert USUAL.label(culture(0, status="preliminary")) == "pending"
    assert USUAL.label(culture(0, COLI, status="preliminary")) == "pathogen"
    assert USUAL.label(culture(0, COLI, status="retracted")) == "cancelled"
    assert USUAL.label(culture(0, SKIN, "Xyzbacter")) == "unknown_organism"


def test_a_site_adds_to_the_list_and_overrides_it():
    site = Labeller(CultureRule(organisms={"pathogen": ["Xyzbacter", "Clostridium perfringens"]}))
    assert site.label(culture(0, "Xyzbacter novus")) == "pathogen"
    assert site.label(culture(0, "CLOSTRIDIUM PERFRINGENS")) == "pathogen"


def test_the_same_commensal_twice_is_a_pathogen_only_under_the_nhsn_rule():
    drawn = [culture(1, SKIN), culture(30, SKIN), culture(31, "Micrococcus"), culture(90, SKIN)]
    assert {label for _, label in USUAL.specimens(drawn)} == {"contaminant_only"}
    labels = [
        label for _, label in Labeller(CultureRule(two_specimen_commensals=True)).specimens(drawn)
    ]
    assert labels == ["pathogen", "pathogen", "contaminant_only", "contaminant_only"]


def test_an_infection_is_known_from_its_report_until_corrected_in_any_order():
    versions = [
        culture(10, status="pending", recorded=10),
        culture(10, COLI, status="preliminary", recorded=30),
        culture(10, SKIN, status="corrected", recorded=80),
    ]
    for order in permutations(versions):
        known = USUAL.known_bsi_until(order, np.array([29, 30, 79, 80]) * HOUR) > 0
        assert known.tolist() == [False, True, True, False]
    ends = 10 * HOUR + 14 * DAY
    assert USUAL.known_bsi_until(versions[:2], np.array([ends - 1, ends])).tolist() == [ends, 0]


def outcomes(hours, *cultures, undated=()):
    found = hourly_outcomes(np.array(hours) * HOUR, *map(USUAL.specimens, (cultures, undated)))
    letters = np.select([found.inside, found.unknown, found.positive], list("i?+"), "-")
    return "".join(letters)


def test_hourly_outcomes():
    assert outcomes([75, 76, 99, 100, 435, 436], culture(100, COLI)) == "-++ii-"
    # A repeat within 14 days is the same episode, and prolongs it.
    assert (
        outcomes([280, 500, 690], culture(100, COLI), culture(300, COLI), culture(700, COLI))
        == "ii+"
    )
    assert outcomes([90], culture(100, SKIN), culture(101)) == "-"
    assert outcomes([70, 90, 110], culture(100, "Xyzbacter")) == "-?-"
    assert outcomes([90], culture(100, status="pending"), culture(105, COLI)) == "+"
    assert outcomes([71, 72, 200, 460], undated=[culture(96, COLI)]) == "-??-"


def test_specimens_drawn_together_are_one_draw():
    found = draws(USUAL.specimens([culture(1), culture(1.2, COLI), culture(5), culture(5.5, SKIN)]))
    assert [each.label for each in found] == ["pathogen", "contaminant_only"]
