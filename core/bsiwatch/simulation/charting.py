"""What a simulated ICU writes down about a course: vitals, lab rounds, corrections, cultures."""

from collections.abc import Iterator, Sequence

import numpy as np

from bsiwatch.clinical.catalogue import MILLION, Catalogue
from bsiwatch.clinical.events import Culture, Event, Observation, Patient
from bsiwatch.clinical.times import DAY, HOUR, MINUTE
from bsiwatch.simulation.course import DECIMALS, PatientCourse

_VITALS = ("heart_rate", "sbp", "dbp", "map", "respiratory_rate", "spo2")
_CHEMISTRY = (
    "glucose",
    "bun",
    "creatinine",
    "calcium",
    "magnesium",
    "phosphate",
    "sodium",
    "potassium",
    "chloride",
    "bicarbonate",
    "anion_gap",
)
_BLOOD_COUNT = ("wbc", "hemoglobin", "hematocrit", "platelets")
_BLOOD_GAS = ("ph", "paco2", "base_excess", "lactate")
_CLOTTING_AND_LIVER = ("pt", "ptt", "bilirubin")
_PATHOGENS = (
    "Staphylococcus aureus",
    "Escherichia coli",
    "Klebsiella pneumoniae",
    "Enterococcus faecalis",
    "Pseudomonas aeruginosa",
    "Candida albicans",
)
_CONTAMINANTS = ("Staphylococcus epidermidis", "Cutibacterium acnes", "Micrococcus luteus")
_MORNING_ROUND_HOUR = 5


class ChartSimulator:
    """A generator of the events that an ICU would record about one patient's course."""

    def __init__(
        self,
        patient: Patient,
        admitted: int,
        course: PatientCourse,
        catalogue: Catalogue,
        random: np.random.Generator,
    ) -> None:
        self._patient = patient
        self._admitted = admitted
        self._course = course
        self._catalogue = catalogue
        self._random = random
        self._pathogen = str(random.choice(_PATHOGENS))
        self._glucose_interval_hours = int(random.choice([4, 6, 0, 0]))
        self._last_culture_hour = -24

    def events(self) -> Iterator[Event]:
        for hour in range(self._course.hours):
            time = self._admitted + hour * HOUR + int(self._random.integers(2, 15)) * MINUTE
            # In one hour in twenty, the patient is away from the unit or nothing is charted.
            if self._random.random() < 0.95:
                yield from self._bedside(hour, time)
            yield from self._rounds(hour, time)

    def _bedside(self, hour: int, time: int) -> Iterator[Event]:
        course = self._course
        names = list(_VITALS)
        fever = course.values["temperature"][hour] >= 38.3
        if hour % 4 == 0 or (fever and hour % 2 == 0):
            names.append("temperature")
        if hour < course.ventilated_hours and hour % 4 == 0:
            names += ["fio2", "etco2"]
        if self._glucose_interval_hours and hour % self._glucose_interval_hours == 1:
            names.append("glucose")
        yield from (self._observe(name, hour, time) for name in names)

        suspected = (fever and "temperature" in names) or course.values["map"][hour] < 60
        culture_chance = 0.6 if suspected else 0.003
        if hour - self._last_culture_hour >= 24 and self._random.random() < culture_chance:
            self._last_culture_hour = hour
            yield from self._culture(hour, time + 20 * MINUTE)
            yield from self._labs(("lactate", *_BLOOD_COUNT), hour, time + 20 * MINUTE)

    def _rounds(self, hour: int, time: int) -> Iterator[Event]:
        names: list[str] = []
        if hour == 0 or (hour > 6 and time // HOUR % 24 == _MORNING_ROUND_HOUR):
            names += [*_CHEMISTRY, *_BLOOD_COUNT]
            if self._random.random() < 0.35 * self._course.severity:
                names += _CLOTTING_AND_LIVER
        if hour < self._course.ventilated_hours and hour % 8 == 0:
            names += _BLOOD_GAS
        if names:
            yield from self._labs(names, hour, time + 5 * MINUTE)

    def _labs(self, names: Sequence[str], hour: int, time: int) -> Iterator[Event]:
        reported = time + int(self._random.lognormal(np.log(60), 0.35)) * MINUTE
        specimen = f"lab-{(time - self._admitted) // MINUTE}"
        for name in names:
            result = self._observe(name, hour, time)._replace(
                id=specimen, sender="lab", recorded_at=reported
            )
            # A haemolysed sample gives a falsely high potassium, which the lab then corrects.
            if name == "potassium" and self._random.random() < 0.04:
                yield result._replace(millionths=result.millionths + 2 * MILLION)
                result = result._replace(status="corrected", recorded_at=reported + 50 * MINUTE)
            yield result

    def _culture(self, hour: int, time: int) -> Iterator[Event]:
        organisms: tuple[str, ...] = ()
        if self._course.bacteremic[hour] and self._random.random() < 0.85:
            organisms = (self._pathogen,)
        elif self._random.random() < 0.03:
            organisms = (str(self._random.choice(_CONTAMINANTS)),)
        drawn = Culture(self._patient, time, f"bc-{hour}", "pending", (), time, "lab")
        yield drawn
        if organisms:
            grew = time + int(self._random.integers(12, 36)) * HOUR
            yield drawn._replace(status="preliminary", organisms=organisms, recorded_at=grew)
        final = time + (3 if organisms else 5) * DAY
        yield drawn._replace(status="final", organisms=organisms, recorded_at=final)

    def _observe(self, name: str, hour: int, time: int) -> Observation:
        variable = self._catalogue[name]
        value = round(float(self._course.values[name][hour]), DECIMALS.get(name, 0))
        value = min(max(value, variable.low), variable.high)
        return Observation(self._patient, time, name, round(value * MILLION), sender="bedside")
