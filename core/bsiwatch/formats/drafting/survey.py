"""What a sample holds that a site map must explain, counted alike for every format."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bsiwatch.clinical.codes import Coding, Meaning
from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.site_map import SiteMap, SpecimenKind
from bsiwatch.formats.drafting.identifiers import PatientWords
from bsiwatch.formats.drafting.names import mentions_culture
from bsiwatch.formats.messages.directory import Directory, Identifier
from bsiwatch.formats.messages.measurements import CULTURE_TESTS, Measurements
from bsiwatch.formats.messages.translation import MAX_NAME_LENGTH

# This matches a whole time that has a time of day but no offset. DuckDB runs it too.
LOCAL_TIME = re.compile(
    r"(?:\d{10,14}|\d{8}T\d{4,6})(?:\.\d+)?"
    r"|[^:]*[ T]\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[apAP][mM])?"
)
# A comma before exactly three digits may group thousands, so that is not taken for a number.
_NUMBER = re.compile(r"(?:[<>]=? ?)?([-+]?(?:\d{1,12}(?:\.\d*|,(?!\d{3}$)\d+)?|\.\d+))", re.ASCII)
_PRESSURES = re.compile(r"\d{2,3} ?/ ?\d{2,3}\b", re.ASCII)
_NO_VALUE = -99  # Monitors send -999 or -99.9 when they have no value.

# These are the alternative spellings in which one unit was given. It is empty for no unit.
Unit = tuple[str, ...]


@dataclass
class Values:
    """The results of one code in one unit. Text is counted and never kept."""

    count: int = 0
    pressures: int = 0
    numbers: Counter[float] = field(default_factory=Counter)

    def add(self, value: float | str | None, count: int) -> None:
        self.count += count
        if isinstance(value, str):
            self.pressures += count if _PRESSURES.match(value) else 0
        elif value is not None and value > _NO_VALUE:
            self.numbers[value] += count

    def median(self) -> float | None:
        remaining = self.numbers.total() / 2
        for number in sorted(self.numbers):
            remaining -= self.numbers[number]
            if remaining <= 0:
                return number
        return None


class Context(NamedTuple):
    """What surrounds a result: the words of its panel and its site, and its specimen's kind."""

    text: str = ""
    specimen: SpecimenKind | None = None
    in_culture: bool = False


@dataclass
class CodeUse:
    """How a sample uses one unmapped code."""

    names: Counter[str] = field(default_factory=Counter)
    contexts: set[Context] = field(default_factory=set)
    units: defaultdict[Unit, Values] = field(default_factory=lambda: defaultdict(Values))

    def count(self) -> int:
        return sum(values.count for values in self.units.values())


@dataclass
class SenderUse:
    """How many of a sender's records there are, and how many lack a zone or an authority.

    `header_offsets` counts those with local times that would borrow the offset of MSH-7.
    """

    records: int = 0
    local_times: int = 0
    header_offsets: int = 0
    bare_identifiers: int = 0


@dataclass
class AuthorityUse:
    """An authority's identifiers: their types, and how many would name their patient."""

    count: int = 0
    chosen: int = 0
    kinds: set[str] = field(default_factory=set)


class Place(NamedTuple):
    """A location. `names` has all that a site map could call it, and the first is the clearest.

    `prose` has those of them that are free text, which might describe a patient's home.
    """

    names: tuple[str, ...]
    prose: frozenset[str] = frozenset()


