"""The whole loop on the simulated ward: shadow, archive, training, challenger, promotion."""

import json
from collections import defaultdict

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from bsiwatch.clinical.events import Culture, Observation, known_at
from bsiwatch.clinical.times import DAY, HOUR, end_of_hour, parse_time
from bsiwatch.formats.archive.files import Archive
from bsiwatch.simulation import charting, course, ward
from bsiwatch_cli.client import Client
from tests.support.events import VITALS
from tests.support.processes import KEY, run

BEDS, START = 12, parse_time("2026-01-01T00:00Z")
TRAINED, END = START + 100 * DAY, START + 135 * DAY


def command(*arguments):
    done = run(*arguments, "--json", BSIWATCH_KEY=KEY)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def judged_rows(archive, events, model, now):
    """(patient, instant) -> (label, risk), worked out from the ward's own events."""
    cultures = [e for e in events if isinstance(e, Culture) and e.status != "pending"]
    live_from, infected = cultures[0].recorded_at, defaultdict(list)
    for each in cultures:
        if set(each.organisms) & set(charting._PATHOGENS):
            infected[each.patient.identifier].append(each.time)
    hours = archive.read("hours", ["model", "patient", "at", "status", "risk"])
    rows, last = {}, now - 8 * DAY
    for row in (each for each in hours.to_pylist() if each["model"] == model):
        at, drawn = parse_time(row["at"]), infected[row["patient"]]
        coming = sorted(time for time in drawn if at < time <= at + DAY)
        # All 24 hours before an episode are judged, or none.
        ends = [end_of_hour(coming[0] // HOUR - n) for n in (24, 1)] if coming else [at]
        if (
            row["status"] != "not_eligible"
            and live_from <= ends[0] <= ends[-1] <= last
            and not any(at - 14 * DAY < time <= at for time in drawn)
        ):
            rows[row["patient"], at] = (bool(coming), row["risk"])
    return rows


def scikit_learn(rows):
    labels, risk = np.array(list(rows), float).T
    scored, ranked = ~np.isnan(risk), np.nan_to_num(risk)
    return {
        "windows": len(labels),
        "auroc": roc_auc_score(labels, ranked),
        "auprc": average_precision_score(labels, ranked),
        "brier": brier_score_loss(labels[scored], risk[scored]),
    }


@pytest.fixture
def events(catalogue, monkeypatch):
    """The simulated ward, changed so that a few months are enough to win on.

    Infection is twenty times as likely, and has a local sign, which only this ward's own record can
    teach: the diastolic pressure falls first. Only vital signs and cultures are sent.
    """

    def with_local_sign(random):
        found = course.simulate_course(random)
        found.values["dbp"] -= 20 * (found.bacteremic | np.roll(found.bacteremic, -12))
        return found

    monkeypatch.setattr(course, "_DAILY_INFECTION_RISK", 0.5)
    monkeypatch.setattr(ward, "simulate_course", with_local_sign)
    every = ward.simulate_ward(catalogue, BEDS, START, END)
    return [e for e in every if not isinstance(e, Observation) or e.variable in VITALS]


def test_a_bundle_trained_on_the_archive_wins_and_is_promoted(replaying, catalogue, events):
    data, at_service = replaying.folder / "bsiwatch-data", ("--url", replaying.url)

    def feed(since, until):
        with Client(replaying.url, KEY, catalogue) as client:
            sent = sum(client.post(e for e in events if since <= known_at(e) < until))
        assert client.totals.accepted == sent
        assert replaying.http.post("/v1/archive/drain").is_success

    feed(START, TRAINED)
    stand_in = replaying.http.get("/v1/models").json()["champion"]
    bundle = replaying.folder / "bundle"
    trained = command("train", data / "archive", "--out", bundle)
    assert (trained["source"]["kind"], trained["source"]["assumed"]) == ("archive", {})
    command("models", "add", bundle, *at_service)
    feed(TRAINED, END)

    performance = replaying.http.get("/v1/monitoring/performance").json()
    (comparison,) = performance["comparisons"]
    assert (comparison["challenger"], comparison["verdict"]) == (trained["model"], "better")

    archive, now = Archive(data / "archive"), parse_time(performance["now"])
    old, new = (judged_rows(archive, events, each, now) for each in (stand_in, trained["model"]))
    for found, rows in zip(performance["bundles"], (old, new), strict=True):
        expected = scikit_learn(rows.values())
        assert {name: found["all_patients"]["hourly"][name] for name in expected} == pytest.approx(
            expected, abs=5e-5
        )
    gain = scikit_learn(new.values())["auroc"] - scikit_learn(old[row] for row in new)["auroc"]
    assert comparison["differences"]["auroc"] == pytest.approx(gain, abs=5e-5)

    report = command("report", "--data-dir", data, "--out", replaying.folder / "report")
    assert report["performance"]["comparisons"][0]["verdict"] == "better"
    alerts = report["alerts_in_service"]
    assert alerts["replayed"] == alerts["raised"] == alerts["both"] > 0

    command("models", "promote", trained["model"], *at_service)
    patient = next(e for e in reversed(events) if isinstance(e, Observation)).patient.identifier
    assert replaying.get(patient, "score")["model"] == trained["model"]
