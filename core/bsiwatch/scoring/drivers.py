"""Which variables moved a score most."""

from collections.abc import Mapping

MAX_DRIVERS = 3


def largest_attributions(
    attributions: Mapping[str, float] | None, count: int, minimum: float = 0
) -> list[tuple[str, float]]:
    """The `count` attributions of largest magnitude, without any that is under `minimum`."""
    ranked = sorted((attributions or {}).items(), key=lambda pair: -abs(pair[1]))
    return [(name, value) for name, value in ranked[:count] if abs(value) >= minimum]


def top_drivers(
    attributions: Mapping[str, float] | None, minimum: float = 0
) -> list[tuple[str, float]]:
    """The few variables that raise the risk most."""
    raising = {name: value for name, value in (attributions or {}).items() if value > 0}
    return largest_attributions(raising, MAX_DRIVERS, minimum)
