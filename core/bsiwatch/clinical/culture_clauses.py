"""Grouping a culture's terms into clauses, and finding which subjects each negation covers.

Where the words allow two readings, the subject is doubted. It is then neither reported nor denied.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from bsiwatch.clinical.culture_terms import Role, Term

_PROPERTIES = (Role.MARKER, Role.TRAIT)
_NAMED = (Role.ORGANISM, Role.OTHER_ORGANISM)
_JOINTS = (Role.STOP, Role.COMMA, Role.AND, Role.OR)
_LEADING = (Role.DENY_NEXT, Role.EXCEPT, Role.AFFIRM_NEXT, Role.DOUBT_NEXT)
_GROWTH = Term(Role.ANYTHING, "growth")
_FULL_STOP = Term(Role.STOP, ".")
_SPACED_SLASH = Term(Role.AND, "spaced slash")
_DENIED_PLACES = ({"no", "aerobic"}, {"no", "anaerobic"}, {"no", "aerobic", "anaerobic"})
_OTHER_BOTTLE = {"aerobic": "anaerobic", "anaerobic": "aerobic"}
IsScreened = Callable[[str], bool]


@dataclass
class Clause:
    """At most one subject, and what is said of it.

    `joint` is what came before it, or None if it follows the last clause directly. `roles` and
    `words` have its other terms, and `asides` the clauses in brackets after it.
    """

    joint: Term | None
    subject: Term | None = None
    roles: set[Role] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    asides: list["Clause"] = field(default_factory=list)
    denied: bool = False
    doubted: bool = False
    # Whether its denial or doubt came before its subject, and so may cover a list that follows.
    leads: bool = False
    # Whether it ends the text with a colon.
    is_caption: bool = False

    def has(self, *roles: Role) -> bool:
        return not self.roles.isdisjoint(roles)

    def is_about(self, *roles: Role) -> bool:
        return self.subject is not None and self.subject.role in roles

    def follows(self, *roles: Role) -> bool:
        return self.joint is not None and self.joint.role in roles

    @property
    def affirmed(self) -> bool:
        return self.has(Role.AFFIRM, Role.AFFIRM_NEXT) and not self.denied

    @property
    def bare(self) -> bool:
        """Whether nothing yet says if its subject was found."""
        return not (self.denied or self.doubted or self.affirmed)

    @property
    def has_verdict(self) -> bool:
        """Whether it has a word that usually closes a clause, such as "negative" or "detected"."""
        return self.has(Role.DENY, Role.AFFIRM)


def read_clauses(terms: list[Term], is_screened: IsScreened) -> Iterator[Clause]:
    """A text's clauses, each with whether its subject is denied or doubted."""
    splitter = _Splitter()
    for term, following in pairwise([*terms, Term(Role.STOP, ""), Term(Role.STOP, "")]):
        splitter.add(term, following)
    clauses = _attach_verdicts(splitter.clauses, None)
    for clause in clauses:
        clause.asides = _attach_verdicts(clause.asides, clause)
    _spread(clauses, is_screened)
    for clause in clauses:
        _spread(clause.asides, is_screened)
        _cover_asides(clause, is_screened)
        yield clause
        yield from clause.asides


