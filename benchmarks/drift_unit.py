"""Real PhysioNet 2019 stays in the beds of a simulated unit, scored as the service would."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bsiwatch
from bsiwatch.clinical.catalogue import MILLION, variable_code
from bsiwatch.clinical.charts import Chart
from bsiwatch.clinical.times import HOUR, MINUTE
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.formats.physionet import PhysioNet
from bsiwatch.scoring.results import Results
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers
from bsiwatch.windows.timeline import Span, Timeline, spread

LAB_DELAY = 66 * MINUTE
UNIT = "ICU"
_WARM_UP_HOURS = 15 * 24


class Fault(NamedTuple):
    """A fault in the feed of some variables.

    `change` gives what arrives in place of each value, and NaN means that nothing does.
    """

    variables: Sequence[str]
    change: Callable[[np.ndarray], np.ndarray]
    duration_hours: int = 1000


class Admissions(NamedTuple):
    """The stays that a unit admitted, and the clock hour of each one's first row."""

    stays: Integers
    starts: Integers


class Hospital:
    """One hospital's stays with even file numbers (for tuning) or with odd ones."""

    def __init__(self, folder: Path, name: str, odd: bool, scorer: Scorer) -> None:
        self.name = name
        self.scorer = scorer
        files = [
            file
            for file in folder.glob(f"training_set{name}/*.psv")
            if int(file.stem[1:]) % 2 == odd
        ]
        labs = [
            variable_code(variable.name) for variable in scorer.catalogue if variable.kind == "lab"
        ]
        self.spans = []
        for chart, hours, _ in PhysioNet(files, scorer.catalogue).stays():
            chart.changes["known"] += LAB_DELAY * np.isin(chart.changes["code"], labs)
            self.spans.append(Span(chart, chart.stays[0], hours))
        self.lengths = np.array([len(span.hours) for span in self.spans])
        self._firsts = np.cumsum(self.lengths) - self.lengths
        self._clean = self._score(self.spans)

    def admit(
        self,
        beds: int,
        hours: int,
        random: np.random.Generator,
        rhythm: bool = False,
        long_stays: bool = False,
    ) -> Admissions:
        """Fill the beds with stays drawn with replacement, at an occupancy between 60% and 100%.

        With `rhythm`, each stay waits until its last creatinine falls in that day's morning round,
        which is at 04:00, 05:00 or 06:00. With `long_stays`, only stays over 3 days are taken.
        """
        clock = np.arange(-_WARM_UP_HOURS, hours)
        knots = np.arange(clock[0], hours + 72, 72)
        occupancy = np.interp(clock, knots, random.uniform(0.6, 1.0, len(knots))) * beds
        pool = np.flatnonzero(self.lengths > (72 if long_stays else 0))
        rounds = random.integers(4, 7, len(clock) // 24 + 20)
        free_at = np.full(beds, clock[0])
        admitted = []
        for hour, target in zip(clock.tolist(), occupancy, strict=True):
            # Half of the wanted admissions come each hour, so that beds stand empty for a while.
            shortfall = max(round(target) - (free_at > hour).sum(), 0)
            for _ in range(random.binomial(shortfall, 0.5)):
                stay = pool[random.integers(len(pool))]
                start = hour
                drawn = self._last_creatinine(stay) if rhythm else None
                if drawn is not None:
                    start += (5 - hour - drawn) % 24
                    start += rounds[(start + drawn) // 24] - 5
                free_at[free_at.argmin()] = start + self.lengths[stay]
                admitted.append((stay, start))
        return Admissions(*np.array(admitted).T)

    def rows(
        self, admissions: Admissions, hours: range, fault: Fault | None = None, onset: int = 0
    ) -> HourlyRows:
        """Return the unit's scored hours. A fault changes what arrives from the hour `onset` on."""
        begin = np.maximum(admissions.starts, hours.start)
        lengths = np.minimum(admissions.starts + self.lengths[admissions.stays], hours.stop) - begin
        clock, patients = spread(begin, np.maximum(lengths, 0))
        source_rows = self._firsts[admissions.stays][patients] + clock - admissions.starts[patients]
        columns = {name: column[source_rows] for name, column in self._clean.items()}
        if fault:
            spans = [
                self._faulted(
                    admissions.stays[patient], fault, onset - admissions.starts[patient], count
                )
                for patient, count in enumerate(np.bincount(patients[clock >= onset]))
                if count
            ]
            for name, scored in self._score(spans).items():
                columns[name][clock >= onset] = scored
        metadata = self.scorer.metadata
        return HourlyRows(
            model=metadata.model,
            variables=metadata.variables,
            identities=[self.spans[stay].chart.patient for stay in admissions.stays],
            patients=patients,
            hours=clock,
            stays=np.full(len(clock), "", object),
            locations=np.full(len(clock), UNIT, object),
            champion=np.ones(len(clock), bool),
            **columns,
        )

    def share_with(self, variable: str) -> float:
        code = variable_code(variable)
        return float(np.mean([code in span.chart.changes["code"] for span in self.spans]))

    def _last_creatinine(self, stay: int) -> int | None:
        chart, _, hours = self.spans[stay]
        drawn = chart.changes["hour"][chart.changes["code"] == variable_code("creatinine")]
        return int(drawn[-1]) - hours.start if len(drawn) else None

    def _faulted(self, stay: int, fault: Fault, after_hours: int, count: int) -> Span:
        chart, admitted, hours = self.spans[stay]
        changes = chart.changes.copy()
        since = changes["known"] // HOUR - hours.start - after_hours
        late = (since >= 0) & (since < fault.duration_hours)
        for name in fault.variables:
            hit = late & (changes["code"] == variable_code(name))
            variable = self.scorer.catalogue[name]
            sent = fault.change(changes["sum"][hit] / MILLION)
            changes["sum"][hit] = variable.column_millionths(sent, variable.unit)
        accepted = Chart(chart.patient, chart.stays, changes[~np.isnan(changes["sum"])])
        return Span(accepted, admitted, hours[max(after_hours, 0) :][:count])

    def _score(self, spans: Sequence[Span]) -> dict[str, np.ndarray]:
        timeline = Timeline(self.scorer.builder, spans)
        batches = (results for _, results in self.scorer.score_timeline(timeline))
        columns = Results(*map(np.concatenate, zip(*batches, strict=True)))._asdict()
        return {"values": columns.pop("latest_values"), "icu_hours": timeline.icu_hours, **columns}


def load_hospitals(folder: Path, odd: bool = True) -> list[Hospital]:
    return [Hospital(folder, name, odd, bsiwatch.load()) for name in "AB"]


def concatenate_rows(first: HourlyRows, second: HourlyRows) -> HourlyRows:
    """Join two sets of patients into one unit."""
    second = replace(second, patients=second.patients + len(first.identities))
    arrays = {
        field.name: np.concatenate([getattr(first, field.name), getattr(second, field.name)])
        for field in fields(first)[3:]
    }
    return replace(first, identities=first.identities + second.identities, **arrays)
