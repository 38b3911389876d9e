"""What a culture's text means: wordings that laboratories use, and texts built at random."""

import random

import pytest

from bsiwatch.clinical.cultures import UNNAMED_GROWTH, CultureRule, Labeller
from bsiwatch.clinical.events import Culture, Patient

USUAL = Labeller(CultureRule())
TEXTS = {
    "pathogen": """
        Staphylococcus aureus (MRSA not detected) | Non-typhoidal Salmonella | Group A Streptococcus
        Streptococcus milleri | Enterobacteriaceae | Elizabethkingia meningoseptica
        Trichosporon asahii | Candidozyma auris | Pichia kudriavzevii | Gram negative rods
        Torulopsis glabrata | C. krusei | E. aerogenes | K.oxytoca | Strep. pneumoniae | Kluyvera
        Streptococcus, beta-hemolytic | Streptococcus species (Group B) | BETA STREPTOCOCCUS GROUP G
        Streptococcus suis | Staphylococcus pseudintermedius | Staph, coagulase positive
        Coagulase-negative staphylococcus (S. lugdunensis) | Corynebacterium diphtheriae
        Non-lactose fermenting gram-negative bacilli | GRAM NEGATIVE ROD(S) | Gram -ve rods
        non typhoidal salmonella | Candida species, not albicans | Non-albicans Candida
        Escherichia coli, ESBL negative | ESBL-negative E. coli | E. coli ESBL not detected
        S. aureus, mecA not detected | S. aureus, MRSA PCR negative | S. aureus, not MRSA
        Staphylococcus aureus, not methicillin resistant | S. aureus negative for mecA
        Enterococcus faecium, vanA/B not detected | E. coli, MRSA and VRE not detected
        Klebsiella pneumoniae, susceptibilities to follow | Gram negative rods, ID pending
        MRSA PCR: positive | MRSA detected by PCR | Positive for MRSA | Isolate no. 1: E. coli
        No MRSA, E. coli isolated | MRSA not detected E. coli detected | Presumptive Candida
        Aerobic bottle: no growth. Anaerobic bottle: Bacteroides fragilis | Budding yeast seen
        E. coli in aerobic bottle, anaerobic bottle negative | E. coli (1 of 2 bottles)
        No growth in aerobic bottle, E. coli in anaerobic bottle | Nachweis von Escherichia coli
        Pseudomonas aeruginosa. Called to Dr. Okafor, who did not answer | Enterobacterales
        Salmonella enterica serovar Typhi | E. coli in 2nd bottle
        S. epidermidis + Serratia marcescens
        Streptococcus anginosus (viridans group) | Aspergillus fumigatus | Clostridium tertium
    """,
    "contaminant_only": """
        Staphylococcus epidermidis, MRSA PCR negative | Staphylococcus caprae | Kocuria rosea
        Coagulase-negative Staphylococcus other than S. lugdunensis | S. hominis ssp hominis
        Staphylococcus epidermidis (S. aureus ruled out) | Streptococcus sanguinis | CoNS
        Staphylococcus species, coagulase negative | Staphylococcus (coagulase-negative)
        Coag. neg. staph | Staph epi | S. pettenkoferi | Staphylococcus sciuri | P. acnes
        Methicillin-resistant Staphylococcus epidermidis | S. epidermidis, mecA detected
        Streptococcus mitis/oralis | Viridans group streptococci | Streptococcus, viridans group
        Alpha-hemolytic Streptococcus, not S. pneumoniae | Aerococcus viridans | Rothia mucilaginosa
        Bacillus sp., not anthracis | Bacillus species, not B. anthracis | Priestia megaterium
        Corynebacterium species, not diphtheriae | Gram positive rods (diphtheroids)
        Micrococcus luteus, possible skin contaminant; no further workup | Rhodococcus equi
        Gram positive cocci in clusters; Staphylococcus epidermidis | Isolate 1: S. capitis
        S. epidermidis. MRSA and VRE not detected | S. epidermidis; negative for MRSA and Candida
        S. epidermidis in 1 of 2 bottles. Called to Nurse Stella at 14:05 | S. warneri, no MRSA
        Staphylococcus epidermidis MRSA negative | S. epidermidis, susceptibilities pending
    """,
    "negative": """
        No growth at 5 days | NO GROWTH 5 DAYS | No Growth at 120 hours | No organisms isolated
        No aerobic or anaerobic growth at 5 days | No bacteria or yeast isolated | Negative | NG5
        Sterile | Not detected | Culture negative after five days of incubation | No growth x5d
        Final report: no growth | Blood culture: Negative | Growth: none | None isolated
        No growth of bacteria or fungi | No growth detected | Growth not detected | No fungus isolated
        Aerobic bottle: no growth; anaerobic bottle: no growth | No growth (2 of 2 bottles)
        No growth. MRSA PCR negative | Organism isolated: No growth | No growth, see comment
        No growth in either bottle on day 5 | Negative for bacterial growth | Nil growth
    """,
    "pending": """
        No growth to date | NGTD | Preliminary: no growth at 48 hours | No growth so far | Pending
        No growth at 24 hours, incubation continues | Culture in progress | No growth, day 2 of 5
    """,
    "cancelled": "Cancelled | Test canceled | Cancelled: bottle broke in transit",
    "unknown_organism": """
        MRSA negative | Candida: negative | Yeast absent | Gram positive cocci in clusters | Other
        MRSA (-) | MRSA -ve | MRSA: no | MRSA was not recovered | No evidence of Candida | MRSA PCR
        MRSA, VRE not detected | S. aureus, E. coli and Candida not detected | MRSA PCR: pending
        No MRSA, VRE or Candida isolated | Not detected: MRSA; VRE; Candida | No growth of MRSA
        Staphylococcus aureus (MRSA): not detected | Methicillin-resistant S. aureus not detected
        No methicillin-resistant Staphylococcus aureus isolated | Candida: no growth | ?Candida
        S. aureus, methicillin resistant: negative | MRSA, nasal swab: negative | MRSA: xyz
        S. aureus cannot be excluded | S. aureus not ruled out | R/O Candida | History of MRSA
        Gram positive cocci suggestive of S. aureus | S. aureus or S. epidermidis | MRSA 0/2
        Bacillus cereus/anthracis | Kein Nachweis von S. aureus | Staphylococcus aureus non détecté
        No gram negative rods seen | Gram stain: no organisms seen | PCR negative (S. aureus, MRSA)
        No significant growth | No further growth | No growth in 1 of 2 bottles | No anaerobes
        No growth except S. epidermidis | No growth, anaerobic bottle positive | Mixed growth
        No growth in aerobic bottle and growth in anaerobic | Previously reported as no growth
        See comment | Isolate 1: | Organism | Culture, blood | None | Positive | Unnamed growth
        S. epidermidis and Xyzbacter | S. epidermidis; gram positive rods | Staphylococcus species
        Organism not identified | Specimen not found | Growth not tested | Not sterile | - | Not done
        Isolate 1 - | Not cultured | No growth in anaerobic bottle. No yeast (Candida)
        Streptococcus, not group A | Coma | Stella | Flora mixta | Micrococcaceae
        Gram negative rods; Bacillus cereus | This panel tests for E. coli, Klebsiella and Candida
    """,
}


