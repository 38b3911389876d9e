import asyncio
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import orjson
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bsiwatch.clinical.events import Merge, Patient, parse_event
from bsiwatch.clinical.identity import survivors
from bsiwatch.formats.archive.files import rows_of
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.keys import PatientKeys
from tests.support.draining import drained
from tests.support.events import admission, at, observation, vitals
from tests.support.processes import eventually

_turns = itertools.count()


def merge(retired, kept, time):
    return {"type": "merge", "patient": retired, "into": {"patient": kept}, "time": time}


def values(service, patient):
    return sorted(each["value"] for each in service.get(patient, "observations")["observations"])


def test_a_merge_moves_the_data_and_late_events_follow_it(service, patient, ago):
    old = f"old-{patient}"
    service.post([admission(old, ago(3)), *vitals(old, ago(2))])
    service.post([observation(patient, ago(1), "lactate", 5, id="lab")])
    receipt = service.post([merge(old, patient, ago(0.5))])
    assert [(e["patient"], e["status"]) for e in receipt["scores"]] == [(patient, "scored")]
    assert (receipt["accepted"], service.post([merge(old, patient, ago(0.5))])["duplicates"]) == (
        1,
        1,
    )

    late = observation(old, ago(1), "lactate", 2, id="lab", status="corrected")
    assert service.post([late])["scores"][0]["patient"] == patient
    for name in (old, patient):
        found = service.get(name, "observations", variable="lactate")["observations"]
        assert [(e["patient"], e["value"]) for e in found] == [(patient, 2)]
    assert len(service.get(patient, "history", official=False)["scores"]) == 4
    census = [each["patient"] for each in service.http.get("/v1/census").json()["patients"]]
    assert (census.count(patient), census.count(old)) == (1, 0)
    both = rows_of([Patient("", old), Patient("", patient)])
    assert len(drained(service).read("observations", where=both)) == 9  # moving doubles nothing


def test_the_survivors_birth_date_stands(service, patient, ago):
    old, moved = f"old-{patient}", {"type": "movement", "visit": "v", "kind": "admit", "icu": True}
    for name, born in ((patient, "1950-01-01"), (old, ago(24 * 3650)[:10])):
        service.post(
            [{"type": "demographics", "patient": name, "time": ago(9), "birth_date": born}]
        )
    (child,) = service.post([moved | {"patient": old, "time": ago(2)}, *vitals(old, ago(1))])[
        "scores"
    ]
    (adult,) = service.post([merge(old, patient, ago(1))])["scores"]
    assert (child["status"], adult["status"]) == ("not_eligible", "scored")


@settings(phases=[Phase.generate], max_examples=15)
@given(order=st.integers().map(random.Random))
def test_chains_repeats_and_cycles_end_as_core_says(service, catalogue, order):
    time, turn = at(-1, datetime.now(UTC)), next(_turns)
    names = [f"chain-{turn}-{number}" for number in range(5)]
    events = [observation(order.choice(names), time, value=60 + n) for n in range(12)]
    events += [merge(*order.sample(names, 2), time) for _ in range(order.randint(1, 6))]
    order.shuffle(events)
    for event in events:
        assert not service.post([event])["rejected"]
    parsed = [parse_event(each, catalogue) for each in events]
    kept = survivors(each for each in parsed if isinstance(each, Merge))
    expected = {}
    for each in parsed:
        if not isinstance(each, Merge):
            survivor = kept.get(each.patient, each.patient)
            expected.setdefault(survivor, []).append(each.millionths / 1e6)
    for patient in (Patient("", name) for name in names):
        if (survivor := kept.get(patient, patient)) in expected:
            assert service.get(patient.identifier, "score")["patient"] == survivor.identifier
            assert values(service, patient.identifier) == sorted(expected[survivor])


def test_opposite_merges_amid_events_lose_nothing(service, patient, ago):
    names = [f"{patient}-{number}" for number in range(4)]
    events = [observation(names[n % 4], ago(1), value=40 + n) for n in range(80)]
    events += [merge(*pair, ago(1)) for pair in itertools.permutations(names, 2)]
    random.Random(0).shuffle(events)
    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(lambda each: service.post([each])["accepted"], events)) == 80 + 3
    assert len({service.get(name, "score")["patient"] for name in names}) == 1
    assert values(service, names[0]) == list(range(40, 120))


@pytest.mark.parametrize("sealed", [False, True])
def test_a_merge_whose_worker_died_is_finished(service, catalogue, patient, ago, sealed):
    old = f"old-{patient}"
    service.post([observation(old, ago(1), value=70), observation(patient, ago(1), value=90)])
    sent = merge(old, patient, ago(1))

    async def decide_and_die():
        link = RedisClient(f"unix://{service.folder}/bsiwatch-data/redis/redis.sock")
        decision = await MergeStore(link).decide(parse_event(sent, catalogue), sent, 0, 0)
        if sealed:
            await MergeStore(link).seal(*decision)
        await link.close()

    asyncio.run(decide_and_die())
    eventually(lambda: values(service, patient) == [70, 90])
    with service.redis() as client:
        eventually(lambda: not client.zcard(keys.MERGING))
        place = PatientKeys(Patient("", old))
        assert client.keys(place.key_prefix + b"*") == [place.key_prefix + keys.STATE]
        assert client.hkeys(place.key_prefix + keys.STATE) == [b"into"]


def test_a_transaction_whose_worker_died_is_finished(service, patient, ago):
    events = [observation(f"{patient}-{n}", ago(1), value=70 + n) for n in range(2)]
    service.post(events[:1])
    with service.redis() as client:
        client.hset(keys.UNFINISHED, "0 abandoned", orjson.dumps(events))
        eventually(lambda: not client.hlen(keys.UNFINISHED))
    assert [values(service, f"{patient}-{n}") for n in range(2)] == [[70], [71]]
