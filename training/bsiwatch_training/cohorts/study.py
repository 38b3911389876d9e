"""A source that has been read once, and can be asked either question."""

from collections.abc import Iterable
from typing import TypeVar

from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.formats.physionet import PhysioNet, SepsisStay
from bsiwatch.formats.source import ReadOptions, Source
from bsiwatch.formats.tables.features import FeatureTable
from bsiwatch_training.cohorts import cultured, labelled
from bsiwatch_training.cohorts.selection import Criteria, Selection
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.progress import Progress, silent

LEAD_HOURS = (0, 12, 24)
Item = TypeVar("Item")


class Study:
    """A source's patients, read into memory so that several cohorts can be selected from them.

    `latest_only` is True for a feature table, which has one value of each variable and no times.
    """

    def __init__(
        self, source: Source, reading: ReadOptions, rule: CultureRule, progress: Progress = silent
    ) -> None:
        self.source = source
        self.catalogue = reading.catalogue
        self.site = reading.site
        # A site map's credit must never hide that the data is simulated.
        self.credit = (not source.simulated and reading.site.about.credit) or source.credit
        self.labeller = Labeller(rule)
        self.latest_only = isinstance(source, FeatureTable)
        self._sepsis_stays: list[SepsisStay] = []
        if isinstance(source, PhysioNet):
            self._sepsis_stays = self._read(source.stays(), progress)
        sepsis_charts = [stay.chart for stay in self._sepsis_stays]
        self.charts = sepsis_charts or self._read(source.charts(), progress)

    def select(self, criteria: Criteria) -> Selection:
        hourly = criteria.question == "hourly"
        if isinstance(self.source, FeatureTable):
            selection = labelled.feature_rows(self.source, self.charts, criteria)
        elif self._sepsis_stays and hourly:
            selection = labelled.sepsis_hourly(self._sepsis_stays, criteria)
        elif self._sepsis_stays:
            selection = labelled.sepsis_matched(self._sepsis_stays, criteria)
        elif not self.source.has_cultures:
            raise TrainingError("the source has no cultures table, and so no outcomes")
        elif hourly:
            selection = cultured.hourly(self.source, self.charts, self.labeller, criteria)
        else:
            selection = cultured.by_culture(self.source, self.charts, self.labeller, criteria)
        if self.site.about.population:
            selection.population = self.site.about.population
        return selection

    def select_at_each_lead(self, criteria: Criteria) -> dict[int, Selection]:
        """Select the windows before each culture or onset, by hours of lead.

        A feature table has no times, and so has no leads.
        """
        if self.latest_only:
            return {}
        selections = {}
        for lead in LEAD_HOURS:
            at_lead = criteria._replace(question="culture", lead_hours=lead)
            if self._sepsis_stays or criteria.question == "culture":
                selections[lead] = self.select(at_lead)
            else:
                selections[lead] = cultured.by_culture(
                    self.source, self.charts, self.labeller, at_lead, exclude_early_cultures=False
                )
        return selections

    def _read(self, items: Iterable[Item], progress: Progress) -> list[Item]:
        loaded = []
        with progress("Reading patients", len(self.source)) as advance:
            for item in items:
                loaded.append(item)
                advance(1)
        return loaded
