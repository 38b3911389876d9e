"""Joining a bundle's logged hourly scores to the cultures that followed, as last revised."""

from collections import defaultdict
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Culture, Patient, StayEvent
from bsiwatch.clinical.stays import resolve_stays
from bsiwatch.clinical.times import HOUR, end_of_hour, parse_time
from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.evaluation.performance import Outcomes
from bsiwatch.formats.archive.facts import cultures_as_received, read_facts
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.hours import HourlyRows, read_hours
from bsiwatch.formats.archive.microbiology import MicrobiologyFeed
from bsiwatch.scoring.alerts import AlertRule, HourlyCourse, alert_rows, rule_for
from bsiwatch.scoring.eligibility import STATUSES
from bsiwatch.scoring.holds import after_cultures
from bsiwatch.scoring.manifest import Manifest
from bsiwatch.windows.builder import Integers, demographics
from bsiwatch.windows.outcomes import HORIZON, draws, hourly_outcomes

OUTCOME = "a new bloodstream infection, cultured in the next 24 hours"
BEFORE_CRITERIA = "before the criteria were fixed"
BEFORE_CUTOFF = "the stay began before the bundle's training cutoff"
PARTIAL_EPISODE = "only some of the 24 hours before this episode can be judged"
NOT_IN_ICU = "the patient turned out not to be in the ICU"
NOT_ELIGIBLE = "outside the bundle's population"
INSIDE_EPISODE = "within 14 days of a pathogen culture"
UNKNOWN_CULTURE = "a culture is pending or of an unknown organism"
_INELIGIBLE = np.array([status == "not_eligible" for status in STATUSES])


@dataclass(frozen=True)
class LabelledHours:
    """A row for each patient and hour, in that order. `risk` is NaN where it was withheld.

    `cultured` has a pathogen or a negative in its horizon. `drawn` is the last hour before such a
    culture at the bundle's lead, and `grew` says which it was. `held` is where a recent culture
    would have held an alert back.
    """

    truth: Outcomes
    risk: Scores
    alerted: Labels
    held: Labels
    cultured: Labels
    drawn: Labels
    grew: Labels
    age: Scores
    sex: Scores
    stays: NDArray[np.object_]
    units: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.risk)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "LabelledHours":
        return LabelledHours(*(getattr(self, field.name)[rows] for field in fields(self)))

    def episodes(self) -> list[Integers]:
        """The positive rows of each episode."""
        rows = np.flatnonzero(self.truth.labels)
        new_episode = np.diff(self.truth.patients[rows]) != 0
        new_episode |= np.diff(self.truth.event_hour[rows]) != 0
        return np.split(rows, np.flatnonzero(new_episode) + 1) if len(rows) else []


class LabelledScores(NamedTuple):
    """`rows` are the `logged` ones that no mask of `left_out` has. The masks do not overlap."""

    model: str
    manifest: Manifest | None
    rule: AlertRule | None
    logged: LabelledHours
    exclusions: dict[str, Labels]
    included: LabelledHours


