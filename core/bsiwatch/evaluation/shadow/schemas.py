"""What `/v1/monitoring/performance` gives. It names no patient, and hides small groups."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from bsiwatch.evaluation.curves import Points
from bsiwatch.evaluation.performance import Figures

FORMAT_VERSION = 1
BundleRole = Literal["champion", "challenger"]
ComparisonVerdict = Literal["better", "worse", "no_clear_difference", "too_few_episodes"]
HeadlinePopulation = Literal["all", "cultured", "versus_champion"]
_HEADLINE_METRICS = (
    "auroc",
    "auprc",
    "calibration_slope",
    "episodes",
    "sensitivity",
    "ppv",
    "median_lead_hours",
    "alerts_per_100_patient_days",
)


class Outage(BaseModel):
    """A period in which the microbiology feed sent no result."""

    since: str
    until: str | None = Field(description="Null while it lasts")


class MicrobiologyStatus(BaseModel):
    """The state of the microbiology feed, on which every label depends."""

    live: bool
    first_report: str | None
    last_report: str | None
    longest_silence_hours: int = Field(description="A longer one is an outage")
    outages: list[Outage]


class Population(BaseModel):
    """A bundle's figures for one group of patients.

    Each figure has its 95% interval beside it, as `NAME_interval`.
    """

    hourly: Figures = Field(description="AUROC, AUPRC and calibration, as in a training report")
    alerts: Figures = Field(description="Sensitivity, PPV, lead time and rate of the alert rule")
    calibration: Points = Field(description="Mean risk and observed rate, in bins")
    subgroups: dict[str, dict[str, Figures]]


class BundlePerformance(BaseModel):
    """How one bundle's logged scores did against the cultures that followed."""

    model: str
    role: BundleRole
    outcome: str | None = Field(description="What it learned. It is judged on cultures regardless")
    enough: bool = Field(description="Whether 10 patients have had an episode")
    judged_from: str | None
    left_out: dict[str, int | None] = Field(description="Logged hours that were not judged")
    all_patients: Population
    cultured_patients: Population
    at_draw: Figures = Field(description="The last score before each culture, against its result")
    notes: list[str]


class Comparison(BaseModel):
    """A challenger compared with the champion, on the hours that both are judged on.

    A difference is the challenger's figure minus the champion's.
    """

    challenger: str
    champion: str
    verdict: ComparisonVerdict
    sentence: str
    episodes: int | None
    challenger_figures: Figures
    champion_figures: Figures
    differences: Figures


class Headline(NamedTuple):
    """One main figure of a performance report, with its 95% interval if it has one."""

    model: str
    role: BundleRole
    population: HeadlinePopulation
    metric: str
    value: float
    low: float | None
    high: float | None


class PerformanceReport(BaseModel):
    """The measured performance of the champion and of each challenger."""

    format_version: int = FORMAT_VERSION
    now: str
    judged_until: str = Field(description="Later hours may still have a culture to come")
    outcome: str
    microbiology: MicrobiologyStatus
    bundles: list[BundlePerformance]
    comparisons: list[Comparison]

    def headlines(self) -> list[Headline]:
        """Return the main figures that are not hidden."""
        headlines: list[Headline] = []
        for bundle in self.bundles:
            overall = bundle.all_patients.hourly | bundle.all_patients.alerts
            cultured = bundle.cultured_patients.hourly | bundle.cultured_patients.alerts
            headlines += _headlines(bundle.model, bundle.role, "all", overall)
            headlines += _headlines(bundle.model, bundle.role, "cultured", cultured)
        for comparison in self.comparisons:
            headlines += _headlines(
                comparison.challenger, "challenger", "versus_champion", comparison.differences
            )
        return headlines


def _headlines(
    model: str, role: BundleRole, population: HeadlinePopulation, figures: Figures
) -> Iterator[Headline]:
    for name in _HEADLINE_METRICS:
        if figures.get(name) is not None:
            low, high = figures.get(f"{name}_interval") or (None, None)
            yield Headline(model, role, population, name, figures[name], low, high)
