"""Parsing a unit as UCUM, or as laboratories spell it, into what it measures and its size.

Case is ignored, except where it decides the meaning: `G/l` is giga per litre and `g/l` is grams.
"""

import re
import unicodedata
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal[
    "count",
    "percent",
    "mass",
    "amount",
    "charge",
    "activity",
    "volume",
    "time",
    "pressure",
    "celsius",
    "fahrenheit",
    "ph",
]
_MAX_LENGTH = 60
_ONE = Fraction(1)


class Unit(NamedTuple):
    """A parsed unit: `size` base units of `kind`, for each base unit of `per` if it has one.

    `counts` is "beats" or "breaths" if the unit says so, and is otherwise empty.
    """

    kind: Kind
    per: Kind | None
    size: Fraction
    counts: str = ""


class _Term(NamedTuple):
    kind: Kind
    size: Fraction


def _terms(*rows: tuple[Kind, str, str]) -> dict[str, _Term]:
    return {
        word: _Term(kind, Fraction(size)) for kind, size, words in rows for word in words.split()
    }


# The base units are the gram, mole, equivalent, enzyme unit, litre, second and pascal.
_METRIC = _terms(
    ("mass", "1", "g gs gm gms gram grams gramme"),
    ("amount", "1", "mol mole moles"),
    ("charge", "1", "eq equiv val"),
    ("activity", "1", "u iu ie unit units intunit intlunit intlunits"),
    ("activity", "6e7", "kat"),
    ("volume", "1", "l liter liters litre litres"),
    ("time", "1", "s sec secs second seconds sek"),
    ("pressure", "1", "pa"),
)
# No clinical unit is in mega, so "MG" and "Mg" are milligrams.
_PREFIXES = {
    word: Fraction(10) ** power
    for power, words in (
        (3, "k kilo"),
        (-1, "d deci"),
        (-3, "m milli"),
        (-6, "u mc micro"),
        (-9, "n nano"),
        (-12, "p pico"),
    )
    for word in words.split()
}
_MULTIPLES = _terms(
    ("count", "1e3", "k th thou thous thousand thousands tsd"),
    ("count", "1e5", "lakh lakhs"),
    ("count", "1e6", "mill million millions mio"),
    ("count", "1e9", "giga gpt bil bill billion"),
)
_TERMS = (
    {
        prefix + word: _Term(term.kind, term.size * factor)
        for prefix, factor in _PREFIXES.items()
        for word, term in _METRIC.items()
    }
    | _METRIC
    | _MULTIPLES
    | _terms(
        ("count", "1", "fraction ratio inr inr(poc)"),
        ("count", "1", "# count cell cells wbc wbcs plt plts platelets"),
        ("count", "1", "b bts beat beats br breath breaths insp resp resps respirations"),
        ("percent", "1", "% percent pct vol% %pcv %sat %spo2"),
        ("volume", "1e-6", "mm3 cmm cumm"),
        ("volume", "1e-3", "cc cm3"),
        ("time", "60", "min mins minute minutes"),
        ("pressure", "133.322", "mmhg mmofhg torr"),
        ("celsius", "1", "c cel celsius centigrade"),
        ("fahrenheit", "1", "f fahr fahrenheit"),
        ("ph", "1", "ph phunit phunits"),
    )
)
_ANNOTATION = re.compile(r"\{([^{}]*)\}")
_POWER_OF_TEN = re.compile(
    r"[x*]? ?(?:10 ?(?:\*\*?|\^|e|~| )|1?e|10(?=\()) ?\(?\+?(\d\d?)\)?(?!\d)"
)
_ROUND_NUMBER = re.compile(r"x? ?(1(?:,?0)*)(?![\d,.])")
_DEGREES = re.compile(r"^(?:°|o|deg(?:rees?)?)(?=[cf])")
# Each rewrites an abbreviation as a quotient. They run in order, while case still counts.
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?i) ?\((?:s|calc\.?|calculated|v/v)\)", ""),
        (r"(?i)^mm ?[/(] ?hg\)?$", "mmHg"),
        (r"(?i)(?:^| )per ", "/"),
        (r"(?i)^([^/]*?)[. ]?\b([a-z]+)\^?-1$", r"\1/\2"),
        (r"(?i)^(?:b|br|r)\.?p\.?m\.?$", "/min"),
        (r"(?i)^(m?gm?) ?%$", r"\1/dL"),
        (r"^([mun])M$", r"\1mol/L"),
        (r"^G(?= ?/ ?[lL]$)", "giga"),
        (r"(?i)(?<=m)\^3|(?<=m)\(3\)", "3"),
    )
)
_SIGNS = str.maketrans(
    {"\u03bc": "u", "\u00d7": "x", "\u00b7": ".", "\u2212": "-", "[": "", "]": ""}
)


def parse_unit(text: str) -> Unit | None:
    """The unit that a text names, or None if it is not understood or could mean two things."""
    return _parse(text) if len(text) <= _MAX_LENGTH else None


@lru_cache(maxsize=1024)
def _parse(written: str) -> Unit | None:
    # Unicode's compatibility form would turn 10 and a superscript 9 into 109.
    text = re.sub("(?<=10)(?=[\u00b2\u00b3\u00b9\u2070-\u2079])", "^", written)
    text = unicodedata.normalize("NFKC", re.sub("[\u00ba\u02da]", "°", text)).translate(_SIGNS)
    annotations = " ".join(_ANNOTATION.findall(text)).lower()
    # UCUM gives an annotation no meaning, so a sender that puts a multiplier in one is in error.
    if any(word in _MULTIPLES or word.isdigit() for word in re.split(r"\W+", annotations)):
        return None
    text = " ".join(_ANNOTATION.sub("", text).split())
    if not (text or annotations) or re.match(r"MI?U\b", text):  # That is mega or milli.
        return None
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    above, slash, below = text.lower().partition("/")
    numerator = _term(above)
    denominator = _term(below) if slash else None
    if numerator is None or (slash and denominator is None):
        return None
    if denominator is None:
        bare_multiple = numerator.kind == "count" and numerator.size != 1
        return None if bare_multiple else Unit(numerator.kind, None, numerator.size)
    named = f"{annotations} {above}"
    counts = "beats" if "beat" in named else "breaths" if "breath" in named else ""
    return Unit(numerator.kind, denominator.kind, numerator.size / denominator.size, counts)


def _term(text: str) -> _Term | None:
    """One side of a quotient: a power of ten, a word, both or neither."""
    text = text.strip()
    factor = _ONE
    if match := _POWER_OF_TEN.match(text):
        factor = Fraction(10) ** int(match[1])
    elif match := _ROUND_NUMBER.match(text):
        factor = Fraction(match[1].replace(",", ""))
    word = _DEGREES.sub("", re.sub(r"[ .'_]", "", text[match.end() if match else 0 :]))
    term = _TERMS.get(word or "count") or _MULTIPLES.get(word.removesuffix("cells"))
    return term and _Term(term.kind, term.size * factor)
