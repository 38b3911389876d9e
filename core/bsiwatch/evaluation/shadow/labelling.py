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
    """A bundle's logged scores and their outcomes, with a row for each patient and hour, in order.

    `risk` is NaN where it was withheld. `cultured` marks an hour with a pathogen or a negative
    culture in its horizon. `drawn` marks the last hour before such a culture at the bundle's lead,
    and `grew` says which it was. `held` marks where a recent culture would have held an alert back.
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

    @classmethod
    def empty(cls) -> "LabelledHours":
        integers = np.empty(0, np.int64)
        floats = np.empty(0)
        mask = np.empty(0, np.bool_)
        texts = np.empty(0, object)
        truth = Outcomes(mask, integers, integers, integers, floats)
        return cls(truth, floats, mask, mask, mask, mask, mask, floats, floats, texts, texts)

    def __len__(self) -> int:
        return len(self.risk)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "LabelledHours":
        return LabelledHours(*(getattr(self, field.name)[rows] for field in fields(self)))

    def episodes(self) -> list[Integers]:
        """Return the positive rows of each episode."""
        rows = np.flatnonzero(self.truth.labels)
        new_episode = np.diff(self.truth.patients[rows]) != 0
        new_episode |= np.diff(self.truth.event_hour[rows]) != 0
        return np.split(rows, np.flatnonzero(new_episode) + 1) if len(rows) else []


class LabelledScores(NamedTuple):
    """One bundle's labelled hours, before and after exclusions.

    `exclusions` has a mask of the `logged` rows for each reason, and the masks do not overlap.
    `included` has the remaining rows.
    """

    model: str
    manifest: Manifest | None
    rule: AlertRule | None
    logged: LabelledHours
    exclusions: dict[str, Labels]
    included: LabelledHours

    def excluded(self) -> Labels:
        """Return which logged hours are excluded, for any reason."""
        excluded = np.zeros(len(self.logged), np.bool_)
        for mask in self.exclusions.values():
            excluded |= mask
        return excluded


class _CultureLabels(NamedTuple):
    """What a patient's cultures say about each hourly row. `LabelledHours` has the last four."""

    until_episode: Scores
    inside_episode: Labels
    unknown: Labels
    held: Labels
    cultured: Labels
    drawn: Labels
    grew: Labels