class _Splitter:
    """Collects terms into clauses, from left to right."""

    def __init__(self) -> None:
        self.clauses = [Clause(Term(Role.STOP, ""))]
        self._level = self.clauses
        self._in_notice = False

    def add(self, term: Term, following: Term) -> None:
        clause = self._level[-1]
        role = term.role
        if role in _JOINTS:
            self._end(clause, term)
        elif role in (Role.OPEN, Role.CLOSE):
            self._bracket(term)
        elif role is Role.COLON:
            self._colon(clause, term, following)
        elif role in (Role.NO_GROWTH, Role.NO_GROWTH_YET):
            self.add(Term(Role.DENY_NEXT, "no"), _GROWTH)
            self.add(_GROWTH, following)
            self._level[-1].roles |= {Role.INTERIM} if role is Role.NO_GROWTH_YET else set()
        elif role in (*_NAMED, *_PROPERTIES, Role.ANYTHING):
            self._subject(clause, term)
        elif role is Role.NOTICE:
            self._in_notice = True
            self._start(Term(Role.COMMA, ","))
        elif clause.is_about(*_NAMED) and _is_other_bottle(term, clause):
            self._describe(self._start(Term(Role.COMMA, ",")), term)
        elif role not in (Role.IDLE, Role.SUBSPECIES):
            starts = role in _LEADING and (clause.subject or (clause.has_verdict and clause.denied))
            self._describe(self._start(None) if starts else clause, term)

    def _start(self, joint: Term | None) -> Clause:
        self._level.append(Clause(joint, roles={Role.NOTICE} if self._in_notice else set()))
        return self._level[-1]

    def _end(self, clause: Clause, joint: Term) -> None:
        # In "no aerobic or anaerobic growth", the subject is still to come.
        lists_places = joint.role is Role.COMMA and clause.words in _DENIED_PLACES
        goes_on = joint.role in (Role.AND, Role.OR) or lists_places
        if goes_on and not (clause.subject or clause.has_verdict):
            return
        if clause.subject is None and "growth of" in clause.words:
            clause.subject = _GROWTH
        self._in_notice &= joint.role is not Role.STOP
        self._start(joint)

    def _bracket(self, term: Term) -> None:
        outer = self.clauses[-1]
        if term.role is Role.OPEN and self._level is self.clauses:
            self._level = outer.asides
            self._start(term)
        elif term.role is Role.CLOSE and self._level is not self.clauses:
            self._level = self.clauses
        else:
            self._start(Term(Role.COMMA, ","))

    def _colon(self, clause: Clause, term: Term, following: Term) -> None:
        if clause.is_about(Role.ANYTHING) and not clause.denied:
            # "Organism isolated:" is a caption.
            clause.subject = None
            clause.roles -= {Role.AFFIRM}
            clause.roles.add(Role.ANYTHING)
        # "MRSA:" promises a result, so one that cannot be read is not a finding.
        unread = following.role in (Role.UNKNOWN, Role.REFERENCE) or not following.text
        clause.doubted |= term.text == ":" and unread and clause.is_about(*_NAMED) and clause.bare
        clause.roles.add(Role.COLON)
        clause.is_caption = not following.text

    def _describe(self, clause: Clause, term: Term) -> None:
        role = term.role
        if role in (Role.DENY, Role.DENY_NEXT, Role.EXCEPT):
            twice = clause.denied and not clause.is_about(Role.ANYTHING)
            clause.doubted |= twice or (clause.affirmed and clause.subject is not None)
            clause.denied = True
        elif role in (Role.DOUBT, Role.DOUBT_NEXT):
            clause.doubted = True
        elif role in (Role.AWAITED, Role.CANCEL):
            clause.doubted |= clause.is_about(*_NAMED)
        elif term.text == "positive":
            clause.doubted |= clause.denied
        clause.roles.add(role)
        clause.words.add(term.text)

    def _subject(self, clause: Clause, term: Term) -> None:
        if clause.is_about(*_PROPERTIES):
            if term.role in _PROPERTIES and not clause.has_verdict:
                clause.subject = term
                return
            if term.role not in _PROPERTIES:
                # The marker only described this subject, as in "mecA-negative S. aureus".
                clause.denied &= clause.leads and not clause.has(Role.DENY)
                clause.roles -= {Role.DENY, Role.AFFIRM}
                clause.subject = None
        elif term.role is Role.ANYTHING and clause.subject and not clause.has(Role.PLACE):
            return  # It adds nothing to "no bacterial organism growth" or "Candida growth".
        elif clause.is_about(Role.ANYTHING) and clause.bare:
            clause.subject = None
        if clause.subject or (clause.joint is None and clause.denied and clause.has_verdict):
            clause = self._start(Term(Role.COMMA, ",") if clause.has(Role.PLACE) else None)
        clause.subject = term
        clause.leads = clause.denied or clause.doubted or clause.has(Role.TEST)
        # In "aerobic bottle negative anaerobic bottle E. coli", the denial is of something else.
        clause.doubted |= clause.has(Role.DENY) and clause.has(Role.PLACE) and term.role in _NAMED


