"""What the results of a blood culture say. Only an explicit "no growth" can become a negative."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bsiwatch.clinical.codes import Coding, coded_organism
from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.organisms import (
    MAX_STORED_LENGTH,
    MAX_TEXT_LENGTH,
    STAIN_ONLY,
    Organisms,
    Reading,
    combine,
)
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.messages.translation import Refusal, Translation, label

MAX_ORGANISMS = 50
# A line that ends like this goes on in the next result, as "MRSA PCR:" does in "Negative".
_OPEN_ENDING = re.compile(r"(?:[:,]|\b(?:no|not|for|of|or|and|than))$", re.IGNORECASE)


class Finding(NamedTuple):
    """One result under a culture.

    `test` is "gram_stain", "unmapped", "comment" for a note's text, or a kind of culture.
    """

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
        findings = list(findings)
        organisms = self._organisms
        texts = {
            test: self._texts(finding for finding in findings if finding.test == test)
            for test in {finding.test for finding in findings} - {"comment"}
        }
        unmapped = organisms.classify_all(texts.pop("unmapped", []))
        stains = texts.pop("gram_stain", [])
        results = [text for of_test in texts.values() for text in of_test]
        result = organisms.classify_all(results)
        doubts = []
        if unmapped.identified or _adds_pathogen(unmapped, result):
            doubts.append("a result with an unmapped code names an organism: map the code")
        comment = "\n".join(finding.text for finding in findings if finding.test == "comment")
        if comment and result.kind != "pathogen":
            noted = organisms.classify(comment)
            # Boilerplate names organisms too, but among words that are not a result.
            clear = all(grown.provisional or grown.kind != "unknown" for grown in noted.growth)
            if result.no_growth or result.cancelled or result.identified:
                if clear and _adds_pathogen(noted, result):
                    doubts.append("a comment names an organism that the result does not")
            elif clear and (noted.identified or any(grown.shapes for grown in noted.growth)):
                results.append(comment)
            elif noted.identified:
                doubts.append("a comment may name an organism, and the result names none")
            result = organisms.classify_all(results)

        closed = culture.status in ("final", "corrected")
        names = self._names(results, stains, result, closed)
        answered = bool(result.growth) or result.no_growth or result.cancelled
        answered |= closed and result.denies
        if closed and not (answered or stains or result.unfinished or doubts):
            doubts.append("a final blood culture names neither an organism nor no growth")
        for doubt in doubts:
            into.reject(Refusal(doubt))
        status = culture.status
        if not (answered or names):
            status = "pending"
        elif closed and (doubts or result.unfinished or not answered):
            status = "preliminary"
        into.add(culture._replace(status=status, organisms=names))

    def _names(
        self, results: list[str], stains: list[str], result: Reading, closed: bool
    ) -> tuple[str, ...]:
        """The texts to store: what grew, and what else keeps a culture from being negative."""
        organisms = self._organisms
        kept = [
            text
            for text in results
            if organisms.grew(text) or organisms.classify(text).kind == "cancelled"
        ]
        if closed and result.kind == "unanswered":
            kept += [text for text in results if organisms.classify(text).denies]
        kept += [self._as_stain(text) for text in stains if organisms.grew(text)]
        kept = organisms.without_identified_stains(sorted(set(kept)))
        if len(kept) > MAX_ORGANISMS:
            raise Refusal(f"a blood culture names over {MAX_ORGANISMS} organisms")
        return tuple(sorted(set(map(organisms.storable, kept))))

    def _as_stain(self, text: str) -> str:
        """A stain's words, marked as a stain if they would otherwise pass for an identification."""
        reading = self._organisms.classify(text)
        if reading.stain_only or reading.kind == "pathogen":
            return text
        return f"{label(text[: MAX_STORED_LENGTH - len(STAIN_ONLY) - 1])} {STAIN_ONLY}"

    def _texts(self, findings: Iterable[Finding]) -> list[str]:
        """The texts of one test's findings, with each unfinished line joined to the next."""
        return list(self._join_lines(filter(None, map(self._text, findings))))

    def _join_lines(self, lines: Iterable[str]) -> Iterator[str]:
        start = heading = ""
        for line in lines:
            if line.endswith(":") and not start:
                reading = self._organisms.classify(line)
                # A heading such as "Not detected:" covers each line until the next caption.
                heading = f"{line} " if reading.denies else ""
                if reading == Reading() or heading:
                    yield line
                    continue
            text = start + line
            if _OPEN_ENDING.search(line[-5:]) and len(text) < MAX_TEXT_LENGTH:
                start = f"{text} "
            else:
                start = ""
                yield heading + text
        if start:
            yield heading + start.rstrip()

    def _text(self, finding: Finding) -> str | None:
        """A finding's words: the first of its SNOMED CT code, text and codes that can be read."""
        text = finding.text.strip()
        classify = self._organisms.classify
        if name := coded_organism(finding.codings):
            # The code for "no growth" is also sent with the words "no growth to date".
            return text if classify(name).no_growth and classify(text).kind == "pending" else name
        codes = (label(code) for _, code in finding.codings[:5])
        candidates = list(filter(None, [text, *codes]))
        if text and classify(text).denies:
            return text  # Its code may name what was looked for.
        known = (
            name for name in candidates if classify(name).kind not in ("unknown", "unanswered")
        )
        return next(known, candidates[0] if candidates else None)


def _adds_pathogen(other: Reading, result: Reading) -> bool:
    """Whether some other text would make a pathogen of a result that is not one."""
    return result.kind != "pathogen" and combine([other, result]).kind == "pathogen"
