"""The service, /v1/score, `bsiwatch score` and the training windows must agree."""

import csv
import itertools
import json
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bsiwatch.clinical.times import parse_time
from bsiwatch.evaluation.metrics import sigmoid
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch.scoring.table import write_scores
from bsiwatch.windows.timeline import Span, Timeline
from bsiwatch_training.checkpoint import read_checkpoint
from tests.support.events import NORMAL, START, admission, at, discharge, observation, vitals
from tests.support.processes import RedisServer, Service, run, start_cluster

HOURS = 80
STATUSES = ["preliminary", "final", "final", "corrected", "corrected", "retracted"]
_turns = itertools.count()


def new_stay(order, recorded=False):
    """A stay of its own, after every earlier one, since the events clock never goes back.

    Its versions are drawn from so few values that they often tie and collide.
    """
    turn = next(_turns)
    patient, start = f"p{turn}", START + timedelta(days=10 * turn)
    events = [admission(patient, at(0.25, start))]
    for hour in [*range(0, 40, 4), *range(52, HOURS, 4)]:
        events += vitals(patient, at(hour + 0.5, start), heart_rate=80 + hour)[:4]
    hours = order.sample([-30, 0, 0.5, 0.99, 1, 5.5, 6, 29.25, 30, 60, 70, 77.5], 3)
    delays = [-0.5, 0, 0.5, 1, 2.25, 26] + [None] * (0 if recorded else order.choice([0, 2, 20]))
    for _ in range(order.randint(5, 30)):
        hour, delay = order.choice(hours), order.choice(delays)
        variable = order.choice(["temperature", "lactate"])
        fields = {"id": order.choice([None, "a", "a", "b"]), "status": order.choice(STATUSES)}
        if delay is not None:
            fields["recorded_at"] = at(min(hour + delay, HOURS - 0.5), start)
        value = NORMAL[variable][0] * order.choice(
            [0.97, 1, 1.031, 1.08, 4 if variable == "lactate" else 0.9]
        )
        events.append(observation(patient, at(hour, start), variable, value, **fields))
    return patient, start, events


def complicate(order, patient, start, events):
    """Return a stay as ADT and laboratory feeds might tell it, under up to three identifiers."""

    def event(kind, hour, /, **fields):
        return {"type": kind, "patient": patient, "time": at(hour, start), **fields}

    if order.random() < 0.7:
        visit = {"visit": "v1", "icu": True}
        events = [
            event("movement", 0.25, kind="admit", location="MICU", **visit),
            event("movement", order.choice([9, 30.5]), kind="transfer", location="SICU", **visit),
            event("demographics", 0, sex="female", birth_date="1958-03-14"),
            event("demographics", order.choice([0, 20]), sex="male", birth_date="1990"),
            *events[1:],
        ]
        end = event("movement", HOURS, kind="discharge", visit="v1", icu=False)
    else:
        end = discharge(patient, at(HOURS, start))
    for _ in range(order.randint(0, 4)):
        drawn = order.choice([60, 70])
        result = {
            "status": order.choice(["pending", "preliminary", "final", "corrected", "retracted"]),
            "organisms": order.choice([[], ["Staphylococcus aureus"], ["Micrococcus luteus"]]),
            "recorded_at": at(drawn + order.choice([0, 4.5, 8]), start),
        }
        if result["status"] == "pending":
            result["organisms"] = []
        events.append(event("culture", drawn, specimen=f"c{drawn}", **result))
    aliases = [patient, f"{patient}-a", f"{patient}-b"][: order.randint(1, 3)]
    events = [sent | {"patient": order.choice(aliases)} for sent in events]
    for kept, retired in itertools.pairwise(aliases):
        events.append(event("merge", 0, into={"patient": kept}) | {"patient": retired})
    return events, end


def assert_same(score, expected):
    assert (score["status"], score["missing"]) == (expected["status"], expected["missing"])
    assert score["data_age_hours"] == expected["data_age_hours"]
    assert score["flags"] == expected["flags"]
    assert score["risk"] == pytest.approx(expected["risk"], abs=1e-6)
    assert score["attributions"] == pytest.approx(expected["attributions"], abs=1e-5)


