"""Classifying an organism by its name."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from importlib import resources
from typing import Literal, NamedTuple

Listed = Literal["pathogen", "contaminant", "no_growth", "cancelled"]
OrganismClass = Literal[Listed, "unknown"]

# These words can appear beside a contaminant's name without implying a second organism.
_FILLER = {"species", "sp", "spp", "group", "complex", "presumptive", "probable", "isolated"}
_NEGATION = re.compile(r"\b(not|non|no)\b.*")


class Organism(NamedTuple):
    """An organism's class, and the listed name that it matched, if any."""

    kind: OrganismClass
    listed_as: str


def _normalise(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


@cache
def _shipped() -> dict[Listed, list[str]]:
    text = resources.files(__package__).joinpath("organisms.toml").read_text("utf-8")
    return tomllib.loads(text)  # type: ignore[return-value]


class Organisms:
    """Classifies a laboratory's organism names, using the shipped lists and a site's own."""

    def __init__(self, site: Mapping[Listed, Sequence[str]]) -> None:
        self._kinds: dict[str, Listed] = {
            _normalise(name): kind
            for lists in (_shipped(), site)
            for kind, names in lists.items()
            for name in names
        }
        growing = [
            name for name, kind in self._kinds.items() if kind in ("pathogen", "contaminant")
        ]
        longest_first = sorted(growing, key=len, reverse=True)
        self._names = re.compile(rf"\b({'|'.join(map(re.escape, longest_first))})\b")
        self.classify = lru_cache(maxsize=4096)(self._classify)

    def grew(self, name: str) -> bool:
        return self.classify(name).kind not in ("no_growth", "cancelled")

    def _classify(self, name: str) -> Organism:
        text = _normalise(name)
        if text in self._kinds:
            return Organism(self._kinds[text], text)
        # "Bacillus species, not anthracis" is a Bacillus. "MRSA not detected" is no MRSA.
        full_text = text
        if negated := _NEGATION.search(text):
            if re.search(r"\b(detected|isolated|found|seen|growth|present)\b", negated[0]):
                return Organism("unknown", text)
            text = text[: negated.start()]
        matches = list(self._names.finditer(text))
        if re.search(r"\b(negative for|screen)\b", text) or not matches:
            return Organism("unknown", text)
        for match in matches:
            if self._kinds[match[0]] == "pathogen":
                return Organism("pathogen", match[0])
        rest = [word for word in self._names.sub(" ", text).split() if word not in _FILLER]
        species = (
            len(rest) == 1 and " " not in matches[0][0] and f"{matches[0][0]} {rest[0]}" in text
        )
        alone = (species or not rest) and not self._names.search(full_text[len(text) :])
        return Organism("contaminant" if alone else "unknown", matches[0][0])
