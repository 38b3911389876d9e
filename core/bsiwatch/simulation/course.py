"""A simulated patient's true course, hour by hour, before anyone measures it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

HourlySeries = NDArray[np.float64]


class Physiology(NamedTuple):
    """The parameters from which one variable is simulated.

    `between_patients` and `within_patient` are standard deviations, and `when_ill` and
    `when_infected` are shifts. For a skewed variable, those four are on the log scale.
    """

    typical: float
    between_patients: float
    within_patient: float
    when_ill: float
    when_infected: float
    decimals: int
    skewed: bool = False


PHYSIOLOGY = {
    "heart_rate": Physiology(80, 10, 6, 14, 27, 0),
    "map": Physiology(85, 8, 6, -9, -15, 0),
    "pulse_pressure": Physiology(58, 0.18, 0.1, -0.05, -0.05, 0, skewed=True),
    "respiratory_rate": Physiology(17, 0.12, 0.12, 0.15, 0.36, 0, skewed=True),
    "temperature": Physiology(36.8, 0.25, 0.28, 0.3, 1.9, 1),
    "spo2": Physiology(97.8, 1.1, 1.0, -1.2, -2.6, 0),
    "fio2": Physiology(38, 0.12, 0.05, 0.3, 0.2, 0, skewed=True),
    "etco2": Physiology(35, 4, 2, -2, -4, 0),
    "glucose": Physiology(122, 0.17, 0.14, 0.15, 0.28, 0, skewed=True),
    "bun": Physiology(16, 0.45, 0.08, 0.5, 0.45, 0, skewed=True),
    "creatinine": Physiology(0.9, 0.35, 0.06, 0.4, 0.4, 2, skewed=True),
    "calcium": Physiology(8.6, 0.4, 0.2, -0.4, -0.4, 1),
    "magnesium": Physiology(2.0, 0.1, 0.08, 0.0, 0.0, 1, skewed=True),
    "phosphate": Physiology(3.3, 0.2, 0.13, 0.1, 0.0, 1, skewed=True),
    "bilirubin": Physiology(0.7, 0.55, 0.1, 0.4, 0.6, 1, skewed=True),
    "wbc": Physiology(9, 0.28, 0.12, 0.3, 0.6, 1, skewed=True),
    "platelets": Physiology(205, 0.33, 0.08, -0.2, -0.42, 0, skewed=True),
    "hemoglobin": Physiology(11.2, 0.14, 0.04, -0.12, -0.06, 1, skewed=True),
    "bicarbonate": Physiology(25, 2.4, 1.1, -2.2, -4, 0),
    "anion_gap": Physiology(11.5, 1.8, 1.0, 2.2, 4, 0),
    "sodium": Physiology(139, 3, 1.4, 0, 1, 0),
    "potassium": Physiology(4.0, 0.28, 0.25, 0.15, 0.15, 1),
    "lactate": Physiology(1.2, 0.25, 0.18, 0.5, 0.95, 1, skewed=True),
    "ph": Physiology(7.41, 0.025, 0.02, -0.05, -0.06, 2),
    "paco2": Physiology(40, 0.1, 0.06, 0.03, -0.1, 0, skewed=True),
    "pt": Physiology(13.4, 0.11, 0.04, 0.12, 0.18, 1, skewed=True),
    "ptt": Physiology(31, 0.16, 0.08, 0.12, 0.15, 1, skewed=True),
}
DECIMALS = {name: physiology.decimals for name, physiology in PHYSIOLOGY.items()}
DECIMALS["hematocrit"] = 1
# This is the daily chance of a bloodstream infection from hour 48 on, at average severity.
_DAILY_INFECTION_RISK = 0.025
_MAX_STAY_HOURS = 30 * 24


@dataclass(frozen=True, slots=True)
class PatientCourse:
    """A simulated patient's true values in each hour of a stay.

    `bacteremic` marks the hours at which a blood culture can grow the infection's organism.
    """

    hours: int
    severity: float
    ventilated_hours: int
    values: dict[str, HourlySeries]
    bacteremic: NDArray[np.bool_]


def simulate_course(random: np.random.Generator) -> PatientCourse:
    severity = float(random.gamma(3, 0.27))
    hours = int(np.clip(random.lognormal(3.75 + 0.55 * severity, 0.65), 12, _MAX_STAY_HOURS))
    onset = 48 + int(random.exponential(24 / (_DAILY_INFECTION_RISK * (0.2 + severity))))
    # An onset after the end of the stay means that the patient is never infected.
    if onset < hours:
        hours = max(hours, onset + int(random.integers(96, 200)))
    hour = np.arange(hours, dtype=np.float64)

    illness = severity * np.exp(-2 * hour / hours)
    infection = random.uniform(0.45, 1.2) * _infection_curve(hour - onset, random)
    # Fevers with sterile blood (pneumonia, drugs, surgery) are commoner than bacteraemia.
    for start in random.uniform(0, hours, random.poisson(hours / 220)):
        infection = infection + random.uniform(0.3, 0.8) * _infection_curve(hour - start, random)

    values = {}
    for name, physiology in PHYSIOLOGY.items():
        shift = (
            random.normal(0, physiology.between_patients)
            + physiology.within_patient * _autocorrelated_noise(hours, random)
            + physiology.when_ill * illness
            + physiology.when_infected * random.uniform(0.4, 1.4) * infection
        )
        values[name] = (
            physiology.typical * np.exp(shift) if physiology.skewed else physiology.typical + shift
        )
    _add_derived_variables(values)
    ventilated = random.random() < 0.45 * severity
    ventilated_share = random.uniform(0.3, 0.85)
    return PatientCourse(
        hours=hours,
        severity=severity,
        ventilated_hours=int(hours * ventilated_share) if ventilated else 0,
        values=values,
        bacteremic=(hour >= onset + 6) & (hour < onset + 60),
    )


def _infection_curve(hours_since_onset: HourlySeries, random: np.random.Generator) -> HourlySeries:
    """Return an intensity that rises over about a day and, with treatment, fades over several."""
    rise = np.clip(hours_since_onset / random.uniform(14, 32), 0, 1)
    return np.asarray(
        rise**2 * (3 - 2 * rise) * np.exp(-np.maximum(hours_since_onset - 36, 0) / 40)
    )


def _autocorrelated_noise(hours: int, random: np.random.Generator) -> HourlySeries:
    """Return noise of unit variance in which neighbouring hours are alike."""
    kernel = 0.8 ** np.arange(24)
    return np.convolve(random.normal(size=hours + 23), kernel / np.linalg.norm(kernel), "valid")


def _add_derived_variables(values: dict[str, HourlySeries]) -> None:
    pulse_pressure = values.pop("pulse_pressure")
    values["sbp"] = values["map"] + pulse_pressure * 2 / 3
    values["dbp"] = values["map"] - pulse_pressure / 3
    values["hematocrit"] = values["hemoglobin"] * 3
    values["chloride"] = values["sodium"] - values["bicarbonate"] - values["anion_gap"]
    values["base_excess"] = 0.93 * (values["bicarbonate"] - 24.4) + 13.8 * (values["ph"] - 7.4)