@pytest.fixture(scope="module", params=["private", "cluster"])
def two_workers(request):
    """Two processes on one Redis, on ports of their own so that a test can reach each."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if request.param == "cluster":
            url = start_cluster(folder, stack)[0].url
            first = Service(folder / "a", "--clock", "events", "--redis-url", url)
        else:
            first = Service(folder / "a", "--clock", "events")
            url = f"unix://{folder}/a/bsiwatch-data/redis/redis.sock"
        stack.enter_context(first)
        second = Service(folder / "b", "--clock", "events", "--redis-url", url)
        yield first, stack.enter_context(second)


@pytest.fixture(scope="module")
def network(scorer):
    return read_checkpoint(scorer.bundle.folder).network


@settings(phases=[Phase.generate], max_examples=40)
@given(order=st.integers().map(random.Random))
def test_every_hour_agrees_on_all_four_paths(two_workers, scorer, network, order):
    service = two_workers[0]
    patient, start, events = new_stay(order)
    events, end = complicate(order, patient, start, events)
    events += order.choices(events, k=15)
    order.shuffle(events)
    events.append(end)
    assert not service.post(events)["rejected"]
    logged = service.get(patient, "history", official=True)["scores"]

    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder) / "events.ndjson", Path(folder) / "scores.csv"
        file.write_text("\n".join(map(json.dumps, events)))
        source = open_source(file, ReadOptions(scorer.catalogue))
        write_scores(source, scorer, out)
        rows = list(csv.DictReader(out.read_text().splitlines()))
    (chart,) = source.charts()
    timeline = Timeline(
        scorer.builder, [Span(chart, s, source.hours(chart, s)) for s in chart.stays]
    )
    windows = timeline.windows(np.arange(len(timeline)))
    with torch.no_grad():
        logits = network.logit(*map(torch.from_numpy, windows)).double().numpy()
    line = scorer.bundle.manifest.calibration
    trained = sigmoid(line.slope * logits + line.intercept)

    assert len(logged) == len(rows) >= HOURS
    assert {score["status"] for score in logged} >= {"scored", "insufficient_data"}
    for score, row, risk in zip(logged, rows, trained, strict=True):
        assert (score["at"], score["status"]) == (row["at"], row["status"])
        if score["status"] == "scored":
            assert [float(row["risk"]), risk] == pytest.approx([score["risk"]] * 2, abs=1e-6)
            tabled = {name: float(row[name]) for name in score["attributions"]}
            assert tabled == pytest.approx(score["attributions"], abs=1e-5)
    for score in [logged[-1], *order.sample(logged, 5)]:
        body = {"events": events, "at": score["at"]}
        assert_same(score, service.http.post("/v1/score", json=body).json())


@settings(phases=[Phase.generate], max_examples=12)
@given(order=st.integers().map(random.Random))
def test_the_score_after_each_message_is_that_of_the_events_so_far(two_workers, scorer, order):
    *_, events = new_stay(order)
    events += order.choices(events, k=15)
    order.shuffle(events)
    for stop in range(12, len(events) + 12, 12):
        (score,) = order.choice(two_workers).post(events[stop - 12 : stop])["scores"]
        assert_same(score, scorer.score(events[:stop], score["at"]))


@settings(phases=[Phase.generate], max_examples=6)
@given(order=st.integers().map(random.Random))
def test_concurrent_posts_for_one_patient_reach_one_state(two_workers, scorer, order):
    patient, _, events = new_stay(order, recorded=True)
    sent = order.sample(events * 2, 2 * len(events))
    parts = [(two_workers[n % 2], sent[n::24]) for n in range(24)]
    with ThreadPoolExecutor(12) as pool:
        receipts = list(pool.map(lambda part: part[0].post(part[1]), parts))

    assert sum(each["accepted"] for each in receipts) == len({json.dumps(e) for e in events})
    for worker in two_workers:
        score = worker.get(patient, "score")
        assert_same(score, scorer.score(events, score["at"]))
    logged = two_workers[0].get(patient, "history", official=False)["scores"]
    revisions = [each["revision"] for each in logged]
    assert revisions == sorted(revisions)
    assert revisions[-1] == score["revision"] == sum(each["accepted"] > 0 for each in receipts)
    assert_same(logged[-1], scorer.score(events, logged[-1]["at"]))


def test_real_stays_replayed_over_http_match_offline_scoring(real_stays, folder):
    assert run("score", real_stays, "--out", folder / "scores.csv").returncode == 0
    rows = list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))
    with RedisServer(folder / "redis") as redis:
        options = ("--clock", "events", "--workers", 2, "--redis-url", redis.url)
        with Service(folder, *options) as service:
            done = run("replay", real_stays, "--url", service.url, "--key", service.key, "--json")
            assert json.loads(done.stdout)["rejected"] == {}
            logged = {
                (patient, parse_time(score["at"])): score
                for patient in {row["patient"] for row in rows}
                for score in service.get(patient, "history", official=True)["scores"]
            }
    assert len(rows) == sum(len(f.read_text().splitlines()) - 1 for f in real_stays.rglob("*.psv"))
    for row in rows:
        score = logged[row["patient"], parse_time(row["at"])]
        assert (score["status"], score["icu_hour"]) == (row["status"], int(row["icu_hour"]))
        assert (score["risk"] or 0) == pytest.approx(float(row["risk"] or 0), abs=1e-6)
