"""The criteria for going live, and the archive's record of when they were fixed."""

import tomllib
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import pyarrow.compute as pc
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from bsiwatch.clinical.events import describe
from bsiwatch.clinical.times import DAY, to_datetime
from bsiwatch.errors import BsiwatchError, SourceError
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.evaluation.shadow.service_alerts import ServiceAlert, read_service_alerts
from bsiwatch.formats.archive.facts import newest_instant
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.microbiology import REPORTING
from bsiwatch.scoring.alerts import DEFAULT_BUDGET
from bsiwatch.windows.outcomes import HORIZON

Proportion = Annotated[float, Field(ge=0, lt=1)]
AlertRate = Annotated[float, Field(gt=0, le=100)]


class GoLiveCriteria(BaseModel):
    """What a shadow period must show before a bundle goes live.

    A minimum of 0 drops its criterion. `alert_budget` is the service's unless it is given.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True)

    alert_budget: AlertRate | None = None
    min_episodes: Annotated[int, Field(ge=MIN_PATIENTS, le=100_000)] = 20
    min_auroc: Proportion = 0.7
    min_sensitivity: Proportion = 0.5
    min_ppv: Proportion = 0.05
    min_median_lead_hours: Annotated[float, Field(ge=0, lt=24)] = 2
    max_alerts_per_100_patient_days: AlertRate = 15
    max_withheld: Annotated[float, Field(gt=0, le=1)] = 0.1
    max_risk_factor: Annotated[float, Field(gt=1, le=1000)] = 2


class FixedCriteria(BaseModel):
    """The stored record of a set of criteria, and of when they were fixed.

    `archive_until` is the archive's newest instant at that time, and only later hours are evidence.
    It is None if the archive was empty, or if these were the defaults that held from its start.
    """

    format_version: Literal[1] = 1
    fixed_at: AwareDatetime
    archive_until: AwareDatetime | None
    criteria: GoLiveCriteria


class AppliedCriteria(BaseModel):
    """The criteria that a report uses, and where they came from.

    `default` criteria came with the release. `exploratory` ones decide nothing.
    """

    origin: Literal["default", "fixed", "exploratory"]
    criteria: GoLiveCriteria
    history: list[FixedCriteria]


def read_criteria(path: Path) -> GoLiveCriteria:
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
        if not fields:
            raise BsiwatchError(f"{path} sets no criterion")
        return GoLiveCriteria.model_validate(fields)
    except ValidationError as error:
        known = ", ".join(GoLiveCriteria.model_fields)
        raise BsiwatchError(f"{path}: {describe(error)}. The criteria are {known}") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise BsiwatchError(f"{path} is not TOML: {error}") from None


def read_criteria_history(archive: Archive) -> list[FixedCriteria]:
    """Return every set of criteria that was fixed, oldest first. The last is in force."""
    history = []
    for path in sorted(archive.folder.glob("criteria/[0-9]*.json")):
        try:
            history.append(FixedCriteria.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise SourceError(f"{path} is not a record of criteria: {describe(error)}") from None
    return history


def fix_criteria(
    archive: Archive, criteria: GoLiveCriteria, start_again: bool = False
) -> FixedCriteria:
    """Put criteria in force from now on, unless they are in force already.

    It is an error if that would set evidence aside, unless `start_again` is set.
    """
    history = read_criteria_history(archive)
    service_alerts = read_service_alerts(archive)
    latest_budget = service_alerts[-1].budget if service_alerts else DEFAULT_BUDGET
    criteria = _with_default_budget(criteria, latest_budget)
    if history and history[-1].criteria == criteria:
        return history[-1]
    unchanged = criteria == applied_criteria(history, None, service_alerts).criteria
    until = None if unchanged else newest_instant(archive)
    first = pc.min(archive.read("hours", ["at"])["at"]).value
    if until and first and until - first > HORIZON + REPORTING and not start_again:
        raise BsiwatchError(
            f"new criteria would set aside the {(until - first) // DAY} days in the archive: "
            "add --start-again if that is meant, or try them out with --out and no --fix"
        )
    fixed = FixedCriteria(
        fixed_at=datetime.now(UTC).replace(microsecond=0),
        archive_until=None if until is None else to_datetime(until),
        criteria=criteria,
    )
    _append_to_history(archive, fixed)
    return fixed


def applied_criteria(
    history: list[FixedCriteria],
    proposed: GoLiveCriteria | None,
    service_alerts: list[ServiceAlert],
) -> AppliedCriteria:
    """Return the criteria in force, or the `proposed` ones as exploratory if they differ."""
    if history:
        in_force = history[-1].criteria
    else:
        # The first budget is used because a later one may have been chosen on the results.
        first_budget = service_alerts[0].budget if service_alerts else DEFAULT_BUDGET
        in_force = _with_default_budget(GoLiveCriteria(), first_budget)
    if proposed is not None:
        proposed = _with_default_budget(proposed, in_force.alert_budget)
        if proposed != in_force:
            return AppliedCriteria(origin="exploratory", criteria=proposed, history=history)
    return AppliedCriteria(
        origin="fixed" if history else "default", criteria=in_force, history=history
    )


def _with_default_budget(criteria: GoLiveCriteria, budget: float | None) -> GoLiveCriteria:
    return criteria.model_copy(update={"alert_budget": criteria.alert_budget or budget})


def _append_to_history(archive: Archive, fixed: FixedCriteria) -> None:
    """Write a new numbered record, without changing any earlier one."""
    folder = archive.folder / "criteria"
    folder.mkdir(exist_ok=True)
    last = max((int(path.stem) for path in folder.glob("[0-9]" * 6 + ".json")), default=0)
    with (folder / f"{last + 1:06}.json").open("x") as file:
        file.write(fixed.model_dump_json(indent=2) + "\n")
