"""Opening a SOURCE from a command's options. Commands import this only when they run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.site_map import SiteMap, read_site_map
from bsiwatch.clinical.times import MINUTE
from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions, Source
from bsiwatch.scoring.manifest import ModelFacts
from bsiwatch_cli.output import progress, reason_lines
from bsiwatch_training.cohorts.selection import Criteria
from bsiwatch_training.cohorts.study import Study


def reading_of(
    site_map: Path | None, timezone: str | None, label: str | None = None
) -> ReadOptions:
    site = read_site_map(site_map, timezone)
    return ReadOptions(site.catalogue(), site, label)


def culture_rule(site: SiteMap, bundle: ModelFacts | None, nhsn: bool = False) -> CultureRule:
    """Return the bundle's rule for cultures, with the site map's organisms if it lists any."""
    rule = (bundle.cultures if bundle else CultureRule()).at_site(site.organisms)
    return rule.model_copy(update={"two_specimen_commensals": True}) if nhsn else rule


def source_lines(source: Source) -> list[str]:
    return [
        *reason_lines("Could not be used", source.skipped),
        *reason_lines("Used under an assumption", source.assumed),
        *reason_lines("Ignored", source.ignored),
    ]


@dataclass(frozen=True)
class CohortFlags:
    """The options that select a cohort.

    One that was not given takes the bundle's value if there is a bundle, and otherwise the default.
    """

    question: Literal["hourly", "culture"] | None
    lead_hours: int | None
    min_age: int | None
    after_hours: int | None
    nhsn: bool
    lab_delay_minutes: int

    def open(
        self, path: Path, reading: ReadOptions, bundle: ModelFacts | None = None
    ) -> tuple[Study, Criteria]:
        criteria = self._criteria(bundle)
        rule = culture_rule(reading.site, bundle, self.nhsn)
        if reading.label and self.question == "hourly":
            raise BsiwatchError("a feature table has no hours, so it answers --question culture")
        reading = reading._replace(lab_delay=self.lab_delay_minutes * MINUTE)
        with progress("Opening the source", 1) as advance:
            source = open_source(path, reading)
            advance(1)
        return Study(source, reading, rule, progress), criteria

    def _criteria(self, bundle: ModelFacts | None) -> Criteria:
        usual = Criteria()
        if bundle is not None:
            lead = bundle.lead_hours or 0
            after = bundle.population.after_icu_hours
            after += lead + 1 if after and bundle.question == "culture" else 0
            # These sources have no hour 48 to wait for, which says nothing of this one.
            if not after and bundle.training.source in ("physionet2019", "feature_table"):
                after = usual.after_hours
            usual = Criteria(bundle.question, lead, bundle.population.min_age, after)
        overrides = {name: getattr(self, name) for name in Criteria._fields}
        criteria = usual._replace(
            **{name: value for name, value in overrides.items() if value is not None}
        )
        if self.lead_hours and criteria.question == "hourly":
            raise BsiwatchError("--lead-hours goes with --question culture")
        return criteria
