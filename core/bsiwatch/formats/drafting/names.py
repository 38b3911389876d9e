"""Recognising a variable or a test by the words of its name."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass
from importlib import resources
from typing import Any

from bsiwatch.clinical.catalogue import Catalogue, Variable

# LOINC's long names give the kind of quantity in brackets, and the unit says the same.
_PROPERTY = re.compile(r"\[(?:[a-z #]{1,20}/volume|volume fraction|partial pressure|ratio)\]")
# These signs are words: "Ca++" is ionised, and "Neut #" is a count and not a share.
_WORD = re.compile(r"[^\W_]+|[+#%]")
_CULTURE = re.compile(
    r"(?<!diffi)(?<!oc)cult|kultur|\bb?cx\b|\bgram\b|organism|isolat|erreger", re.IGNORECASE
)


def words_of(text: str) -> list[str]:
    """The words of a name, in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return _WORD.findall(_PROPERTY.sub(" ", plain))


def mentions_culture(text: str) -> bool:
    return bool(_CULTURE.search(text))


@dataclass(frozen=True)
class Target:
    """A variable or a test that a code can be mapped to. names.toml explains the fields.

    `variable` has its units, and is None for a test whose results are not numbers.
    """

    name: str
    kind: str
    variable: Variable | None
    names: tuple[frozenset[str], ...]
    words: frozenset[str]
    elsewhere: re.Pattern[str]
    typical: tuple[float, float]
    needs_unit: bool
    caution: str

    def is_named(self, words: frozenset[str]) -> bool:
        """Whether these words hold one of its names, whatever else they say."""
        return any(name <= words for name in self.names)

    def look_alike_word(self, text: str) -> str | None:
        """A word of a panel, a site or a code which shows that something else was measured."""
        for word in words_of(text):
            # A code such as UGLU or GLUCSF joins that word to the name.
            affixes = (
                word.removeprefix(name) if word.startswith(name) else word.removesuffix(name)
                for name in self.words
                if frozenset([name]) in self.names and word not in self.words
            )
            if any(map(self.elsewhere.fullmatch, (word, *affixes))):
                return word
        return None


def load_targets(catalogue: Catalogue) -> dict[str, Target]:
    """Every variable and test by its name. A site's own variable is known by its name and label."""
    data = tomllib.loads(resources.files(__package__).joinpath("names.toml").read_text("utf-8"))
    variables = {variable.name: variable for variable in catalogue}
    entries = {
        variable.name: {"names": f"{variable.name}, {variable.label.replace(',', ' ')}"}
        for variable in catalogue
    }
    return {
        name: _build_target(name, entry, data["kinds"], variables)
        for name, entry in (entries | data["names"]).items()
    }


def _build_target(
    name: str,
    entry: dict[str, Any],
    kinds: dict[str, dict[str, str]],
    variables: dict[str, Variable],
) -> Target:
    variable = variables.get(entry.get("variable", name))
    kind = variable.kind if variable else entry["kind"]
    spaced = [words for words in map(words_of, entry["names"].split(",")) if words]
    names = tuple(frozenset(words) for name in spaced for words in (name, ["".join(name)]))
    neutral = f"{kinds[kind]['words']} {entry.get('words', '')}".split()
    patterns = filter(None, (kinds[kind].get("elsewhere"), entry.get("elsewhere")))
    low, high = entry.get("typical") or (variable.survivable if variable else (0, 0))
    return Target(
        name=name,
        kind=kind,
        variable=variable,
        names=names,
        words=frozenset(neutral).union(*names),
        elsewhere=re.compile("|".join(patterns) or "(?!)"),
        typical=(low, high),
        needs_unit=entry.get("needs_unit", False),
        caution=entry.get("caution", ""),
    )