class ArchiveSnapshot:
    """The stays and cultures that the archive knew at `now`, for labelling logged scores.

    Hours before `since` are excluded. Every bundle is labelled by the same culture `rule`, and
    `patients` gives a patient the same number in every bundle's rows.
    """

    def __init__(
        self, archive: Archive, now: int, rule: CultureRule, since: int | None = None
    ) -> None:
        self.archive = archive
        self.now = now
        self.since = since
        self.labeller = Labeller(rule)
        received = read_facts(archive, now).received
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
            elif isinstance(event, StayEvent):
                self._stay_events[event.patient].append(event)

    def label_scores(self, model: str, budget: float) -> LabelledScores:
        """Label a bundle's logged hours, and replay its alert rule before any is excluded."""
        stored_manifest = self.archive.manifests().get(model)
        if stored_manifest is None:
            empty = LabelledHours.empty()
            return LabelledScores(model, None, None, empty, {}, empty)
        manifest = Manifest.model_validate_json(stored_manifest)
        hours = read_hours(self.archive, model, last_hour=self.now // HOUR - 1, vectors=False)
        stays, admitted, age_and_sex = self._stays(hours)
        labels = self._culture_labels(hours, manifest.lead_hours or 0)
        for patient in hours.identities:
            self.patients.setdefault(patient, len(self.patients))
        patient_numbers = np.array(
            [self.patients[patient] for patient in hours.identities], np.int64
        )
        truth = Outcomes(
            labels=labels.until_episode <= HORIZON,
            patients=patient_numbers[hours.patients],
            hours=hours.hours,
            icu_hours=hours.icu_hours,
            event_hour=(end_of_hour(hours.hours) + labels.until_episode) / HOUR,
        )
        alerted = np.zeros(len(hours), np.bool_)
        rule = rule_for(manifest.thresholds, budget)
        if rule:
            course = HourlyCourse(stays, hours.hours, labels.held)
            alerted[alert_rows(rule, course, hours.risk)] = True
        logged = LabelledHours(
            truth=truth,
            risk=hours.risk,
            alerted=alerted,
            held=labels.held,
            cultured=labels.cultured,
            drawn=labels.drawn,
            grew=labels.grew,
            age=age_and_sex[:, 0],
            sex=age_and_sex[:, 1],
            stays=hours.stays,
            units=hours.locations,
        )

        reasons = self._time_exclusions(logged)
        reasons[NOT_IN_ICU] = np.isnan(admitted)
        # A source with no real dates, such as the stand-in's, gives its bundle no cutoff.
        if manifest.training.cutoff:
            reasons[BEFORE_CUTOFF] = admitted < parse_time(f"{manifest.training.cutoff}T00:00Z")
        reasons[NOT_ELIGIBLE] = _INELIGIBLE[hours.verdicts]
        reasons[INSIDE_EPISODE] = labels.inside_episode
        reasons[UNKNOWN_CULTURE] = labels.unknown
        # An hour is counted under the first reason that applies to it.
        included = np.ones(len(hours), np.bool_)
        exclusions = {}
        for reason, mask in reasons.items():
            if (included & mask).any():
                exclusions[reason] = included & mask
            included &= ~mask
        return LabelledScores(model, manifest, rule, logged, exclusions, logged[included])

    def _time_exclusions(self, logged: LabelledHours) -> dict[str, Labels]:
        """Return the hours that are too early, too recent or too near an outage, by reason."""
        hour_ends = end_of_hour(logged.truth.hours)
        reasons = self.microbiology.doubts(hour_ends, HORIZON)
        if self.since is not None:
            reasons[BEFORE_CRITERIA] = hour_ends <= self.since
        # An alert may lie in the hours that are cut off, and the episode would count as missed.
        excluded = np.any(list(reasons.values()), axis=0)
        reasons[PARTIAL_EPISODE] = np.zeros(len(logged), np.bool_)
        for episode in logged.episodes():
            reasons[PARTIAL_EPISODE][episode] = excluded[episode].any()
        return reasons

    def _stays(self, hours: HourlyRows) -> tuple[Integers, Scores, Scores]:
        """Return the number of each row's period of ICU care, its start, and age and sex.

        The last two are NaN for an hour that no stay covers.
        """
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
        changed[1:] &= (np.diff(admitted) != 0) | (np.diff(hours.patients) != 0)
        return np.cumsum(changed), admitted, age_and_sex

    def _culture_labels(self, hours: HourlyRows, lead_hours: int) -> _CultureLabels:
        labels = _CultureLabels(np.full(len(hours), np.inf), *np.zeros((6, len(hours)), np.bool_))
        for patient, rows in _patient_slices(hours):
            cultures = self.cultures.get(patient)
            if not cultures:
                continue
            hour_ends = end_of_hour(hours.hours[rows])
            specimens = self.labeller.specimens(cultures)
            outcomes = hourly_outcomes(hour_ends, specimens, ())
            labels.until_episode[rows] = outcomes.until_episode
            labels.inside_episode[rows] = outcomes.inside
            labels.unknown[rows] = outcomes.unknown
            as_received = self._cultures_as_received[patient]
            labels.held[rows] = after_cultures(self.labeller, as_received, hour_ends) > 0
            for time, label in draws(specimens):
                if label in ("pathogen", "negative"):
                    labels.cultured[rows] |= (hour_ends < time) & (time <= hour_ends + HORIZON)
                    at_lead = hours.hours[rows] == (time + 1) // HOUR - lead_hours - 1
                    labels.drawn[rows] |= at_lead
                    labels.grew[rows] |= at_lead & (label == "pathogen")
            labels.cultured[rows] |= outcomes.positive
        return labels


def _patient_slices(hours: HourlyRows) -> list[tuple[Patient, slice]]:
    bounds = np.searchsorted(hours.patients, np.arange(len(hours.identities) + 1)).tolist()
    slices = [slice(start, stop) for start, stop in pairwise(bounds)]
    return list(zip(hours.identities, slices, strict=True))
