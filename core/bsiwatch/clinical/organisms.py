"""What a laboratory's text says grew in a blood culture. Every path reads text by this one rule."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from bsiwatch.clinical.culture_clauses import Clause, read_clauses
from bsiwatch.clinical.culture_terms import Role, TermReader
from bsiwatch.clinical.organism_names import Organism, OrganismNames, normalise

Listed = Literal["pathogen", "contaminant", "no_growth", "cancelled"]
SiteOrganisms = Mapping[Listed, list[str]]
# "unanswered" is a text that reports neither growth nor no growth, such as a caption.
OrganismClass = Literal[Listed, "unknown", "pending", "unanswered"]

# A longer text is not read, because it would hold up other patients' messages.
MAX_TEXT_LENGTH = 10_000
# This is the longest organism that an event may hold.
MAX_STORED_LENGTH = 200
# These mark a stored text so that it keeps its meaning. culture_words.toml has their roles.
STAIN_ONLY = "(stain only)"
UNREADABLE = "Unclear text:"
_UNCLEAR = Organism("unknown", "unclear")
_UNNAMED = Organism("unknown", "growth", provisional=True)
# With no subject, only these make a denial a result: "specimen not found" is none.
_CULTURE_VERDICTS = ("negative", "detected", "isolated", "recovered", "grown", "grew", "grow")


_PLUS_SIGNS = {*("+" * count for count in range(1, 5)), *(f"{count}+" for count in range(1, 5))}


class Reading(NamedTuple):
    """What one or more texts say: what grew, and what else they state about the culture."""

    growth: frozenset[Organism] = frozenset()
    no_growth: bool = False
    unfinished: bool = False
    cancelled: bool = False
    # Whether it says that some particular thing was not found.
    denies: bool = False

    @property
    def kind(self) -> OrganismClass:
        kinds = {organism.kind for organism in self.standing()}
        if "pathogen" in kinds:
            return "pathogen"
        if "unknown" in kinds:
            return "unknown"
        if self.unfinished:
            return "pending"
        if kinds:
            return "contaminant"
        return "cancelled" if self.cancelled else "no_growth" if self.no_growth else "unanswered"

    @property
    def identified(self) -> list[Organism]:
        """The organisms that it names and that can be classed."""
        return [grown for grown in self.growth if not grown.provisional and grown.kind != "unknown"]

    @property
    def stain_only(self) -> bool:
        """Whether it has growth, all of which awaits its identification."""
        return bool(self.growth) and all(organism.provisional for organism in self.growth)

    def explains(self, stain: Organism) -> bool:
        """Whether it identifies an organism that this stain could have been."""
        return stain.provisional and any(
            bool(stain.shapes & organism.shapes)
            if stain.shapes and organism.shapes
            else stain.kind != "pathogen" or organism.kind == "pathogen"
            for organism in self.identified
        )

    def standing(self) -> list[Organism]:
        """Its growth, without the stains that have given way to an identification."""
        # Bacillus and its like often lose the stain, and so pass for Gram-negative rods.
        has_rods = any("rods" in organism.shapes for organism in self.identified)
        return [
            organism._replace(kind="unknown")
            if has_rods and organism.provisional and "negative" in organism.shapes
            else organism
            for organism in self.growth
            if not self.explains(organism)
        ]


def combine(readings: Iterable[Reading]) -> Reading:
    """What several texts about one specimen say together."""
    growths, *statements = zip(Reading(), *readings, strict=True)
    return Reading(frozenset().union(*growths), *map(any, statements))


class Organisms:
    """Reads a laboratory's texts, using the shipped names and a site's own."""

    def __init__(self, site: SiteOrganisms) -> None:
        self._site = site
        self._cached = lru_cache(maxsize=4096)(self._read)

    def classify(self, text: str) -> Reading:
        if text.strip() in _PLUS_SIGNS:
            text = "positive"
        return self._cached(text) if len(text) <= MAX_STORED_LENGTH else self._read(text)

    def classify_all(self, texts: Sequence[str]) -> Reading:
        if len(texts) == 1:
            return self.classify(texts[0])
        return combine(map(self.classify, texts))

    def grew(self, text: str) -> bool:
        return bool(self.classify(text).growth)

    def growth(self, texts: Sequence[str]) -> list[str]:
        """The texts of one specimen that report growth, other than stains since identified."""
        return list(filter(self.grew, self.without_identified_stains(texts)))

    def without_identified_stains(self, texts: Sequence[str]) -> list[str]:
        """One specimen's texts, without each stain that another of them identifies."""
        whole = self.classify_all(texts)
        readings = zip(texts, map(self.classify, texts), strict=True)
        return [
            text
            for text, reading in readings
            if not (reading.growth and all(map(whole.explains, reading.growth)))
        ]

    def storable(self, text: str) -> str:
        """A text on one line, and short enough for an event, that means the same as `text`."""
        reading = self.classify(text)
        line = _one_line(text[: MAX_TEXT_LENGTH + 1])
        names = "; ".join(sorted(organism.name for organism in reading.standing())).capitalize()
        summaries: dict[OrganismClass, str] = {
            "no_growth": "No growth",
            "pending": f"{names}; results to date".removeprefix("; "),
            "cancelled": "Cancelled",
            "unanswered": "See report",
        }
        for candidate in (line, summaries.get(reading.kind, names)):
            short = candidate[:MAX_STORED_LENGTH].rstrip()
            if short and _meaning(self.classify(short)) == _meaning(reading):
                return short
        if reading.kind == "pathogen":
            pathogens = (grown.name for grown in reading.growth if grown.kind == "pathogen")
            return min(pathogens).capitalize()[:MAX_STORED_LENGTH]
        return f"{UNREADABLE} {line}"[:MAX_STORED_LENGTH].rstrip()

    # The names are loaded on first use, since many processes never read a culture.
    @cached_property
    def _names(self) -> OrganismNames:
        return OrganismNames(self._site.get("pathogen", ()), self._site.get("contaminant", ()))

    @cached_property
    def _terms(self) -> TermReader:
        return TermReader(self._names)

    @cached_property
    def _whole_texts(self) -> dict[str, Reading]:
        """The site's phrases, each of which settles a text that has nothing else."""
        readings = {
            name: Reading(frozenset([self._names.named(name)])) for name in self._names.local
        }
        for phrase in self._site.get("no_growth", ()):
            readings[normalise(phrase)] = Reading(no_growth=True)
        for phrase in self._site.get("cancelled", ()):
            readings[normalise(phrase)] = Reading(cancelled=True)
        return readings

    def _read(self, text: str) -> Reading:
        if len(text) > MAX_TEXT_LENGTH:
            return Reading(frozenset([_UNCLEAR]))
        if self._site and (listed := self._whole_texts.get(normalise(text))):
            return listed
        terms = self._terms.terms(text)
        roles = {term.role for term in terms}
        if Role.UNREADABLE in roles:
            return Reading(frozenset([_UNCLEAR]))
        clauses = list(read_clauses(terms, self._names.is_screened))
        if not any(term.text == "coagulase positive" for term in terms):
            self._name_other_staphylococci(clauses)
        self._doubt_remarks(clauses)
        reading = combine(map(self._read_clause, clauses))
        if Role.STAIN_ONLY in roles:
            stains = (grown for grown in reading.growth if grown.provisional)
            return Reading(frozenset(stains) or frozenset([_UNNAMED]))
        if reading.cancelled and reading.growth == {_UNCLEAR} and Role.ORGANISM not in roles:
            return Reading(cancelled=True)  # The other words give the reason.
        return reading

    def _name_other_staphylococci(self, clauses: list[Clause]) -> None:
        """Read "Staphylococcus species, not aureus" as laboratories mean it."""
        for clause, following in pairwise(clauses):
            if clause.subject is None or following.subject is None:
                continue
            names = (clause.subject.text, following.subject.text)
            excluded = following.denied and following.leads and not following.doubted
            if names == ("staphylococcus", "staphylococcus aureus") and excluded:
                organism = self._names.named("coagulase negative staphylococcus")
                clause.subject = clause.subject._replace(organism=organism)

    def _doubt_remarks(self, clauses: list[Clause]) -> None:
        """Doubt an organism among unknown words, if the text has a result without it.

        "No growth. Patient on treatment for Candida" is a result followed by a remark.
        """
        remarks = [
            clause
            for clause in clauses
            if clause.is_about(Role.ORGANISM) and clause.has(Role.UNKNOWN)
            if not clause.has(Role.PLACE)
        ]
        if not remarks:
            return
        rest = combine(
            self._read_clause(clause) for clause in clauses if not clause.has(Role.UNKNOWN)
        )
        if rest.no_growth or rest.identified:
            for remark in remarks:
                remark.doubted |= not remark.denied

    def _read_clause(self, clause: Clause) -> Reading:
        in_notice = clause.has(Role.NOTICE)
        unclear = clause.has(Role.UNKNOWN) and not in_notice
        if clause.is_about(Role.ORGANISM, Role.OTHER_ORGANISM):
            reading = self._read_organism(clause)
        elif clause.is_about(Role.MARKER, Role.TRAIT):
            # A property implies an isolate.
            implied = clause.bare and not clause.is_caption and not in_notice
            reading = Reading(frozenset([_UNNAMED] if implied or clause.affirmed else []))
        elif in_notice:
            reading = Reading(frozenset([_UNNAMED] if "positive" in clause.words else []))
        else:
            reading = _read_general(clause)
        return reading._replace(growth=reading.growth | {_UNCLEAR}) if unclear else reading

    def _read_organism(self, clause: Clause) -> Reading:
        assert clause.subject is not None
        organism = clause.subject.organism or _UNCLEAR
        if clause.denied and not clause.doubted:
            return Reading(denies=True)
        # An obscure genus among unknown words may be a word of another language.
        obscure = not organism.shapes and not self._names.is_familiar(organism.name)
        if (
            clause.doubted
            or clause.has(Role.NOTICE)
            or (clause.has(Role.TEST) and not clause.affirmed)
            or (clause.has(Role.UNKNOWN) and obscure)
        ):
            organism = organism._replace(kind="unknown")
        return Reading(frozenset([organism]))


