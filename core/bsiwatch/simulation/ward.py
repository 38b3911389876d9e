"""A simulated ward: beds that fill, empty and fill again."""

from collections.abc import Iterator

import numpy as np

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import Admission, Discharge, Event, Patient, known_at
from bsiwatch.clinical.times import DAY, HOUR, MINUTE, to_datetime
from bsiwatch.simulation.charting import ChartSimulator
from bsiwatch.simulation.course import simulate_course

LOCATION = "Simulated ICU"


def simulate_stays(
    catalogue: Catalogue,
    beds: int,
    start: int,
    end: int,
    seed: int = 0,
    max_stays_per_bed: int = 10**9,
) -> Iterator[list[Event]]:
    """Yield the whole record of each stay that begins from `start` up to `end`, bed by bed."""
    for bed in range(1, beds + 1):
        random = np.random.default_rng([seed, bed])
        admitted = start + int(random.integers(0, 12 * 60)) * MINUTE
        number = 1
        while admitted < end and number <= max_stays_per_bed:
            patient = Patient("", f"sim-{bed:02}-{number:03}")
            stay = f"{patient.identifier}-icu"
            course = simulate_course(random)
            age_days = int(np.clip(random.normal(63, 16), 19, 94) * 365.25)
            admission = Admission(
                patient,
                admitted,
                stay,
                "male" if random.random() < 0.56 else "female",
                birth_date=to_datetime(admitted - age_days * DAY).date().isoformat(),
                location=LOCATION,
                bed=str(bed),
            )
            discharged = admitted + course.hours * HOUR
            disposition = "died" if random.random() < 0.08 * course.severity else "ward"
            charted = ChartSimulator(patient, admitted, course, catalogue, random).events()
            yield [admission, *charted, Discharge(patient, discharged, stay, disposition)]
            admitted = discharged + int(random.integers(60, 14 * 60)) * MINUTE
            number += 1


def simulate_ward(
    catalogue: Catalogue, beds: int, start: int, end: int, seed: int = 0
) -> list[Event]:
    """Return every event known before `end`, in the order in which they became known."""
    stays = simulate_stays(catalogue, beds, start, end, seed)
    return sorted(
        (event for stay in stays for event in stay if known_at(event) < end), key=known_at
    )
