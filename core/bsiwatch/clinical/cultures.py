"""What each blood culture showed, and when a patient is known to have a bloodstream infection."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from bsiwatch.clinical.events import Culture, known_at
from bsiwatch.clinical.organisms import Listed, Organisms
from bsiwatch.clinical.times import DAY

Label = Literal[
    "pathogen", "contaminant_only", "negative", "pending", "cancelled", "unknown_organism"
]
LABELS: tuple[Label, ...] = get_args(Label)
EPISODE = 14 * DAY
# This is the placeholder organism after a Gram stain or a bare "positive", until one is named.
UNNAMED_GROWTH = "Unnamed growth"
_RANK = {"pending": 0, "preliminary": 1, "final": 2, "corrected": 3, "retracted": 3, "cancelled": 3}


class CultureRule(BaseModel):
    """A site's own organism names, and whether NHSN's two-specimen rule for commensals holds."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    organisms: dict[Listed, list[str]] = {}
    two_specimen_commensals: bool = False


class Specimen(NamedTuple):
    """The current version of one blood culture specimen, with its label."""

    culture: Culture
    label: Label


class Labeller:
    """Labels blood cultures under a `CultureRule`, and finds episodes of known infection."""

    def __init__(self, rule: CultureRule) -> None:
        self.rule = rule
        self.organisms = Organisms(rule.organisms)

    def label(self, culture: Culture) -> Label:
        """The label of one version of a culture.

        Until it is final, only growth is an answer: "no growth to date" is not a negative.
        """
        kinds = {self.organisms.classify(name).kind for name in culture.organisms}
        if culture.status in ("retracted", "cancelled"):
            return "cancelled"
        if "pathogen" in kinds:
            return "pathogen"
        if "unknown" in kinds:
            return "unknown_organism"
        if culture.status in ("pending", "preliminary"):
            return "pending"
        if "contaminant" in kinds:
            return "contaminant_only"
        return "cancelled" if "cancelled" in kinds else "negative"

    def unclear(self, culture: Culture) -> list[str]:
        """The names in one version of a culture that a person must classify."""
        if culture.status in ("retracted", "cancelled"):
            return []
        awaited = () if culture.status in ("final", "corrected") else (UNNAMED_GROWTH,)
        return [
            name
            for name in culture.organisms
            if name not in awaited and self.organisms.classify(name).kind == "unknown"
        ]

    def specimens(self, cultures: Iterable[Culture]) -> list[Specimen]:
        """One patient's specimens in order of drawing, from their versions in order of arrival."""
        winners: dict[tuple[str | None, str], dict[str | None, Culture]] = {}
        for culture in cultures:
            parts = winners.setdefault((culture.sender, culture.specimen), {})
            if culture.part not in parts or _supersedes(culture, parts[culture.part]):
                parts[culture.part] = culture
        combined = (self._combine_parts(list(parts.values())) for parts in winners.values())
        drawn = sorted(combined, key=lambda culture: (culture.time, culture.specimen))
        labelled = [Specimen(culture, self.label(culture)) for culture in drawn]
        if self.rule.two_specimen_commensals:
            return self._promote_repeated_commensals(labelled)
        return labelled

    def known_bsi_until(
        self, cultures: Sequence[Culture], ats: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """At each instant, when the episode of a pathogen reported by then ends, or else 0."""
        candidates = cultures if any(culture.organisms for culture in cultures) else ()
        return self.until(candidates, ats, lambda label: label == "pathogen", EPISODE)

    def until(
        self,
        cultures: Sequence[Culture],
        ats: NDArray[np.int64],
        counts: Callable[[Label], bool],
        duration: int,
    ) -> NDArray[np.int64]:
        """At each instant, when `duration` from the last draw that counts ends, or else 0.

        A specimen has the label of the versions that were known by that instant.
        """
        ends = np.zeros(len(ats), np.int64)
        reports = sorted({known_at(culture) for culture in cultures})
        reported = np.searchsorted(reports, ats, "right")
        for count in set(reported.tolist()) - {0}:
            known = (culture for culture in cultures if known_at(culture) <= reports[count - 1])
            if drawn := [culture.time for culture, label in self.specimens(known) if counts(label)]:
                ends[reported == count] = max(drawn) + duration
        return np.where(ats < ends, ends, 0)

    def _combine_parts(self, parts: list[Culture]) -> Culture:
        """A specimen with the growth of all its parts, and the status of the latest."""
        live = [part for part in parts if _RANK[part.status] < 3 or part.status == "corrected"]
        if len(live) < 2:
            return (live or parts)[-1]
        organisms = {name for part in live for name in part.organisms}
        if any(self.organisms.grew(name) for name in organisms - {UNNAMED_GROWTH}):
            organisms.discard(UNNAMED_GROWTH)
        # A stain or a bare order does not decide the status once there is a result.
        with_results = [
            part
            for part in live
            if part.status != "pending" and part.organisms != (UNNAMED_GROWTH,)
        ]
        latest = max(with_results or live, key=lambda part: (known_at(part), -_RANK[part.status]))
        return latest._replace(
            time=min(part.time for part in live), organisms=tuple(sorted(organisms)), part=None
        )

    def _promote_repeated_commensals(self, specimens: list[Specimen]) -> list[Specimen]:
        """Relabel as a pathogen a commensal in two specimens on the same or adjacent UTC days."""
        sightings = {
            (organism.listed_as, culture.time // DAY, index)
            for index, (culture, label) in enumerate(specimens)
            if label != "cancelled"
            for organism in map(self.organisms.classify, culture.organisms)
            if organism.kind == "contaminant"
        }
        repeated = {
            index
            for name, day, index in sightings
            if any(
                other_name == name and abs(other_day - day) <= 1 and other_index != index
                for other_name, other_day, other_index in sightings
            )
        }
        return [
            specimen._replace(label="pathogen") if index in repeated else specimen
            for index, specimen in enumerate(specimens)
        ]


def _supersedes(later: Culture, earlier: Culture) -> bool:
    if _RANK[later.status] != _RANK[earlier.status]:
        return _RANK[later.status] > _RANK[earlier.status]
    if later.recorded_at is None or earlier.recorded_at is None:
        return True
    return _precedence(later) > _precedence(earlier)


def _precedence(version: Culture) -> tuple[int | None, int, tuple[str, ...], str, int]:
    organisms = version.organisms
    return version.recorded_at, len(organisms), organisms, version.status, version.time