def _is_other_bottle(term: Term, clause: Clause) -> bool:
    """Whether a term turns to the second bottle, as in "aerobic: E. coli anaerobic: no growth"."""
    return _OTHER_BOTTLE.get(term.text) in clause.words


def _attach_verdicts(clauses: list[Clause], outer: Clause | None) -> list[Clause]:
    """Give the words of each clause with no subject to the clause before, if they may be its."""
    kept: list[Clause] = []
    for clause in clauses:
        if not (clause.subject or clause.roles or clause.asides):
            continue
        before = kept[-1] if kept else outer
        if before is None or not _is_verdict_on(clause, before):
            kept.append(clause)
            continue
        if before.is_about(Role.TRAIT) and clause.denied and clause.has_verdict and len(kept) > 1:
            # "S. aureus, methicillin resistant: not detected" may deny the organism.
            kept[-2].doubted |= kept[-2].bare
        conflict = clause.denied and (before.affirmed or clause.follows(Role.STOP))
        before.doubted |= clause.doubted or conflict
        before.denied |= clause.denied
        before.roles |= clause.roles
        before.words |= clause.words
        before.asides += clause.asides if before is not outer else []
    for before, clause in pairwise(kept):
        if before.is_about(Role.TRAIT) or not clause.is_about(Role.TRAIT):
            continue
        before.doubted |= clause.has(Role.DENY) and before.bare
    return kept


def _is_verdict_on(clause: Clause, before: Clause) -> bool:
    if before.subject is None or clause.has(Role.NOTICE):
        return False
    direct = clause.joint is None
    if clause.subject is not None:
        # "Candida: no growth" is about Candida.
        return (
            clause.is_about(Role.ANYTHING)
            and clause.denied
            and before.is_about(Role.ORGANISM)
            and before.bare
            and not before.follows(Role.OR)
            and not (clause.follows(Role.STOP) or clause.has(Role.PLACE))
        )
    if direct:
        return not (before.is_about(Role.ANYTHING) and before.denied)
    if not before.bare or (clause.has(Role.PLACE) and clause.denied):
        return False
    if clause.follows(Role.STOP):
        return clause.denied and before.is_about(*_NAMED) and not clause.has(Role.UNKNOWN)
    has_own_object = clause.has(Role.UNKNOWN) and clause.has(Role.DENY_NEXT)
    return clause.has_verdict or not has_own_object


def _spread(clauses: list[Clause], is_screened: IsScreened) -> None:
    """Extend each denial or doubt over the list that it opens or closes."""
    for before, clause in pairwise(clauses):
        if clause.has(Role.EXCEPT) and before.denied:
            clause.doubted = True
        if clause.is_about(*_NAMED) and clause.bare and before.denied:
            # "Negative" may belong to either side in "S. epidermidis negative MRSA".
            loose = before.subject is None and not before.has(Role.PLACE)
            clause.doubted = clause.joint is None or (loose and not clause.follows(Role.STOP))
        if clause.joint is not None and clause.joint.role is Role.OR:
            _doubt_alternatives(before, clause)
    covered = 0
    for index, clause in enumerate(clauses):
        if index >= covered and clause.leads and not clause.affirmed:
            covered = _spread_forwards(clauses, index, is_screened)
    for index, clause in enumerate(clauses):
        if not (clause.leads or clause.bare or clause.affirmed) and clause.is_about(*_NAMED):
            _spread_backwards(clauses, index, is_screened)


