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
# Stands for an organism until one is named: after a Gram stain, or a bare "positive".
UNNAMED_GROWTH = "Unnamed growth"
_RANK = {"pending": 0, "preliminary": 1, "final": 2, "corrected": 3, "retracted": 3, "cancelled": 3}


class CultureRule(BaseModel):
    """A site's own organism names, and whether NHSN's two-specimen rule for commensals holds."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    organisms: dict[Listed, list[str]] = {}
    two_specimen_commensals: bool = False


class Specimen(NamedTuple):
    culture: Culture
    label: Label


class Labeller:
    def __init__(self, rule: CultureRule) -> None:
        self.rule = rule
        self.organisms = Organisms(rule.organisms)

    def label(self, culture: Culture) -> Label:
        """Until it is final, only growth is an answer: "no growth to date" is not a negative."""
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

    def specimens(self, cultures: Iterable[Culture]) -> list[Specimen]:
        """One patient's specimens in order of drawing, from their versions in order of arrival."""
        winners: dict[tuple[str | None, str], dict[str | None, Culture]] = {}
        for each in cultures:
            parts = winners.setdefault((each.sender, each.specimen), {})
            if each.part not in parts or _beats(each, parts[each.part]):
                parts[each.part] = each
        united = (self._unite(list(parts.values())) for parts in winners.values())
        drawn = sorted(united, key=lambda each: (each.time, each.specimen))
        found = [Specimen(each, self.label(each)) for each in drawn]
        return self._with_repeats(found) if self.rule.two_specimen_commensals else found

    def known_bsi_until(
        self, cultures: Sequence[Culture], ats: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """At each instant, when the episode of a pathogen reported by then ends, or else 0."""
        grown = cultures if any(culture.organisms for culture in cultures) else ()
        return self.until(grown, ats, lambda label: label == "pathogen", EPISODE)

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

    def _unite(self, parts: list[Culture]) -> Culture:
        """A specimen with the growth of all its parts, and the status of the latest."""
        live = [each for each in parts if _RANK[each.status] < 3 or each.status == "corrected"]
        if len(live) < 2:
            return (live or parts)[-1]
        organisms = {name for each in live for name in each.organisms}
        if any(self.organisms.grew(name) for name in organisms - {UNNAMED_GROWTH}):
            organisms.discard(UNNAMED_GROWTH)
        # A stain or a bare order has no say once there is a result.
        told = [e for e in live if e.status != "pending" and e.organisms != (UNNAMED_GROWTH,)]
        latest = max(told or live, key=lambda each: (known_at(each), -_RANK[each.status]))
        return latest._replace(
            time=min(each.time for each in live), organisms=tuple(sorted(organisms)), part=None
        )

    def _with_repeats(self, specimens: list[Specimen]) -> list[Specimen]:
        """A commensal in two specimens, on the same or consecutive UTC days, is a pathogen."""
        sightings = {
            (organism.listed_as, culture.time // DAY, place)
            for place, (culture, label) in enumerate(specimens)
            if label != "cancelled"
            for organism in map(self.organisms.classify, culture.organisms)
            if organism.kind == "contaminant"
        }
        repeated = {
            place
            for name, day, place in sightings
            if any(n == name and abs(d - day) <= 1 and p != place for n, d, p in sightings)
        }
        return [
            each._replace(label="pathogen") if place in repeated else each
            for place, each in enumerate(specimens)
        ]


def _beats(later: Culture, earlier: Culture) -> bool:
    if _RANK[later.status] != _RANK[earlier.status]:
        return _RANK[later.status] > _RANK[earlier.status]
    if later.recorded_at is None or earlier.recorded_at is None:
        return True
    order = [
        (c.recorded_at, len(c.organisms), c.organisms, c.status, c.time) for c in (later, earlier)
    ]
    return order[0] > order[1]
