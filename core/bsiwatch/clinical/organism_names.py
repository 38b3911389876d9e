"""Organisms' names and their classes: from the taxonomy, the shipped lists and a site's own."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources
from itertools import product
from typing import Any, Literal, NamedTuple

GrowthClass = Literal["pathogen", "contaminant", "unknown"]
WORD = re.compile(r"[^\W\d_]+|\d+")


class Organism(NamedTuple):
    """Something that grew: its class, and one name for all the ways to write it.

    `shapes` has its genus and how it looks on a stain, where that is known. If it is `provisional`,
    as a stain is, they are what it could turn out to be, and none means anything.
    """

    kind: GrowthClass
    name: str
    shapes: frozenset[str] = frozenset()
    provisional: bool = False


@cache
def shipped(file: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(file).read_text("utf-8"))


def phrases(text: str) -> list[str]:
    """The phrases of a comma-separated list in culture_words.toml."""
    return [" ".join(phrase.split()) for phrase in text.split(",")]


@cache
def spellings() -> dict[str, str]:
    table = shipped("culture_words.toml")["spellings"]
    return {variant: word for word, variants in table.items() for variant in phrases(variants)}


def normalise(text: str) -> str:
    """A text's words in lower case and in their usual spelling, without punctuation."""
    usual = spellings()
    return " ".join(usual.get(word, word) for word in WORD.findall(text.casefold()))


class _Taxonomy:
    """The shipped names, indexed for looking up."""

    def __init__(self) -> None:
        rule = shipped("organisms.toml")
        text = resources.files(__package__).joinpath("taxonomy.txt").read_text("utf-8")
        rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
        self.genera = {row[0] for row in rows} - set(rule["not_genera"])
        self.synonyms: dict[str, str] = {
            old: name for name, olds in rule["synonyms"].items() for old in olds
        }
        self.shapes: dict[str, set[str]] = {}
        for shape, genera in rule["shapes"].items():
            for genus in genera.split():
                self.shapes.setdefault(genus, {genus}).add(shape)
        listed = map(str.split, [*rule["pathogen"], *rule["contaminant"], *self.synonyms])
        binomials = [words for words in listed if len(words) == 2 and words[0] in self.genera]
        self.genera_of: dict[str, set[str]] = {}
        for genus, *epithets in rows + binomials:
            for epithet in epithets:
                self.genera_of.setdefault(epithet, set()).add(genus)
        self.compounds: dict[tuple[str, ...], str] = {
            parts: name
            for name, forms in rule["compounds"].items()
            for form in forms
            for parts in product(*(part.split("|") for part in form.split(" + ")))
        }


_taxonomy = cache(_Taxonomy)


class OrganismNames:
    """Finds the organism that a normalised name means, given a site's own lists."""

    def __init__(self, pathogens: Sequence[str], contaminants: Sequence[str]) -> None:
        self._rule = shipped("organisms.toml")
        self._taxonomy = _taxonomy()
        self._kinds: dict[str, GrowthClass] = {}
        self._list(self._rule["pathogen"], "pathogen")
        self._list(self._rule["contaminant"], "contaminant")
        self._list(pathogens, "pathogen")
        self._list(contaminants, "contaminant")
        self.local = set(map(normalise, [*pathogens, *contaminants])) - {""}

    def listed(self) -> set[str]:
        """Every name that is read as a fixed phrase."""
        return {*self._kinds, *self._rule["stains"], *self._taxonomy.synonyms}

    def is_genus(self, word: str) -> bool:
        return word in self._taxonomy.genera

    def is_epithet(self, word: str) -> bool:
        return word in self._taxonomy.genera_of

    def is_familiar(self, genus: str) -> bool:
        """Whether a genus is listed anywhere, and so is not just one of the taxonomy's many."""
        return genus in self._kinds or genus in self._taxonomy.shapes

    def is_screened(self, name: str) -> bool:
        return name in self._rule["screened"]

    def compound(self, first: str, second: str) -> Organism | None:
        name = self._taxonomy.compounds.get((first, second))
        return None if name is None else self.named(name)

    def named(self, written: str) -> Organism:
        """The organism of a genus, a listed name or a known species."""
        name = self._taxonomy.synonyms.get(written, written)
        words = name.split()
        genus = next((word for word in words if word in self._taxonomy.shapes), words[0])
        shapes = frozenset(self._taxonomy.shapes.get(genus, ()))
        kind = self._kinds.get(name)
        if name in self._rule["stains"] and kind != "contaminant":
            return Organism(kind or "unknown", name, frozenset(self._rule["stains"][name]), True)
        if kind is not None:
            return Organism(kind, name, shapes)
        for listed_genus in (written.split()[0], genus):
            if listed_genus in self._kinds:
                return Organism(self._kinds[listed_genus], listed_genus, shapes)
        return Organism(self._rule["other_species"].get(genus, "pathogen"), name, shapes)

    def species(self, genus: str, epithet: str) -> Organism | None:
        """The organism of a known species. `genus` may be an initial."""
        organisms = [self.named(name) for name in self._binomials(genus, epithet)]
        if len({organism.kind for organism in organisms}) > 1:
            return Organism("unknown", f"{genus} {epithet}")
        return organisms[0] if organisms else None

    def _binomials(self, genus: str, epithet: str) -> list[str]:
        genera = self._taxonomy.genera_of.get(epithet, ())
        names = sorted(f"{known} {epithet}" for known in genera if genus in (known, known[0]))
        # "S. hominis" is the listed or commensal Staphylococcus, and not a rare Streptococcus.
        usual = [
            name for name in names if name in self._kinds or not name.startswith("streptococcus ")
        ]
        return usual or names

    def _list(self, names: Iterable[str], kind: GrowthClass) -> None:
        """Give a class to each name, and to the usual name for the same organism."""
        for name in filter(None, map(normalise, names)):
            words = name.split()
            same = self._binomials(*words) if len(words) == 2 else []
            for cut in range(1, len(words)):
                parts = (" ".join(words[:cut]), " ".join(words[cut:]))
                same.append(self._taxonomy.compounds.get(parts, name))
            for written in (name, *same):
                self._kinds[self._taxonomy.synonyms.get(written, written)] = kind