class Survey:
    """The counts of everything in a sample that `site` does not explain yet."""

    def __init__(self, site: SiteMap) -> None:
        self.site = site
        self.catalogue = site.catalogue()
        self.measurements = Measurements(site, self.catalogue)
        self._directory = Directory(site)
        self._default_directory = Directory(SiteMap())
        self._labeller = Labeller(CultureRule(organisms=site.organisms))
        self.patient_words = PatientWords()
        self.records: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.codes: defaultdict[Coding, CodeUse] = defaultdict(CodeUse)
        self.table_codes: set[Coding] = set()
        self.codes_with_systems: set[str] = set()
        self.variables: defaultdict[tuple[str, Unit], Values] = defaultdict(Values)
        self.decimal_commas = 0
        self.places: Counter[Place] = Counter()
        self.authorities: defaultdict[tuple[str, ...], AuthorityUse] = defaultdict(AuthorityUse)
        self.senders: defaultdict[str, SenderUse] = defaultdict(SenderUse)
        self.local_table_times = 0
        self.specimens: Counter[tuple[str, str]] = Counter()
        self.unclear_organisms: Counter[str] = Counter()
        self.words: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.column_notes: list[str] = []

    def add_result(
        self,
        codings: Sequence[Coding],
        meaning: Meaning,
        name: str,
        value: float | str | None,
        unit: Iterable[str],
        context: Context,
        count: int = 1,
    ) -> None:
        """Count a result under its code if that is unmapped, and otherwise under its variable."""
        spellings = tuple(dict.fromkeys(text[:MAX_NAME_LENGTH] for text in unit if text))
        self.codes_with_systems.update(code for system, code in codings if system)
        if meaning.verdict == "unmapped" and codings:
            use = self.codes[codings[0]]
            use.names[name[:MAX_NAME_LENGTH]] += count
            use.contexts.add(context)
            use.units[spellings].add(self._number(value), count)
        elif meaning.verdict == "accepted" and meaning.name not in CULTURE_TESTS:
            ignored = context.specimen == "other" and meaning.name in self.measurements.labs
            if value not in (None, "") and not ignored and (spellings or not meaning.unit):
                self.variables[meaning.name, spellings].add(self._number(value), count)

    def add_order(self, codings: Sequence[Coding], name: str, context: Context) -> None:
        """Count an order, a report or a panel. Its code matters only if it may be a culture."""
        if codings and mentions_culture(f"{codings[0][1]} {name}"):
            meaning = self.measurements.meaning(tuple(codings))
            self.add_result(codings, meaning, name, None, (), context)

    def add_culture(self, culture: Culture, count: int = 1) -> None:
        self.unclear_organisms.update(dict.fromkeys(self._labeller.unclear(culture), count))

    def add_specimen(self, codings: Sequence[Coding], text: str) -> SpecimenKind | None:
        """Return a specimen's kind, and count it if its type is given but not known."""
        kind = self.measurements.vocabulary.specimen(codings, text).kind
        if kind is None and (codings or text):
            self.specimens[codings[0][1] if codings else text, text[:MAX_NAME_LENGTH]] += 1
        return kind

    def add_identifiers(self, identifiers: Sequence[Identifier], sender: str | None) -> None:
        """Count the authorities of one patient's identifiers, unless the site map settles them."""
        for identifier in identifiers:
            self.patient_words.add_number(identifier.value)
        if self.site.authorities and self._directory.patients(identifiers, sender):
            return
        own = self.site.sender(sender).authority
        best = self._default_directory.patients(identifiers, None)[:1]
        for value, spellings, kind in identifiers:
            chosen = best == [((*spellings, "")[0], value)]
            use = self.authorities[spellings or (own,)]
            use.count += 1
            use.chosen += chosen
            use.kinds.add(kind[:20])
            if chosen and not spellings and not own:
                self.senders[sender or ""].bare_identifiers += 1

    def add_times(self, sender: str | None, times: Iterable[str], has_offset: bool = False) -> None:
        """Count one record of a sender. `has_offset` is whether its header gives an offset."""
        use = self.senders[sender or ""]
        use.records += 1
        if any(LOCAL_TIME.fullmatch(text[:50]) for text in times):
            use.local_times += 1
            use.header_offsets += has_offset

    def _number(self, value: float | str | None) -> float | str | None:
        if not isinstance(value, str) or not (match := _NUMBER.fullmatch(value[:50].strip())):
            return value
        self.decimal_commas += "," in match[1]
        return float(match[1].replace(",", "."))
