"""How often clinicians were interrupted, and what they did about it."""

from collections import Counter, defaultdict
from typing import Any

from bsiwatch.clinical.times import DAY, format_time
from bsiwatch.evaluation.thresholds import alert_rate
from bsiwatch_service.alerts.storage import BurdenCounts

_COUNTED = (
    *("alerts", "repeats", "held", "escalated"),
    *("acknowledged", "snoozed", "dismissed", "muted"),
)


def burden_tables(counts: BurdenCounts, days: range) -> dict[str, Any]:
    """Return the counts in total, by unit and by day.

    What followed an alert is counted on the UTC day of the alert.
    """
    total: Counter[str] = Counter()
    units: defaultdict[str, Counter[str]] = defaultdict(Counter)
    daily: dict[int, Counter[str]] = {day: Counter() for day in days}
    for (day, location, name), count in counts.items():
        for counter in (total, units[location], daily[day]):
            counter[name] += count
    return {
        "days": len(days),
        "total": _row(total),
        "units": [{"location": name or None} | _row(units[name]) for name in sorted(units)],
        "daily": [
            {"day": format_time(day * DAY)[:10]} | _row(day_counts)
            for day, day_counts in daily.items()
        ],
    }


def _row(counts: Counter[str]) -> dict[str, Any]:
    hours = counts["hours"]
    reasons = (name for name in sorted(counts) if ":" in name)
    return {
        "patient_days": round(hours / 24, 1),
        "alerts_per_100_patient_days": round(alert_rate(counts["alerts"], hours), 1)
        if hours
        else None,
        **{name: counts[name] for name in _COUNTED},
        "dismiss_reasons": {name.partition(":")[2]: counts[name] for name in reasons},
    }
