"""Splitting a culture's text into terms: organisms, the words about them, and punctuation."""

import re
from enum import StrEnum, auto
from typing import NamedTuple

from bsiwatch.clinical.organism_names import (
    WORD,
    Organism,
    OrganismNames,
    phrases,
    shipped,
    spellings,
)


class Role(StrEnum):
    """What a term does in its clause. culture_words.toml lists the words of each role."""

    # Subjects, which a clause is about.
    ORGANISM = auto()
    OTHER_ORGANISM = auto()  # "anaerobes": neither a name nor everything
    ANYTHING = auto()  # "growth": denying it is a negative
    NO_GROWTH = auto()
    NO_GROWTH_YET = auto()
    MARKER = auto()  # "mecA"
    TRAIT = auto()  # "resistant"
    # Words about the subject that follows.
    DENY_NEXT = auto()
    EXCEPT = auto()
    AFFIRM_NEXT = auto()
    DOUBT_NEXT = auto()
    # Words about their own clause.
    DENY = auto()
    AFFIRM = auto()
    DOUBT = auto()
    TEST = auto()  # "PCR": the organism is only a target until a result is given
    MICROSCOPY = auto()
    AWAITED = auto()
    INTERIM = auto()
    CANCEL = auto()
    PLACE = auto()  # "anaerobic bottle"
    SOME = auto()  # "1 of 2"
    REFERENCE = auto()  # "see comment"
    NOTICE = auto()  # "called to": the rest of the sentence is not a result
    # Words about the whole text.
    STAIN_ONLY = auto()
    UNREADABLE = auto()
    # Punctuation and conjunctions.
    STOP = auto()
    COMMA = auto()
    AND = auto()
    OR = auto()
    COLON = auto()
    OPEN = auto()
    CLOSE = auto()
    # The rest.
    SUBSPECIES = auto()
    IDLE = auto()
    UNKNOWN = auto()


class Term(NamedTuple):
    """A word, phrase or mark of a text. `text` is normalised."""

    role: Role
    text: str
    organism: Organism | None = None


_TOKEN = re.compile(rf"{WORD.pattern}|[.!;|\n,+&/:=()\[\]\u2013\u2014]|(?<!\w)-|-(?!\w)")
_MARKS = {
    mark: role
    for marks, role in (
        (".!;|\n", Role.STOP),
        (",+", Role.COMMA),
        ("&/", Role.AND),
        (":=-\u2013\u2014", Role.COLON),
        ("([", Role.OPEN),
        (")]", Role.CLOSE),
    )
    for mark in marks
}
# Shorthand that is spelled out before a text is split.
_SHORTHAND = [
    (re.compile(pattern), words)
    for pattern, words in (
        (r"\r\n?", "\n"),
        (r"\((?:s|i|es)\)|\bno\. ?(?=\d)|(?<=\d)(?:[.:](?=\d)|(?:st|nd|rd|th)\b)", " "),
        (r"\b(isolate|organism|bottle) no (?=\d)", r"\1 "),
        (r"\(-\)|-ve\b|(?<=coag )-(?! ?\w)", " negative "),
        (r"(?<![-\d])-(?= ?(?:[,;)]|$))", " absent "),
        (r"\(\+\)|\+ve\b", " positive "),
        (r"\br/o\b", "rule out"),
        (r"\bn/a\b", "n a"),
        (r"\band/or\b", "or"),
        (r"\?", " query "),
        (r"(?<=[.;\n]) ?for (?=[a-z])", " if "),  # "For Brucella, call us" is advice.
        (r"\(was\b", "(previously"),
        (r"(?<=[a-z:] )(?<!day )0(?= ?(?:cfu|[,;)]|$))", " n a "),
        (r"\bnon-(?!detect|react)", "non prefix "),
        (r"\bday (\d) of (?!\1)\d\b", "to date"),
        (r"(?<![\d/])0 ?(?:/|of|out of) ?\d(?![\d/])", " none "),
        (r"(?<![\d/])(\d) ?(?:/|of|out of) ?(?!\1)\d(?![\d/])", " some "),
        (r"(?<=\d)[-/](?=\d)", " "),
        (r" / ", " spaced slash "),
        (r"\b(sp|spp|ssp|subsp|var|staph|strep|kleb|ps|coag|gm|grp|gp|dr|mr|mrs|ms|vs)\.", r"\1 "),
        (r"\b(coag(?:ulase)?|gram)[ -]{1,2}(neg|pos)\.", r"\1 \2 "),
    )
]
_BETWEEN_PARTS = (Role.IDLE, Role.COMMA, Role.AND, Role.COLON)
_MAX_BETWEEN_PARTS = 5
_UNFINISHED_LINE = (Role.COLON, Role.COMMA, Role.AND, Role.OR, Role.DENY_NEXT, Role.DOUBT_NEXT)