class ArchiveSnapshot:
    """What the archive knew at `now`. Hours before `since` are not judged.

    Every bundle is judged by the same `rule`, and its rows number patients by `patients`.
    """

    def __init__(
        self, archive: Archive, now: int, rule: CultureRule, since: int | None = None
    ) -> None:
        self.archive = archive
        self.now = now
        self.since = since
        self.labeller = Labeller(rule)
        received = read_facts(archive, now).heard
        self.microbiology = MicrobiologyFeed(received, now)
        self.patients: dict[Patient, int] = {}
        self.cultures: dict[Patient, list[Culture]] = defaultdict(list)
        self._cultures_as_received: dict[Patient, list[Culture]] = defaultdict(list)
        self._stay_events: dict[Patient, list[StayEvent]] = defaultdict(list)
        for culture in cultures_as_received(received):
            self._cultures_as_received[culture.patient].append(culture)
        for event, _ in received:
            if isinstance(event, Culture):
                self.cultures[event.patient].append(event)
            else:
                self._stay_events[event.patient].append(event)

    def label_scores(self, model: str, budget: float) -> LabelledScores:
        """The alert rule is replayed over every logged hour, before any is left out."""
        written = self.archive.manifests().get(model)
        if written is None:
            none = np.empty(0, np.int64)
            truth = Outcomes(none > 0, none, none, none, np.empty(0))
            rows = LabelledHours(truth, *[np.empty(0, kind) for kind in "d?????ddOO"])
            return LabelledScores(model, None, None, rows, {}, rows)
        manifest = Manifest.model_validate_json(written)
        hours = read_hours(self.archive, model, last_hour=self.now // HOUR - 1, vectors=False)
        ats = end_of_hour(hours.hours)
        stays, admitted, people = self._stays(hours)
        until, flags = self._outcomes(hours, manifest.lead_hours or 0)
        numbers = [self.patients.setdefault(each, len(self.patients)) for each in hours.identities]
        patients = np.array(numbers, np.int64)[hours.patients]
        truth = Outcomes(
            until <= HORIZON, patients, hours.hours, hours.icu_hours, (ats + until) / HOUR
        )
        alerted = np.zeros(len(hours), np.bool_)
        if rule := rule_for(manifest.thresholds, budget):
            alerted[
                alert_rows(rule, HourlyCourse(stays, hours.hours, flags["held"]), hours.risk)
            ] = True
        logged = LabelledHours(
            truth,
            hours.risk,
            alerted,
            flags["held"],
            flags["cultured"],
            flags["drawn"],
            flags["grew"],
            people[:, 0],
            people[:, 1],
            hours.stays,
            hours.locations,
        )

        reasons = self.microbiology.doubts(ats, HORIZON)
        if self.since is not None:
            reasons[BEFORE_CRITERIA] = ats <= self.since
        # An alert may lie in the hours that are cut off, and the episode would count as missed.
        doubted = np.any(list(reasons.values()), axis=0)
        reasons[PARTIAL_EPISODE] = alerted & False
        for own in logged.episodes():
            reasons[PARTIAL_EPISODE][own] = doubted[own].any()
        reasons[NOT_IN_ICU] = np.isnan(admitted)
        # A source with no real dates, such as the stand-in's, gives its bundle no cutoff.
        if cutoff := manifest.training.cutoff:
            reasons[BEFORE_CUTOFF] = admitted < parse_time(f"{cutoff}T00:00Z")
        reasons[NOT_ELIGIBLE] = _INELIGIBLE[hours.verdicts]
        reasons |= {INSIDE_EPISODE: flags["inside"], UNKNOWN_CULTURE: flags["unknown"]}
        used = np.ones(len(hours), np.bool_)
        left_out = {}
        for reason, mask in reasons.items():
            if (used & mask).any():
                left_out[reason] = used & mask
            used &= ~mask
        return LabelledScores(model, manifest, rule, logged, left_out, logged[used])

    def _stays(self, hours: HourlyRows) -> tuple[Integers, Scores, Scores]:
        """Each row's stay as a number, when that began, and age and sex. NaN if there was none."""
        changed = np.ones(len(hours), np.bool_)
        changed[1:] = (hours.stays[1:] != hours.stays[:-1]) | (np.diff(hours.patients) != 0)
        admitted = np.full(len(hours), np.nan)
        age_and_sex = np.full((len(hours), 2), np.nan)
        for patient, rows in _patient_slices(hours):
            for stay in resolve_stays(self._stay_events.get(patient, ())):
                covered = stay.hours(self.now // HOUR)
                first, stop = rows.start + np.searchsorted(
                    hours.hours[rows], [covered.start, covered.stop]
                )
                admitted[first:stop] = stay.in_care_since()
                age_and_sex[first:stop] = demographics(stay, stay.admission.time)
        return np.cumsum(changed), admitted, age_and_sex

    def _outcomes(self, hours: HourlyRows, lead_hours: int) -> tuple[Scores, dict[str, Labels]]:
        """For each row, the time until the next episode, and what else its cultures say."""
        until_episode = np.full(len(hours), np.inf)
        names = ("inside", "unknown", "held", "cultured", "drawn", "grew")
        flags = {name: np.zeros(len(hours), np.bool_) for name in names}
        for patient, rows in _patient_slices(hours):
            if not (cultures := self.cultures.get(patient)):
                continue
            hour_ends = end_of_hour(hours.hours[rows])
            specimens = self.labeller.specimens(cultures)
            outcomes = hourly_outcomes(hour_ends, specimens, ())
            until_episode[rows] = outcomes.until_episode
            flags["inside"][rows] = outcomes.inside
            flags["unknown"][rows] = outcomes.unknown
            flags["held"][rows] = after_cultures(self._cultures_as_received[patient], hour_ends) > 0
            for time, label in draws(specimens):
                if label in ("pathogen", "negative"):
                    flags["cultured"][rows] |= (hour_ends < time) & (time <= hour_ends + HORIZON)
                    at_lead = hours.hours[rows] == (time + 1) // HOUR - lead_hours - 1
                    flags["drawn"][rows] |= at_lead
                    flags["grew"][rows] |= at_lead & (label == "pathogen")
            flags["cultured"][rows] |= outcomes.positive
        return until_episode, flags


def _patient_slices(hours: HourlyRows) -> list[tuple[Patient, slice]]:
    bounds = np.searchsorted(hours.patients, np.arange(len(hours.identities) + 1)).tolist()
    return list(zip(hours.identities, (slice(*pair) for pair in pairwise(bounds)), strict=True))
