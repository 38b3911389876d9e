"""Write a simulated service's data, its backup and its answers to FOLDER/data.tar.xz.

Usage: python -m tests.released.write FOLDER, with the release to record first on PYTHONPATH.
FOLDER/bundle must be a bundle that the same release trained.
"""

import json
import random
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from tests.released.questions import answers
from tests.support.alerting import septic
from tests.support.events import admission, at, discharge, observation, vitals
from tests.support.messages import obx, oru
from tests.support.processes import Service, run

HOURS = 11 * 24
LONG_STAYS = ("ill", "muted", "infected", "survivor")


def events_of(hour, noise):
    now, events = at(hour), []
    for bed in range(8):
        turn, own_hour = divmod(hour - 5 * bed, 56)
        patient = "gone" if (bed, turn) == (0, 0) else f"sim-{bed}-{turn}"
        if turn >= 0 and own_hour == 0:
            events.append(admission(patient, now, location="MICU", bed=str(bed)))
        if turn >= 0 and own_hour % 6 == 0:
            events += vitals(patient, now, heart_rate=noise.randint(60, 120))[:5]
        if turn >= 0 and own_hour == 55:
            events.append(discharge(patient, now))
    for patient in LONG_STAYS if hour >= 190 else ():
        if hour == 190:
            events.append(admission(patient, now, location="SICU"))
        if hour % 2 == 0:
            ill = patient in ("ill", "muted") and hour > 245
            events += (septic if ill else vitals)(patient, now)
    return events


def irregular_events():
    fever = observation("survivor", at(250), "temperature", 41, id="t1", sender="bedside")
    culture = {"type": "culture", "patient": "infected", "specimen": "bc", "time": at(240)}
    step = {"type": "movement", "patient": "moved", "visit": "v1"}
    return [
        fever,
        fever | {"status": "corrected", "value": 37.1, "recorded_at": at(251)},
        culture | {"status": "pending", "organisms": []},
        culture | {"status": "final", "organisms": ["Escherichia coli"], "recorded_at": at(252)},
        {"type": "demographics", "patient": "moved", "time": at(100), "birth_date": "1970"},
        step | {"time": at(100), "kind": "admit", "icu": False, "location": "ED"},
        step | {"time": at(104), "kind": "transfer", "icu": True, "location": "CCU", "bed": "2"},
        *vitals("moved", at(261)),
        observation("retired", at(255.5), "temperature", 38.2),
        {"type": "merge", "patient": "retired", "time": at(256), "into": {"patient": "survivor"}},
    ]


def command(*words):
    done = run(*words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def write(out, folder):
    data, noise = folder / "bsiwatch-data", random.Random(0)
    options = ("--clock", "events", "--model", out / "bundle", "--archive-seconds", 3600)
    with Service(folder, *options, key="the-key-of-the-released-data") as service:
        key = command("keys", "create", "nurse", "--role", "clinician", "--data-dir", data)["key"]
        nurse = {"Authorization": f"Bearer {key}"}
        for start in range(0, HOURS - 3, 9):
            service.post([e for hour in range(start, start + 9) for e in events_of(hour, noise)])
        assert service.post(irregular_events())["rejected"] == []
        alert = service.get("ill", "alerts")["alert"]["id"]
        for path, body, headers in [
            (f"/v1/alerts/{alert}/snooze", {"hours": 6, "note": "Seen"}, nurse),
            ("/v1/patients/muted/mute", {"reason": "comfort_care"}, nurse),
            ("/v1/monitoring/baseline", None, None),
        ]:
            response = service.http.post(path, json=body, headers=headers)
            assert response.is_success, response.text
        service.http.post("/hl7v2", content=oru(obx("8867-4^^LN", 80, "Hz")))
        service.post(vitals("survivor", at(261.5)))  # which stays in the journal
        command("backup", "--data-dir", data, "--out", folder / "backup")
        service.process.terminate()
        service.process.wait()
        with tarfile.open(out / "data.tar.xz", "w:xz", preset=9) as tar:
            for name in ("backup", "bsiwatch-data/archive", "bsiwatch-data/redis/appendonlydir"):
                tar.add(folder / name, name, filter=_anonymous)
            service.start()
            recorded = {"written_at": time.time(), "key": key, "answers": answers(service, key)}
            (folder / "answers.json").write_text(json.dumps(recorded))
            tar.add(folder / "answers.json", "answers.json", filter=_anonymous)


def _anonymous(member):
    return member.replace(uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]).resolve(), Path(scratch))
