import numpy as np

from bsiwatch.clinical.events import Culture, Observation, known_at
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.simulation.ward import simulate_stays, simulate_ward

START = 20_000 * DAY


def test_the_ward_is_seeded_and_in_order(catalogue):
    first, again, other = (
        simulate_ward(catalogue, 2, START, START + DAY, seed) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first == sorted(first, key=known_at)


def test_a_month_has_plausible_stays_and_a_few_late_infections(catalogue):
    stays = list(simulate_stays(catalogue, 20, START, START + 30 * DAY))
    assert 1.5 < np.median([(stay[-1].time - stay[0].time) / DAY for stay in stays]) < 5
    admitted = {stay[0].patient: stay[0].time for stay in stays}
    events = [event for stay in stays for event in stay]
    finals = [event for event in events if isinstance(event, Culture) and event.status == "final"]
    commensals = ("epidermidis", "acnes", "luteus")
    grown = [
        culture
        for culture in finals
        if culture.organisms and not culture.organisms[0].endswith(commensals)
    ]
    assert 0.01 < len({culture.patient for culture in grown}) / len(stays) < 0.12
    assert len(grown) < len(finals) / 3
    assert all(culture.time - admitted[culture.patient] > 48 * HOUR for culture in grown)
    labs = [event for event in events if isinstance(event, Observation) and event.sender == "lab"]
    assert all(result.recorded_at > result.time for result in labs)
    assert any(result.status == "corrected" for result in labs)