def _doubt_alternatives(first: Clause, second: Clause) -> None:
    """Doubt both sides of "S. aureus or S. epidermidis", unless their class is the same."""
    if first.subject and second.subject and not (first.denied or second.denied):
        organisms = (first.subject.organism, second.subject.organism)
        if len({organism.kind for organism in organisms if organism}) > 1:
            first.doubted = second.doubted = True


def _spread_forwards(clauses: list[Clause], start: int, is_screened: IsScreened) -> int:
    """Cover the list in "no MRSA, VRE or Candida", and return where it stops."""
    head = clauses[start]
    # A heading such as "Not detected:" covers the lines under it.
    heading = head.has(Role.COLON) and head.is_about(*_NAMED)
    stop = start + 1
    while stop < len(clauses):
        item = clauses[stop]
        ends = item.follows(Role.STOP) and not (heading and item.joint != _FULL_STOP)
        if ends or item.denied or item.has(Role.AFFIRM_NEXT) or "positive" in item.words:
            break
        stop += 1
    listed = False
    for item in reversed(clauses[start + 1 : stop]):
        item.leads = True
        if item.subject is None:
            continue
        plain = item.is_about(*_NAMED) and item.bare and not item.has(Role.PLACE)
        joined = item.follows(Role.AND) and plain and not head.is_about(Role.ANYTHING)
        listed |= item.follows(Role.OR) or joined
        if listed and head.denied:
            item.denied = True
        elif item.is_about(*_NAMED) and not _is_contaminant(item):
            # "No MRSA, E. coli isolated" and "no growth, E. coli" report E. coli.
            own_verdict = item.affirmed and not is_screened(item.subject.text)
            apart = own_verdict or (head.denied and not head.is_about(*_NAMED))
            item.doubted |= item.follows(Role.AND) or not apart
    return stop


def _spread_backwards(clauses: list[Clause], end: int, is_screened: IsScreened) -> None:
    """Cover the list in "MRSA, VRE and Candida not detected"."""
    start = end
    while start > 0 and clauses[start].follows(Role.COMMA, Role.AND, Role.OR):
        if not (clauses[start - 1].is_about(*_NAMED) and clauses[start - 1].bare):
            break
        start -= 1
    items = clauses[start : end + 1]
    all_screened = True
    for item, after in reversed(list(pairwise(items))):
        assert item.subject is not None
        assert after.subject is not None
        all_screened &= is_screened(after.subject.text)
        if not after.follows(Role.COMMA):
            # A spaced slash also separates statements, as in "E. coli / MRSA negative".
            apart = after.joint == _SPACED_SLASH
            apart |= _is_contaminant(item) or item.has(Role.PLACE)
            item.denied = after.denied and not apart
            item.doubted = after.doubted or not item.denied
        elif all_screened and is_screened(item.subject.text):
            item.doubted = True
        elif len(items) == 2 or all_screened or _is_contaminant(item):
            return  # In "E. coli, MRSA not detected", the comma ends what was found.
        else:
            item.doubted = True


def _cover_asides(clause: Clause, is_screened: IsScreened) -> None:
    """Extend a denial or doubt to the brackets in "no S. aureus (MRSA)" or "negative (MRSA)"."""
    unanswered_test = clause.has(Role.TEST) and not clause.affirmed
    if clause.is_about(Role.ANYTHING) or not (clause.denied or clause.doubted or unanswered_test):
        return
    outer = clause.subject and clause.subject.organism
    for aside in clause.asides:
        inner = aside.subject and aside.subject.organism
        if inner is None or not aside.bare:
            continue
        restated = outer is not None and is_screened(inner.name) and inner.shapes & outer.shapes
        aside.denied = clause.denied and bool(restated)
        aside.doubted = not aside.denied and (outer is None or inner.kind != "contaminant")


def _is_contaminant(clause: Clause) -> bool:
    organism = clause.subject and clause.subject.organism
    return organism is not None and organism.kind == "contaminant"
