"""Risks, values and times as a clinician reads them."""

import math
from datetime import datetime, tzinfo

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.flags import Flag
from bsiwatch.clinical.times import HOUR, parse_time, to_datetime

_UNITS = {"mm[Hg]": "mmHg", "Cel": "°C", "10*3/uL": "\u00d710³/µL", "[pH]": "", "1": ""}
_INTEGER_UNITS = ("/min", "mm[Hg]", "%")
_DEMOGRAPHIC_LABELS = {"age": "Age", "sex": "Sex"}


def percent(risk: float) -> str:
    """Format a risk as a percentage, which is never rounded to 0% or 100%."""
    return "<0.1%" if risk < 0.001 else ">99%" if risk > 0.99 else f"{risk:.1%}"


def times(ratio: float, decimals: int = 1) -> str:
    """Format a ratio as a multiple, with a multiplication sign."""
    smallest = 10**-decimals
    if ratio < smallest:
        return f"<{smallest}\u00d7"
    return f"{ratio:.{0 if ratio >= 10 else decimals}f}\u00d7"


def hours_ago(hours: int) -> str:
    """Format an age in clock hours, which is the only resolution that the model has."""
    return "this hour" if hours == 0 else "last hour" if hours == 1 else f"{hours} h ago"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


class Wording:
    """Formats variables, values, flags and times for clinicians, in one time zone."""

    def __init__(self, catalogue: Catalogue, zone: tzinfo) -> None:
        self._catalogue = catalogue
        self.zone = zone
        self._labels = {
            variable.name: variable.label for variable in catalogue
        } | _DEMOGRAPHIC_LABELS

    def label(self, variable: str) -> str:
        return self._labels.get(variable, variable)

    def unit(self, variable: str) -> str:
        unit = self._catalogue[variable].unit if variable in self._catalogue else ""
        return _UNITS.get(unit, unit)

    def number(self, variable: str, value: float) -> str:
        """Format a value briefly, but never so that it seems on the other side of a limit."""
        under, start = self._catalogue[variable].critical
        text = self._rounded(variable, value)
        if (under <= float(text) < start) != (under <= value < start):
            return f"{value:.6g}"
        return text

    def _rounded(self, variable: str, value: float) -> str:
        unit = self._catalogue[variable].unit
        size = abs(value)
        if size >= 100 or (size >= 10 and unit in _INTEGER_UNITS):
            return f"{value:.0f}"
        text = f"{round(value, 2 if size < 10 else 1) + 0:g}"
        return f"{value:.1f}" if unit == "Cel" or (size < 10 and "." not in text) else text

    def value(self, variable: str, value: float) -> str:
        """Format a value with its unit. NaN is a value that the model did not have."""
        if math.isnan(value):
            return "not known" if variable in _DEMOGRAPHIC_LABELS else "no recent value"
        if variable in _DEMOGRAPHIC_LABELS:
            return f"{value:.0f} years" if variable == "age" else "male" if value else "female"
        unit = self.unit(variable)
        return f"{self.number(variable, value)}{'' if unit in ('', '%') else ' '}{unit}"

    def flag(self, flag: Flag) -> str:
        """Describe a flag in one sentence, for outputs that take only text."""
        if flag["kind"] == "growth":
            grew = ", ".join(flag["organisms"])
            return f"Growth in a blood culture drawn {self.when(flag['time'])}: {grew}."
        value = self.value(flag["variable"], flag["value"])
        return f"Critical value: {self.label(flag['variable'])} {value}, {self.when(flag['time'])}."

    def reason(self, reason: str) -> str:
        """Why a score was withheld, with variables under their clinical names."""
        parts = [word.partition(",") for word in reason.split(" ")]
        return sentence(" ".join(self._inline(name) + comma for name, comma, _ in parts))

    def local(self, instant: int | str) -> datetime:
        """An instant in local time. An hour's last instant is shown as the full hour."""
        instant = parse_time(instant) if isinstance(instant, str) else instant
        return to_datetime(instant + 1).astimezone(self.zone)

    def hours_between(self, earlier: str, later: str) -> int:
        """The number of clock hours from one ISO 8601 time to another."""
        return parse_time(later) // HOUR - parse_time(earlier) // HOUR

    def when(self, instant: int | str, seconds: bool = False) -> str:
        moment = self.local(instant)
        return f"{moment.day} {moment:%b, %H:%M{':%S' if seconds else ''} %Z}"

    def _inline(self, word: str) -> str:
        if word not in self._catalogue:
            return word
        label = self.label(word)
        return label[0].lower() + label[1:] if label[1:2].islower() else label