def _read_general(clause: Clause) -> Reading:
    """Read a clause that is about the whole culture, and names no organism."""
    if clause.has(Role.CANCEL):
        return Reading(frozenset([_UNCLEAR])) if clause.denied else Reading(cancelled=True)
    if clause.doubted:
        return Reading(frozenset([_UNCLEAR]))
    subject = clause.subject.text if clause.subject else ""
    unfinished = clause.has(Role.AWAITED, Role.INTERIM)
    if not clause.denied:
        grew = (clause.affirmed and not clause.is_caption) or subject not in ("", "organisms")
        return Reading(frozenset([_UNNAMED] if grew else []), unfinished=unfinished)
    # "No organisms identified" is no growth, but "organism not identified" is not.
    if clause.has(Role.SOME) or (clause.words & {"identified", "confirmed"} and not clause.leads):
        return Reading(frozenset([_UNCLEAR]))
    if _denies_all_growth(clause, subject):
        return Reading(no_growth=True, unfinished=unfinished)
    return Reading(unfinished=unfinished, denies=True)


def _denies_all_growth(clause: Clause, subject: str) -> bool:
    """Whether a denial is the culture's own result, and not a stain's, a test's or a heading."""
    if clause.has(Role.MICROSCOPY, Role.TEST) or ("seen" in clause.words and subject != "growth"):
        return False
    if subject and clause.leads:
        return True
    if subject in ("fungi", "mycobacteria") or clause.is_caption:
        return False
    if (subject or clause.has(Role.ANYTHING)) and (clause.has_verdict or "not" not in clause.words):
        return True
    return not clause.words.isdisjoint(_CULTURE_VERDICTS)


def _one_line(text: str) -> str:
    """A text with its lines joined. A line ends a sentence, unless it ends in punctuation."""
    lines = (
        " ".join("".join(char if char.isprintable() else " " for char in line).split())
        for line in text.splitlines()
    )
    *others, last = list(filter(None, lines)) or [""]
    return " ".join([*(line if line[-1] in ".,;:" else f"{line};" for line in others), last])


def _meaning(reading: Reading) -> tuple[OrganismClass, bool, set[str]]:
    return reading.kind, reading.stain_only, {organism.name for organism in reading.identified}
