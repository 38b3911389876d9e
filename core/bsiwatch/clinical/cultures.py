"""What each blood culture showed, and when a patient is known to have a bloodstream infection."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from bsiwatch.clinical.events import Culture, known_at
from bsiwatch.clinical.orders import ORDER, unsettled_orders
from bsiwatch.clinical.organisms import Listed, OrganismClass, Organisms, SiteOrganisms
from bsiwatch.clinical.times import DAY, HOUR

Label = Literal[
    "pathogen", "contaminant_only", "negative", "pending", "cancelled", "unknown_organism"
]
LABELS: tuple[Label, ...] = get_args(Label)
EPISODE = 14 * DAY
# Earlier releases stored this in place of the words of a Gram stain or a bare "positive".
UNNAMED_GROWTH = "Unnamed growth"
# A part with this in its name is one bottle of the part before it, whose versions cover it too.
BOTTLE = "#bottle "
_RANK = {"pending": 0, "preliminary": 1, "final": 2, "corrected": 3, "retracted": 3, "cancelled": 3}
_CLOSED = ("final", "corrected")
_WITHDRAWN = ("retracted", "cancelled")
_FINAL_LABELS: dict[OrganismClass, Label] = {
    "pathogen": "pathogen",
    "contaminant": "contaminant_only",
    "no_growth": "negative",
    "pending": "pending",
    "cancelled": "cancelled",
    "unknown": "unknown_organism",
    "unanswered": "unknown_organism",
}


class CultureRule(BaseModel):
    """A site's own organism names, and whether NHSN's two-specimen rule for commensals holds."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    organisms: dict[Listed, list[str]] = {}
    two_specimen_commensals: bool = False

    def at_site(self, organisms: SiteOrganisms | None) -> "CultureRule":
        """This rule with a site map's organisms in place of its own, if the map lists any."""
        return self.model_copy(update={"organisms": dict(organisms)}) if organisms else self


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
        if culture.status in _WITHDRAWN:
            return "cancelled"
        names = culture.organisms
        kind = self.organisms.classify_all(names).kind if names else "no_growth"
        if culture.status in _CLOSED or kind in ("pathogen", "unknown"):
            return _FINAL_LABELS[kind]
        return "pending"

    def unclear(self, culture: Culture) -> list[str]:
        """The names in one version of a culture that a person must classify.

        A stain, or a text that gives no answer, is unclear only once the culture is final.
        """
        if culture.status in _WITHDRAWN:
            return []
        closed = culture.status in _CLOSED
        if closed and self.organisms.classify_all(culture.organisms).kind == "unanswered":
            return list(culture.organisms)
        return [
            name
            for name in self.organisms.without_identified_stains(culture.organisms)
            if (reading := self.organisms.classify(name)).kind == "unknown"
            if closed or not reading.stain_only
        ]

    def specimens(self, cultures: Iterable[Culture]) -> list[Specimen]:
        """One patient's specimens in order of drawing, from their versions in order of arrival."""
        by_number: dict[tuple[str | None, str], list[Culture]] = {}
        orders = []
        for culture in cultures:
            if culture.part == ORDER:
                orders.append(culture)
            else:
                by_number.setdefault((culture.sender, culture.specimen), []).append(culture)
        combined = [
            self._combine_parts(list(map(self._in_force, parts)))
            for versions in by_number.values()
            for parts in parts_by_draw(versions)
        ]
        combined += unsettled_orders(orders, combined)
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

    def _in_force(self, versions: list[Culture]) -> Culture:
        """The version of one part that counts. A stain never displaces its own identification."""
        winner = _winner(versions)
        if len(versions) == 1 or _RANK[winner.status] == _RANK["corrected"]:
            return winner
        classify = self.organisms.classify_all
        if winner.status != "final":
            # An interim report, which may be of another bottle, takes back no growth.
            grown = [version for version in versions if classify(version.organisms).growth]
            named = [version for version in grown if self._names_growth(version)]
            winner = _winner(named or grown or versions)
        stain = classify(winner.organisms)
        if not stain.stain_only:
            return winner
        others = [version for version in versions if not classify(version.organisms).stain_only]
        best = _winner(others or [winner])
        explained = all(map(classify(best.organisms).explains, stain.growth))
        return best if explained and best.status not in _WITHDRAWN else winner

    def _names_growth(self, version: Culture) -> bool:
        reading = self.organisms.classify_all(version.organisms)
        return reading.kind == "pathogen" or not reading.stain_only

    def _combine_parts(self, parts: list[Culture]) -> Culture:
        """A specimen with the growth of all its parts, and the status of the latest."""
        live = [part for part in parts if part.status not in _WITHDRAWN]
        if len(live) < 2:
            return (live or parts)[-1]
        # A stain, a caption or a bare order does not decide anything once there is a result.
        with_results = list(filter(self._has_result, live))
        names = {name for part in live for name in part.organisms}
        if with_results:
            names = {name for name in names if self.organisms.classify(name).kind != "unanswered"}
        organisms = self.organisms.without_identified_stains(sorted(names))
        latest = max(with_results or live, key=lambda part: (known_at(part), -_RANK[part.status]))
        return latest._replace(
            time=min(part.time for part in live), organisms=tuple(organisms), part=None
        )

    def _has_result(self, part: Culture) -> bool:
        reading = self.organisms.classify_all(part.organisms)
        says_little = reading.stain_only or reading.kind == "unanswered"
        return part.status != "pending" and not (part.organisms and says_little)

    def _promote_repeated_commensals(self, specimens: list[Specimen]) -> list[Specimen]:
        """Relabel as a pathogen a commensal in two specimens on the same or adjacent UTC days."""
        sightings = {
            (organism.name, culture.time // DAY, index)
            for index, (culture, label) in enumerate(specimens)
            if label != "cancelled"
            for organism in self.organisms.classify_all(culture.organisms).identified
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


def parts_by_draw(versions: Sequence[Culture]) -> list[list[list[Culture]]]:
    """Group the versions under one specimen number by draw, and each draw's by part.

    Laboratories reuse numbers, so a final result that was drawn at another time is another draw,
    and so is an unfinished one from another day. A correction belongs to the nearest draw.
    """
    times: list[int] = []
    for statuses, gap in ((("final",), HOUR), (("pending", "preliminary"), DAY)):
        for time in sorted(version.time for version in versions if version.status in statuses):
            if all(abs(time - known) > gap for known in times):
                times.append(time)
    draws: dict[int, dict[str | None, list[Culture]]] = {}
    for version in versions:
        _, nearest = min(((abs(version.time - time), time) for time in times), default=(0, 0))
        draws.setdefault(nearest, {}).setdefault(version.part, []).append(version)
    for parts in draws.values():
        for name, bottle in parts.items():
            if name and BOTTLE in name:
                bottle += parts.get(name.partition(BOTTLE)[0], [])
    return [list(parts.values()) for parts in draws.values()]


def _winner(versions: Sequence[Culture]) -> Culture:
    """The highest-ranking of some versions, unless it is a correction and a final came later."""
    winner = reduce(_better, versions)
    if winner.status != "corrected" or (corrected_at := winner.recorded_at) is None:
        return winner
    later_finals = [
        version
        for version in versions
        if version.status == "final" and version.recorded_at is not None
        if version.recorded_at > corrected_at
    ]
    return reduce(_better, later_finals) if later_finals else winner


def _better(earlier: Culture, later: Culture) -> Culture:
    return later if _supersedes(later, earlier) else earlier


def _supersedes(later: Culture, earlier: Culture) -> bool:
    if _RANK[later.status] != _RANK[earlier.status]:
        return _RANK[later.status] > _RANK[earlier.status]
    if later.recorded_at is None or earlier.recorded_at is None:
        return True
    return _precedence(later) > _precedence(earlier)


def _precedence(version: Culture) -> tuple[int | None, int, tuple[str, ...], str, int]:
    organisms = version.organisms
    return version.recorded_at, len(organisms), organisms, version.status, version.time