class TermReader:
    """Splits texts into terms, given the organisms' names at one site."""

    def __init__(self, names: OrganismNames) -> None:
        self._names = names
        self._phrases = {
            phrase: Term(Role(role), phrase)
            for role, listed in shipped("culture_words.toml")["roles"].items()
            for phrase in phrases(listed)
        }
        self._phrases |= {name: _term(names.named(name)) for name in names.listed() | names.local}
        self._beginnings = {
            " ".join(words[:length])
            for words in map(str.split, self._phrases)
            for length in range(1, len(words))
        }

    def terms(self, text: str) -> list[Term]:
        tokens = _tokens(text)
        terms: list[Term] = []
        genus = ""
        start = 0
        while start < len(tokens):
            term, stop = self._next(tokens, start)
            if term.role is Role.UNKNOWN and (species := self._names.species(genus, term.text)):
                # This is a bare epithet, as in "Bacillus cereus/anthracis".
                term = _term(species)
                if terms[-1].text in ("/", "spaced slash"):
                    terms[-1] = Term(Role.OR, "/")
            elif term.organism is not None and term.text:
                genus = term.text.split()[0]
            self._append(terms, term)
            start = stop
        return terms

    def _next(self, tokens: list[str], start: int) -> tuple[Term, int]:
        """The longest term that begins at a token, and where it stops."""
        word = tokens[start]
        if word in _MARKS:
            return Term(_MARKS[word], word), start + 1
        term, stop = self._phrase(tokens, start)
        after = start + 1 + (len(word) == 1 and tokens[start + 1 : start + 2] == ["."])
        following = tokens[after] if after < len(tokens) else ""
        if stop <= after + 1 and (species := self._names.species(word, following)):
            return _term(species), after + 1
        if stop > start + 1:
            return term, stop
        if word == "non":
            return self._after_non(tokens, start + 1)
        if term.role is Role.UNKNOWN and self._names.is_genus(word):
            term = _term(self._names.named(word))
        # Most genera's species are not listed, so any other word after one is taken for its own.
        has_species = term.role is Role.SUBSPECIES or (
            term.organism is not None
            and not term.organism.provisional
            and (self._names.is_genus(word) or word in self._names.local)
        )
        if has_species and following.isalpha() and not self._names.is_genus(following):
            is_initial = len(following) == 1 and tokens[after + 1 : after + 2] == ["."]
            if not is_initial and self._phrase(tokens, after)[0].role is Role.UNKNOWN:
                return term, after + 1
        return term, stop

    def _phrase(self, tokens: list[str], start: int) -> tuple[Term, int]:
        """The longest listed phrase at a token. Only a site's names may span punctuation."""
        phrase = tokens[start]
        unlisted = Term(Role.IDLE if phrase.isdigit() else Role.UNKNOWN, phrase)
        longest = (self._phrases.get(phrase, unlisted), start + 1)
        spans_marks = False
        for index in range(start + 1, len(tokens)):
            if phrase not in self._beginnings:
                break
            if tokens[index] in _MARKS:
                spans_marks |= len(phrase) > 1 or tokens[index] != "."
                continue
            phrase = f"{phrase} {tokens[index]}"
            if phrase in (self._names.local if spans_marks else self._phrases):
                longest = (self._phrases[phrase], index + 1)
        return longest

    def _after_non(self, tokens: list[str], start: int) -> tuple[Term, int]:
        """Read "non" and its word as a marker, as in "non-typhoidal", or else "non" as "not"."""
        hyphenated = tokens[start : start + 1] == ["prefix"]
        start += hyphenated
        if start < len(tokens) and tokens[start] != "non":
            term, stop = self._next(tokens, start)
            describes = term.role in (Role.MARKER, Role.TRAIT, Role.ORGANISM, Role.IDLE)
            if hyphenated or describes or self._names.is_epithet(term.text):
                return Term(Role.MARKER, "non"), stop
        return Term(Role.DENY_NEXT, "not"), start

    def _append(self, terms: list[Term], term: Term) -> None:
        """Add a term, joining it to the other part of a compound name if that came just before."""
        if term.text == "\n" and terms and terms[-1].role in _UNFINISHED_LINE:
            return
        first = max(len(terms) - 1 - _MAX_BETWEEN_PARTS, 0)
        for index in reversed(range(first, len(terms))):
            if organism := self._names.compound(terms[index].text, term.text):
                brackets = [mark for mark in terms[index:] if mark.role in (Role.OPEN, Role.CLOSE)]
                terms[index:] = [_term(organism), *brackets]
                return
            if terms[index].role not in (*_BETWEEN_PARTS, Role.OPEN, Role.CLOSE):
                break
        terms.append(term)


def _term(organism: Organism) -> Term:
    return Term(Role.ORGANISM, organism.name, organism)


def _tokens(text: str) -> list[str]:
    text = text.casefold().strip()
    for pattern, words in _SHORTHAND:
        text = pattern.sub(words, text)
    usual = spellings()
    return [usual.get(token, token) for token in _TOKEN.findall(text)]
