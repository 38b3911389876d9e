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
    finals = [(s, e) for s in stays for e in s if isinstance(e, Culture) and e.status == "final"]
    commensals = ("epidermidis", "acnes", "luteus")
    grown = [(s, e) for s, e in finals if e.organisms and not e.organisms[0].endswith(commensals)]
    assert 0.01 < len({e.patient for _, e in grown}) / len(stays) < 0.12
    assert len(grown) < len(finals) / 3
    assert all(e.time - s[0].time > 48 * HOUR for s, e in grown)
    labs = [e for s in stays for e in s if isinstance(e, Observation) and e.sender == "lab"]
    assert all(each.recorded_at > each.time for each in labs)
    assert any(each.status == "corrected" for each in labs)
