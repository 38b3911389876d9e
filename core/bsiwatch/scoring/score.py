"""A score: what the Python API returns, and what the service publishes as JSON."""

from dataclasses import dataclass
from typing import Any, Literal

from bsiwatch.clinical.flags import Flag

ScoreStatus = Literal["scored", "insufficient_data", "not_eligible", "known_bsi"]


@dataclass(slots=True)
class Score:
    """One patient's risk at one instant, with its explanation.

    `logit(risk) = base_logit + sum(attributions.values())`.
    Unless `status` is `scored`, those three are null and `reason` says why. That is not a low risk.
    The `paper` recipe has a risk but no attributions: `explain` estimates them.
    `missing` lists the model's variables with no value recent enough to use, and `data_age_hours`
    gives the clock hours since each of the others was measured. `flags` lists recent critical
    values and growth in blood cultures, whatever the status and the risk.
    """

    patient: str
    authority: str | None
    stay: str | None
    at: str
    icu_hour: int | None
    status: ScoreStatus
    reason: str | None
    risk: float | None
    outcome: str
    stand_in: bool
    model: str
    base_logit: float | None
    attributions: dict[str, float] | None
    missing: list[str]
    data_age_hours: dict[str, int]
    flags: list[Flag]

    def __getitem__(self, field: str) -> Any:
        """Read a field by name, as in the service's JSON."""
        if field not in self.__dataclass_fields__:
            raise KeyError(field)
        return getattr(self, field)
