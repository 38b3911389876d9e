"""What `/v1/monitoring/performance` gives. It names no patient, and hides small groups."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from bsiwatch.evaluation.curves import Points
from bsiwatch.evaluation.performance import Figures

FORMAT_VERSION = 1
BundleRole = Literal["champion", "challenger"]
ComparisonVerdict = Literal["better", "worse", "no_clear_difference", "too_few_episodes"]
_HEADLINE_METRICS = (
    *("auroc", "auprc", "calibration_slope", "episodes"),
    *("sensitivity", "ppv", "median_lead_hours", "alerts_per_100_patient_days"),
)


class Outage(BaseModel):
    since: str
    until: str | None = Field(description="Null while it lasts")


class MicrobiologyStatus(BaseModel):
    live: bool
    first_report: str | None
    last_report: str | None
    longest_silence_hours: int = Field(description="A longer one is an outage")
    outages: list[Outage]


class Population(BaseModel):
    """Each figure has its 95% interval beside it, as `NAME_interval`."""

    hourly: Figures = Field(description="AUROC, AUPRC and calibration, as in a training report")
    alerts: Figures = Field(description="Sensitivity, PPV, lead time and rate of the alert rule")
    calibration: Points = Field(description="Mean risk and observed rate, in bins")
    subgroups: dict[str, dict[str, Figures]]


class BundlePerformance(BaseModel):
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
    """On the hours that both bundles are judged on. A difference is challenger less champion."""

    challenger: str
    champion: str
    verdict: ComparisonVerdict
    sentence: str
    episodes: int | None
    challenger_figures: Figures
    champion_figures: Figures
    differences: Figures


class Headline(NamedTuple):
    model: str
    role: BundleRole
    population: Literal["all", "cultured", "versus_champion"]
    metric: str
    value: float
    low: float | None
    high: float | None


class PerformanceReport(BaseModel):
    format_version: int = FORMAT_VERSION
    now: str
    judged_until: str = Field(description="Later hours may still have a culture to come")
    outcome: str
    microbiology: MicrobiologyStatus
    bundles: list[BundlePerformance]
    comparisons: list[Comparison]

    def headlines(self) -> list[Headline]:
        """The main figures that are not hidden."""
        found: list[Headline] = []
        for each in self.bundles:
            every = each.all_patients
            cultured = each.cultured_patients
            found += _headlines(each.model, each.role, "all", every.hourly | every.alerts)
            found += _headlines(
                each.model, each.role, "cultured", cultured.hourly | cultured.alerts
            )
        for pair in self.comparisons:
            found += _headlines(pair.challenger, "challenger", "versus_champion", pair.differences)
        return found


def _headlines(
    model: str,
    role: BundleRole,
    population: Literal["all", "cultured", "versus_champion"],
    figures: Figures,
) -> list[Headline]:
    return [
        Headline(model, role, population, name, figures[name], low, high)
        for name in _HEADLINE_METRICS
        if figures.get(name) is not None
        for low, high in [figures.get(f"{name}_interval") or (None, None)]
    ]