def culture(*texts, status="final"):
    return Culture(Patient("", "p"), 0, "s", status, texts)


@pytest.mark.parametrize("label", TEXTS)
def test_a_wording_gives_its_label_in_any_letter_case(label):
    texts = [text.strip() for line in TEXTS[label].strip().split("\n") for text in line.split("|")]
    labels = {text: USUAL.label(culture(text)) for text in [*texts, *map(str.upper, texts)]}
    assert {text: got for text, got in labels.items() if got != label} == {}


@pytest.mark.parametrize(
    ("texts", "label"),
    [
        (["Gram positive cocci in clusters", "Staphylococcus epidermidis"], "contaminant_only"),
        (["Staphylococcus species", "Staphylococcus hominis"], "contaminant_only"),
        ([UNNAMED_GROWTH, "Micrococcus"], "contaminant_only"),
        (["Gram positive cocci in chains", "Staphylococcus epidermidis"], "unknown_organism"),
        (["Gram negative rods", "Staphylococcus epidermidis"], "pathogen"),
        (["Gram positive cocci", "No growth"], "unknown_organism"),
        (["Staphylococcus aureus PCR: Negative", "S. epidermidis"], "contaminant_only"),
        (["Culture, blood", "Isolate 1:", "See comment", "No growth"], "negative"),
    ],
)
def test_the_texts_of_one_result_add_up(texts, label):
    assert USUAL.label(culture(*texts)) == label


def test_only_growth_is_growth():
    grew = ["Gram positive cocci in clusters", "Other", "Positive", UNNAMED_GROWTH]
    did_not = ["No growth at 5 days", "No growth to date", "MRSA negative", "See comment"]
    assert USUAL.organisms.growth([*grew, *did_not]) == grew


def test_what_a_person_must_classify():
    stain = "Gram positive cocci"
    assert USUAL.unclear(culture(stain, "Xyzbacter", status="preliminary")) == ["Xyzbacter"]
    assert USUAL.unclear(culture(stain)) == [stain]
    assert USUAL.unclear(culture(stain, "Micrococcus", "See comment")) == []
    assert USUAL.unclear(culture("See comment")) == ["See comment"]
    assert USUAL.unclear(culture("Xyzbacter", status="retracted")) == []


