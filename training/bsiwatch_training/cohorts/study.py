"""A source that has been read once, and can be asked either question."""

from collections.abc import Iterable
from typing import TypeVar

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.formats.physionet import PhysioNet
from bsiwatch.formats.source import ReadOptions, Source
from bsiwatch.formats.tables.features import FeatureTable
from bsiwatch_training.cohorts import cultured, labelled
from bsiwatch_training.cohorts.selection import Criteria, Selection
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.progress import Progress, silent

LEADS = (0, 12, 24)
Item = TypeVar("Item")


class Study:
    def __init__(
        self, source: Source, reading: ReadOptions, rule: CultureRule, progress: Progress = silent
    ) -> None:
        self.source = source
        self.catalogue = reading.catalogue
        self.site = reading.site
        self.credit = reading.site.about.credit or source.credit
        self.labeller = Labeller(rule)
        self.latest_only = isinstance(source, FeatureTable)
        self._septic = self._read(source.stays(), progress) if isinstance(source, PhysioNet) else []
        self.charts = [each.chart for each in self._septic] or self._read(source.charts(), progress)

    def select(self, asked: Criteria) -> Selection:
        if isinstance(self.source, FeatureTable):
            found = labelled.feature_rows(self.source, self.charts, asked)
        elif self._septic:
            choose = (
                labelled.sepsis_hourly if asked.question == "hourly" else labelled.sepsis_matched
            )
            found = choose(self._septic, asked)
        elif not self.source.has_cultures:
            raise TrainingError("the source has no cultures table, and so no outcomes")
        elif asked.question == "hourly":
            found = cultured.hourly(self.source, self.charts, self.labeller, asked)
        else:
            found = cultured.by_culture(self.source, self.charts, self.labeller, asked)
        if self.site.about.population:
            found.population = self.site.about.population
        return found

    def select_at_each_lead(self, asked: Criteria) -> dict[int, Selection]:
        """Windows before each culture or onset. A table with no times has none."""
        leads = {lead: asked._replace(question="culture", lead_hours=lead) for lead in LEADS}
        if self.latest_only:
            return {}
        if self._septic or asked.question == "culture":
            return {lead: self.select(criteria) for lead, criteria in leads.items()}
        return {
            lead: cultured.by_culture(
                self.source, self.charts, self.labeller, criteria, none_earlier=False
            )
            for lead, criteria in leads.items()
        }

    def _read(self, items: Iterable[Item], progress: Progress) -> list[Item]:
        read = []
        with progress("Reading patients", len(self.source)) as advance:
            for item in items:
                read.append(item)
                advance(1)
        return read
