"""Filling a service with simulated patients, and loading it with wrk."""

import itertools
import json
import random
import re
import statistics
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import orjson

from tests.support.events import NORMAL, VITALS, admission, observation
from tests.support.processes import Service, eventually

Run = dict[str, float]
_LABS = {
    **dict.fromkeys(["bun", "glucose"], (20, "mg/dL")),
    **dict.fromkeys(["creatinine", "magnesium", "phosphate", "bilirubin"], (2, "mg/dL")),
    **dict.fromkeys(["lactate", "potassium", "base_excess"], (3, "mmol/L")),
    **dict.fromkeys(["wbc", "platelets"], (12, "10*3/uL")),
    **dict.fromkeys(["hematocrit", "fio2"], (35, "%")),
    **dict.fromkeys(["paco2", "etco2"], (38, "mm[Hg]")),
    "calcium": (9, "mg/dL"),
    "hemoglobin": (11, "g/dL"),
    "bicarbonate": (24, "mmol/L"),
    "chloride": (104, "mmol/L"),
    "ph": (7.4, "[pH]"),
    "ptt": (31, "s"),
}
_runs = itertools.count(1)


def stay_events(patient: str, hours: int, minutes_apart: int) -> list[dict[str, Any]]:
    """Vitals at this pace up to now, and every other variable of the model twice a day."""
    now = datetime.now(UTC)
    events = [admission(patient, (now - timedelta(hours=hours)).isoformat())]
    for minutes in range(hours * 60, -1, -minutes_apart):
        time = (now - timedelta(minutes=minutes)).isoformat()
        events += [
            observation(patient, time, name, round(NORMAL[name][0] * random.uniform(0.97, 1.03), 1))
            for name in VITALS
        ]
        if minutes % 720 == 0:
            events += [observation(patient, time, n, v, unit=u) for n, (v, u) in _LABS.items()]
    return events


def fill(service: Service, prefix: str, patients: int, hours: int, minutes_apart: int) -> None:
    for number in range(patients):
        events = stay_events(f"{prefix}{number}", hours, minutes_apart)
        for start in range(0, len(events), 5000):
            body = orjson.dumps({"events": events[start : start + 5000]})
            receipt = service.http.post("/v1/events", content=body).json()
            assert not receipt["rejected"]
        assert receipt["scores"][0]["missing"] == []


def wrk(url: str, connections: int, seconds: int, *arguments: object, key: str = "") -> Run:
    script = Path(__file__).with_name("load.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url]
    command += ["-H", f"Authorization: Bearer {key}", "--", *map(str, arguments)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    run: Run = json.loads(printed.splitlines()[-1])
    assert run["errors"] == 0, printed
    return run


def post_vitals(
    service: Service, prefix: str, patients: int, connections: int, seconds: int
) -> Run:
    """A run that counts only if every request's seven vitals were new and were scored."""
    before = _counts(service)
    arguments = (prefix, patients, next(_runs))
    run = wrk(f"{service.url}/v1/events", connections, seconds, *arguments, key=service.key)
    least = [before[0] + 7 * run["requests"], before[1] + run["requests"]]
    eventually(lambda: all(a >= b for a, b in zip(_counts(service), least, strict=True)), seconds=2)
    return run


def _counts(service: Service) -> list[float]:
    text = service.http.get("/metrics").text
    series = ('outcome="accepted"', 'kind="message",status="scored"')
    return [float(re.findall(rf"{labels}}} (\S+)", text)[0]) for labels in series]


def medians(runs: list[Run]) -> Run:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def describe(run: Run) -> str:
    return f"{run['rate']:,.0f} requests/s, p50 {run['p50_ms']:.2f} ms, p99 {run['p99_ms']:.2f} ms"


def megabytes(pid: int, kind: str = "VmRSS") -> float:
    """A process's memory now or, for VmHWM, at its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{kind}:\s+(\d+)", status)[0]) / 1024
