"""What the results of a blood culture say. Only an explicit "no growth" can become a negative."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bsiwatch.clinical.codes import Coding, coded_organism
from bsiwatch.clinical.cultures import UNNAMED_GROWTH
from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.organisms import Organisms
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.messages.translation import Refusal, Translation, label

MAX_ORGANISMS = 50
_NO_GROWTH = re.compile(
    r"(?:(?:final|preliminary)(?: report)? )?"
    r"no (?:(?:bacterial |fungal )?growth|(?:organisms?|bacteria|fungus|fungi|mycobacteria))"
    r"(?: (?:isolated|detected|seen))?"
    r"(?: (?:after|at|in|on) (?:day \d+|\d+ ?(?:days?|d|hours?|hrs?|h))(?: of)?(?: incubation)?)?"
    r"(?: to date| so far| thus far| yet)?"
)
_NOT_YET = re.compile(r"to date|so far|thus far|\byet\b|preliminary")
_POSITIVE = ("positive", "detected", "growth", "pos")
_PENDING = ("pending", "in progress", "culture in progress")


class Finding(NamedTuple):
    """One result under a culture. `test` is "gram_stain", "unmapped", or a kind of culture."""

    test: str
    codings: Sequence[Coding]
    text: str


class GrowthReader:
    """Turns a blood culture's findings into its organisms and its status."""

    def __init__(self, site: SiteMap) -> None:
        self._organisms = Organisms(site.organisms)

    def add(self, culture: Culture, findings: Iterable[Finding], into: Translation) -> None:
        """Add `culture` with its organisms, and with a status no more final than they support."""
        if culture.status in ("retracted", "cancelled"):
            into.add(culture)
            return
        names: set[str] = set()
        answered = unfinished = unmapped_organism = stained = False
        for finding in findings:
            if (name := self._organism_name(finding)) is None:
                continue
            words = " ".join(re.findall(r"[^\W_]+", name.casefold()))
            kind = self._organisms.classify(name).kind
            no_growth = kind == "no_growth" or _NO_GROWTH.fullmatch(words)
            if finding.test == "unmapped":
                unmapped_organism |= kind in ("pathogen", "contaminant")
            elif finding.test == "gram_stain":
                stained = True
                if not no_growth and kind != "cancelled" and words not in _PENDING:
                    names.add(name if kind == "pathogen" else UNNAMED_GROWTH)
            elif no_growth:
                answered = True
                unfinished |= bool(_NOT_YET.search(f"{words} {finding.text[:200].casefold()}"))
            elif words in _PENDING:
                unfinished = True
            else:
                answered = True
                names.add(UNNAMED_GROWTH if words in _POSITIVE else name)
        if any(map(self._organisms.grew, names - {UNNAMED_GROWTH})):
            names.discard(UNNAMED_GROWTH)
        if len(names) > MAX_ORGANISMS:
            raise Refusal(f"a blood culture names over {MAX_ORGANISMS} organisms")

        status = culture.status
        closed = culture.status in ("final", "corrected")
        if unmapped_organism:
            into.reject(Refusal("a result with an unmapped code names an organism: map the code"))
        elif closed and not (answered or stained or unfinished):
            into.reject(Refusal("a final blood culture names neither an organism nor no growth"))
        if not (answered or names):
            status = "pending"
        elif closed and (unmapped_organism or unfinished or not answered):
            status = "preliminary"
        into.add(culture._replace(status=status, organisms=tuple(sorted(names))))

    def _organism_name(self, finding: Finding) -> str | None:
        """A finding's name, from the first of its SNOMED CT code, text and codes that is known."""
        if name := coded_organism(finding.codings):
            return name
        codes = (code for _, code in finding.codings[:5])
        candidates = list(filter(None, map(label, [finding.text, *codes])))
        known = (name for name in candidates if self._organisms.classify(name).kind != "unknown")
        return next(known, candidates[0] if candidates else None)
