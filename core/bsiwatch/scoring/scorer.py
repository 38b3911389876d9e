"""Scoring: charts in, calibrated risks and their exact attributions out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import Catalogue, load_catalogue
from bsiwatch.clinical.charts import Records, build_charts, cells_at, readings_of
from bsiwatch.clinical.cultures import Labeller
from bsiwatch.clinical.events import Culture, Observation, Patient, known_at, parse_event
from bsiwatch.clinical.flags import LOOKBACK_HOURS, Flag, FlagRule
from bsiwatch.clinical.identity import resolve_identities
from bsiwatch.clinical.organisms import SiteOrganisms
from bsiwatch.clinical.stays import Stay, open_stay
from bsiwatch.clinical.times import HOUR, end_of_hour, parse_time
from bsiwatch.errors import BundleError, EventError
from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.eligibility import SCORED, Eligibility, EligibilityInputs
from bsiwatch.scoring.estimates import estimate_fields, needs_estimate
from bsiwatch.scoring.flagging import FlagScreen
from bsiwatch.scoring.results import NO_VALUE, ModelMetadata, Result, Results
from bsiwatch.scoring.runtime import Graph
from bsiwatch.scoring.score import Score
from bsiwatch.windows.builder import Floats, Integers, Windows, demographics
from bsiwatch.windows.timeline import Timeline

# Windows go through the graph this many at a time, which keeps its tensors in the CPU's cache.
BATCH_WINDOWS = 64


class ScoringBatch(NamedTuple):
    """The inputs for scoring several patients, each at one instant.

    `cells` has each patient's cells in turn, as known by then, and `cell_counts` says how many
    each has. `readings` has each patient's critical values, or None where there are none.
    """

    ats: Sequence[int]
    stays: Sequence[Stay | None]
    cultures: Sequence[Sequence[Culture]]
    cells: Records
    cell_counts: Sequence[int]
    readings: Sequence[Records | None]


class Scorer:
    """Scores patients with one bundle, from events, a `ScoringBatch` or a `Timeline`.

    `organisms` is the site map's table, which takes the place of the bundle's if it lists any.
    """

    def __init__(
        self,
        bundle: Bundle,
        catalogue: Catalogue | None = None,
        organisms: SiteOrganisms | None = None,
    ) -> None:
        self.bundle = bundle
        self.catalogue = catalogue or load_catalogue()
        manifest = bundle.manifest
        for variable in manifest.variables:
            name = variable.name
            if name not in self.catalogue or self.catalogue[name].unit != variable.unit:
                raise BundleError(
                    f"{bundle.model} needs {name} in {variable.unit}, "
                    "which the catalogue does not hold: give the site map that adds it"
                )
        self.builder = manifest.window_builder(self.catalogue.unavailable)
        self.averaged_out = self.builder.unavailable if manifest.graph_averages_unknown else ()
        self.lookback_hours = max(self.builder.lookback_hours, LOOKBACK_HOURS)
        self.graph = Graph(bundle.graph)
        self._eligibility = Eligibility(
            manifest.population, manifest.sufficiency, self.builder.variables
        )
        self._slope = manifest.calibration.slope
        self._intercept = manifest.calibration.intercept
        self.labeller = Labeller(manifest.cultures.at_site(organisms))
        base = manifest.graph_base_logit
        self.flag_rule = FlagRule(self.catalogue, self.labeller)
        self._screen = FlagScreen(self.flag_rule, self.builder)
        self.metadata = ModelMetadata(
            bundle.model,
            manifest.outcome,
            manifest.stand_in,
            None if base is None else self._slope * base + self._intercept,
            self.builder.variables,
            self._eligibility.reasons,
        )

    def score(
        self, events: Iterable[Mapping[str, object]], at: str | datetime | None = None
    ) -> Score:
        """Score one patient's events, given as for `POST /v1/events` and in order of arrival.

        Only what was known by `at` is used; by default, that is when the newest event was known.
        Raises `EventError` if any event cannot be used, since a score without it could mislead.
        """
        patient, batch = self._batch_from_events(events, at)
        return Score(**self.metadata.to_dict(patient, self.score_batch(batch)[0]))

    def explain(
        self, events: Iterable[Mapping[str, object]], at: str | datetime | None = None
    ) -> Score:
        """`score`, with attributions for any recipe. Estimating them needs the `explain` extra."""
        patient, batch = self._batch_from_events(events, at)
        fields = self.metadata.to_dict(patient, self.score_batch(batch)[0])
        if needs_estimate(fields):
            fields |= estimate_fields(self.bundle, self.windows_at(batch))
        return Score(**fields)

    def _batch_from_events(
        self, events: Iterable[Mapping[str, object]], at: str | datetime | None
    ) -> tuple[Patient, ScoringBatch]:
        parsed = []
        for index, event in enumerate(events):
            try:
                parsed.append(parse_event(event, self.catalogue))
            except EventError as error:
                raise EventError(f"event {index}: {error}") from None
        charts = build_charts(parsed)
        if len(charts) != 1:
            raise EventError(f"the events must be of one patient, and are of {len(charts)}")
        (chart,) = charts
        instant = max(map(known_at, parsed)) if at is None else parse_time(at)
        cells = cells_at(chart.changes, instant, self.lookback_hours)
        stay = open_stay(chart.stays, instant)
        watched = {variable.name for variable in self.flag_rule.watched.values()}
        readings = readings_of(
            event
            for _, event in resolve_identities(parsed)
            if isinstance(event, Observation) and event.variable in watched
        )
        batch = ScoringBatch([instant], [stay], [chart.cultures], cells, [len(cells)], [readings])
        return chart.patient, batch

    def windows_at(self, batch: ScoringBatch) -> Windows:
        hours = np.array(batch.ats) // HOUR
        means = self.builder.hourly_means(batch.cells, batch.cell_counts, hours)
        return self.builder.windows(means, list(map(demographics, batch.stays, batch.ats)))

    def score_batch(self, batch: ScoringBatch) -> list[Result]:
        pairs = list(zip(batch.stays, batch.ats, strict=True))
        lasted = [at - stay.eligible_since() if stay else 0 for stay, at in pairs]
        known_bsi = [
            bool(cultures) and self.labeller.known_bsi_until(cultures, np.array([at]))[0] > 0
            for cultures, at in zip(batch.cultures, batch.ats, strict=True)
        ]
        inputs = EligibilityInputs(np.array(lasted), np.array(known_bsi))
        results = self.score_windows(self.windows_at(batch), inputs)
        return _split_results(results, pairs, self._flags(batch, results.latest_values))

    def _flags(self, batch: ScoringBatch, latest_values: Floats) -> list[Sequence[Flag]]:
        flags: list[Sequence[Flag]] = []
        stop = 0
        for row, suspect in enumerate(self._screen.suspects(latest_values).tolist()):
            start = stop
            stop += batch.cell_counts[row]
            readings = batch.readings[row]
            cultures = batch.cultures[row]
            if suspect or cultures or readings is not None:
                cells = batch.cells[start:stop]
                flags.append(self.flag_rule.flags(cells, readings, cultures, batch.ats[row]))
            else:
                flags.append(())
        return flags

    def score_timeline(self, timeline: Timeline) -> Iterator[tuple[Integers, Results]]:
        """Score every row at its hour's last instant, a batch at a time."""
        ends = end_of_hour(timeline.hours)
        spans = timeline.spans
        began = np.array([span.stay.eligible_since() for span in spans], np.int64)
        lasted = ends - began[timeline.span_of]
        known_bsi = np.zeros(len(ends), np.bool_)
        first = 0
        for span in spans:
            stop = first + len(span.hours)
            until = self.labeller.known_bsi_until(span.chart.cultures, ends[first:stop])
            known_bsi[first:stop] = until > 0
            first = stop
        for start in range(0, len(timeline), BATCH_WINDOWS):
            rows = np.arange(start, min(start + BATCH_WINDOWS, len(timeline)))
            inputs = EligibilityInputs(lasted[rows], known_bsi[rows])
            yield rows, self.score_windows(timeline.windows(rows), inputs)

    def each_hour(self, timeline: Timeline) -> Iterator[list[tuple[int, Result, Floats]]]:
        """`score_timeline`, with each row as its span's number, a `Result` and its last values."""
        for rows, results in self.score_timeline(timeline):
            spans = timeline.span_of[rows].tolist()
            hours = timeline.hours[rows].tolist()
            pairs = [
                (timeline.spans[span].stay, end_of_hour(hour))
                for span, hour in zip(spans, hours, strict=True)
            ]
            suspects = self._screen.suspects(results.latest_values).tolist()
            flags = [
                self._screen.of_hour(timeline.spans[span].chart, hour, suspect)
                for span, hour, suspect in zip(spans, hours, suspects, strict=True)
            ]
            yield list(
                zip(
                    spans, _split_results(results, pairs, flags), results.latest_values, strict=True
                )
            )

    def logits(self, windows: Windows) -> NDArray[np.float64]:
        """Calibrated logits of any number of windows, whether or not they could be scored."""
        raw = [
            self.graph.run(Windows(*(array[start : start + BATCH_WINDOWS] for array in windows)))[0]
            for start in range(0, len(windows.values), BATCH_WINDOWS)
        ]
        return self._slope * np.concatenate(raw, dtype=np.float64) + self._intercept

    def score_windows(self, windows: Windows, care: EligibilityInputs) -> Results:
        verdicts = self._eligibility.verdicts(windows, care)
        logits, attributions = self.graph.run(windows)
        risk = 1 / (1 + np.exp(-(self._slope * logits.astype(np.float64) + self._intercept)))
        attributions *= self._slope
        withheld = verdicts != SCORED
        risk[withheld] = attributions[withheld] = np.nan
        data_ages = np.fmin(windows.ages[:, :, -1], NO_VALUE).astype(np.uint8)
        return Results(verdicts, risk, attributions, data_ages, windows.values[:, :, -1].copy())


def _split_results(
    results: Results,
    stays_and_instants: Sequence[tuple[Stay | None, int]],
    flags: Sequence[Sequence[Flag]],
) -> list[Result]:
    verdicts = results.verdicts.tolist()
    risks = results.risk.tolist()
    return [
        Result(
            stay.admission.stay if stay else None,
            at,
            stay.icu_hour(at) if stay else None,
            verdicts[row],
            risks[row] if verdicts[row] == SCORED else None,
            results.attributions[row].tobytes(),
            results.data_ages[row].tobytes(),
            flags[row],
        )
        for row, (stay, at) in enumerate(stays_and_instants)
    ]
