"""What a shadow period must show, and the archive's record of when that was fixed."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from bsiwatch.clinical.events import describe
from bsiwatch.errors import BsiwatchError, SourceError
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.formats.archive.files import Archive

Proportion = Annotated[float, Field(ge=0, lt=1)]
AlertRate = Annotated[float, Field(gt=0, le=100)]


class GoLiveCriteria(BaseModel):
    """A least value of 0 drops its criterion. `alert_budget` is the service's unless given."""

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
    """`archive_until` is the archive's newest instant then. Only later hours are evidence.

    It is None if the archive was empty, or if these were the defaults that held from its start.
    """

    format_version: Literal[1] = 1
    fixed_at: AwareDatetime
    archive_until: AwareDatetime | None
    criteria: GoLiveCriteria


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
    """Oldest first. The last is in force."""
    history = []
    for path in sorted(archive.folder.glob("criteria/[0-9]*.json")):
        try:
            history.append(FixedCriteria.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise SourceError(f"{path} is not a record of criteria: {describe(error)}") from None
    return history


def append_to_history(archive: Archive, fixed: FixedCriteria) -> None:
    """No earlier record is changed."""
    folder = archive.folder / "criteria"
    folder.mkdir(exist_ok=True)
    last = max((int(path.stem) for path in folder.glob("[0-9]" * 6 + ".json")), default=0)
    with (folder / f"{last + 1:06}.json").open("x") as file:
        file.write(fixed.model_dump_json(indent=2) + "\n")