def test_a_sites_names_cover_their_species_and_spellings_and_can_be_denied():
    organisms = {
        "contaminant": ["Lactobacillus", "Hautflora, gemischt"],
        "pathogen": ["S. epidermidis", "Coagulase-negative staphylococci", "SAUR"],
        "no_growth": ["Kein Wachstum"],
    }
    site = Labeller(CultureRule(organisms=organisms))
    expected = {
        "Lactobacillus rhamnosus": "contaminant_only",
        "Gram positive rods: Hautflora, gemischt": "contaminant_only",
        "Staphylococcus epidermidis": "pathogen",
        "Staph species, coag neg": "pathogen",
        "Isolate 1: SAUR": "pathogen",
        "SAUR not detected": "unknown_organism",
        "KEIN WACHSTUM.": "negative",
    }
    assert {text: site.label(culture(text)) for text in expected} == expected


@pytest.mark.parametrize("piece", ["non-", "(", "no ", "MRSA, ", "a ", "1", "-", "no MRSA or "])
def test_a_hostile_text_is_read_and_is_not_negative(piece):
    for length in (9_000, 1_000_000):
        text = piece * (length // len(piece))
        assert USUAL.label(culture(text)) != "negative"


PATHOGENS = [
    "Staphylococcus aureus", "S. aureus", "MRSA", "E. coli", "Klebsiella pneumoniae", "Candida",
    "Enterococcus faecium", "VRE", "yeast", "Group B Streptococcus", "Pseudomonas sp.",
    "Gram negative rods", "Raoultella planticola", "S. lugdunensis",
]  # fmt: skip
COMMENSALS = [
    "Staphylococcus epidermidis", "S. hominis", "coagulase-negative staphylococci", "Kocuria rosea",
    "Micrococcus sp.", "Staphylococcus, coagulase negative", "viridans streptococci", "C. acnes",
]  # fmt: skip
FOUND = ["{}", "{} isolated", "Growth of {}", "Positive for {}", "Isolate 1: {}", "{}: detected"]
MARKERS = [
    "", "", ", mecA not detected", " (ESBL negative)", ", methicillin resistant", " - vanA: negative",
    ", not resistant to vancomycin", " (mecA detected)", ", negative for carbapenemase",
]  # fmt: skip
DENIED = [
    "no {}", "{} not detected", "{}: negative", "{} PCR negative", "negative for {}", "{} absent",
    "{} ruled out", "not {}", "no {} isolated", "{} - not isolated", "no evidence of {}",
    "{} (not detected)", "{} neg", "no {} or {}", "{} and {} not detected", "no growth of {}",
    "neither {} nor {} seen", "{}/{} negative", "{} was not found",
]  # fmt: skip
NO_GROWTH = [
    "No growth",
    "No growth at 5 days",
    "Aerobic bottle: no growth",
    "No organisms isolated",
]
JOINTS = ["{}. {}", "{}; {}", "{}\n{}", "{}, {}", "{} ({})"]


def built_text(draw):
    """A text, and its true label. A text with only denials has none."""
    pathogens = draw.sample(PATHOGENS, 5)
    grown = draw.choice([[], [], pathogens[:1], draw.sample(COMMENSALS, draw.randint(1, 2))])
    parts = [draw.choice(FOUND).format(name) + draw.choice(MARKERS) for name in grown]
    no_growth = draw.random() < 0.4
    if no_growth:
        parts.append("No growth in the anaerobic bottle" if grown else draw.choice(NO_GROWTH))
    for first in range(1, draw.choice([1, 3, 5]) if parts else 3, 2):
        parts.append(draw.choice(DENIED).format(*pathogens[first:]))
    draw.shuffle(parts)
    text = parts[0]
    for part in parts[1:]:
        text = draw.choice(JOINTS).format(text, part)
    text = draw.choice([str, str.upper, str.lower])(text) + draw.choice(["", "."])
    if grown:
        return text, "pathogen" if grown[0] in PATHOGENS else "contaminant_only"
    return text, "negative" if no_growth else None


def test_no_built_text_gives_a_false_label_and_few_are_unclear():
    draw = random.Random(14)
    wrong = {}
    unclear = 0
    for _ in range(4000):
        text, truth = built_text(draw)
        label = USUAL.label(culture(text))
        if label not in (truth, "unknown_organism"):
            wrong[text] = label
        unclear += truth is not None and label != truth
        assert USUAL.label(culture(USUAL.organisms.storable(text))) == label
    assert wrong == {}
    assert unclear < 400
