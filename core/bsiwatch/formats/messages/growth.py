"""What the results of a blood culture say. Only an explicit "no growth" can become a negative."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from bsiwatch.clinical.codes import Coding, coded_organism
from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.organisms import (
    MAX_STORED_LENGTH,
    MAX_TEXT_LENGTH,
    STAIN_ONLY,
    UNREADABLE,
    Organisms,
    Reading,
    combine,
)
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.messages.translation import Refusal, Translation, label

MAX_ORGANISMS = 50
# A line that ends like this goes on in the next result, as "MRSA PCR:" does in "Negative".
_OPEN_ENDING = re.compile(r"(?:[:,]|\b(?:no|not|for|of|or|and|than))$", re.IGNORECASE)
# These are from HL7's table 0078, which FHIR's `interpretation` also uses.
_NEGATIVE_FLAGS = frozenset(("NEG", "ND", "NR"))
_POSITIVE_FLAGS = frozenset(("POS", "DET", "A", "AA"))


class Finding(NamedTuple):
    """One result under a culture.

    `test` is "gram_stain", "unmapped", "comment" for a note's text, or a kind of culture. `flags`
    has its abnormal flags. Findings in a row with the same `report` may be lines of one text.
    """

    test: str
    codings: Sequence[Coding]
    text: str
    flags: frozenset[str] = frozenset()
    report: str = ""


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
        flagged = any(finding.flags & _POSITIVE_FLAGS for finding in findings)
        if flagged and result.kind == "no_growth" and not stains:
            doubts.append("a blood culture with no growth is flagged as abnormal")
        # A comment on an order gives its reason, which may be an earlier culture's organism.
        comment = "\n".join(finding.text for finding in findings if finding.test == "comment")
        if comment and culture.status != "pending":
            use = _use_of_comment(organisms.classify(comment), result)
            if use == "result":
                results.append(comment)
                result = organisms.classify_all(results)
            elif use == "review":
                doubts.append("a comment may name an organism that the result does not")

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
        lines: list[str] = []
        for report, group in groupby(findings, key=lambda finding: finding.report):
            texts = list(filter(None, map(self._flagged_text, group)))
            lines += self._together_if_in_doubt(texts) if report else texts
        return list(self._join_lines(lines))

    def _together_if_in_doubt(self, lines: list[str]) -> list[str]:
        """A report's lines, as one text if a pathogen in one of them is put in doubt by another."""
        organisms = self._organisms
        whole = "\n".join(lines)
        if len(lines) < 2 or len(whole) > MAX_TEXT_LENGTH:
            return lines
        apart = organisms.classify_all(list(self._join_lines(lines)))
        in_doubt = apart.kind == "pathogen" and organisms.classify(whole).kind == "unknown"
        return [whole] if in_doubt else lines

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

    def _flagged_text(self, finding: Finding) -> str | None:
        """A finding's words, marked as unclear if they name an organism that its flag denies."""
        text = self._text(finding)
        if text and finding.flags & _NEGATIVE_FLAGS and self._organisms.classify(text).identified:
            return f"{UNREADABLE} {text}, flagged as negative"
        return text

    def _coded_text(self, name: str, text: str) -> str:
        """The words for a SNOMED CT code: its name, unless its text says more or disagrees."""
        coded = self._organisms.classify(name)
        said = self._organisms.classify(text)
        disagreement = f"{UNREADABLE} {text}, coded as {name}"
        if coded.no_growth:
            # This code is also sent with "no growth to date" and "MRSA not detected".
            if said.identified or any(grown.shapes for grown in said.growth):
                return disagreement
            return text if said.kind == "pending" or (said.denies and not said.no_growth) else name
        if not said.growth and (said.denies or said.no_growth):
            return disagreement
        if said.kind == coded.kind or said.kind not in ("pathogen", "contaminant"):
            return name
        if coded.stain_only or (said.kind == "pathogen" and not said.stain_only):
            return text  # The code is for "positive", or for the organism's genus or group.
        return disagreement

    def _text(self, finding: Finding) -> str | None:
        """A finding's words: the first of its SNOMED CT code, text and codes that can be read."""
        text = finding.text.strip()
        classify = self._organisms.classify
        if name := coded_organism(finding.codings):
            return self._coded_text(name, text)
        codes = (label(code) for _, code in finding.codings[:5])
        candidates = list(filter(None, [text, *codes]))
        if text and classify(text).denies:
            return text  # Its code may name what was looked for.
        known = (
            name for name in candidates if classify(name).kind not in ("unknown", "unanswered")
        )
        return next(known, candidates[0] if candidates else None)


def _use_of_comment(comment: Reading, result: Reading) -> Literal["result", "review", "ignore"]:
    """What to do with a comment. It counts only if it is clear and the result names nothing."""
    # Boilerplate names organisms too, but among words that are not those of a result.
    clear = all(grown.provisional or grown.kind != "unknown" for grown in comment.growth)
    if result.no_growth or result.cancelled or result.identified:
        return "review" if clear and _adds_pathogen(comment, result) else "ignore"
    has_stain = any(grown.provisional and grown.shapes for grown in comment.growth)
    if comment.identified or (has_stain and not result.growth):
        return "result" if clear else "review"
    return "result" if clear and has_stain else "ignore"


def _adds_pathogen(other: Reading, result: Reading) -> bool:
    """Whether some other text would make a pathogen of a result that is not one."""
    return result.kind != "pathogen" and combine([other, result]).kind == "pathogen"
