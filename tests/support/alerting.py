"""Patients who alert, a live service whose wall clock can be moved, and a webhook's receiver."""

import base64
import os
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.bundles import site_bundle
from tests.support.events import admission, at, observation, vitals
from tests.support.processes import Service, eventually

SECRET = "whsec_" + base64.b64encode(b"a secret for tests, and no more.").decode()
_SHIFTED_CLOCK = """import os, pathlib, time
_real, _file = time.time_ns, pathlib.Path(os.environ["CLOCK_SHIFT_FILE"])
time.time_ns = lambda: _real() + int(_file.read_text())
"""


def septic(patient, time):
    signs = {"heart_rate": 138, "respiratory_rate": 34, "temperature": 39.7, "spo2": 90}
    return [
        *vitals(patient, time, **signs, sbp=84, dbp=42, map=56),
        observation(patient, time, "fio2", 0.7),
        observation(patient, time, "wbc", 24),
        observation(patient, time, "lactate", 5),
    ]


def shifted_clock(folder, seconds):
    """The environment of a service whose wall clock is ahead by what `folder/shift` holds."""
    (folder / "sitecustomize.py").write_text(_SHIFTED_CLOCK)
    (folder / "shift").write_text(str(int(seconds * 1e9)))
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "CLOCK_SHIFT_FILE": str(folder / "shift")}


def alerts_of(service, patient):
    return service.get(patient, "alerts")["alerts"]


class SiteService(Service):
    """On a site's bundle, and on a wall clock that starts two weeks ago, just after an hour."""

    def __init__(self, folder, *options, **settings):
        bundle = site_bundle(folder / "bundle")
        environment = {f"BSIWATCH_{name.upper()}": str(value) for name, value in settings.items()}
        environment |= shifted_clock(folder, 0)
        super().__init__(folder, "--model", bundle.folder, *options, environment=environment)
        self.now = datetime.now(UTC).replace(minute=0, second=0) - timedelta(days=14)
        self.move_clock(0)

    def move_clock(self, hours):
        self.now += timedelta(hours=hours)
        shift = (self.now - datetime.now(UTC)) // timedelta(microseconds=1) * 1000
        (self.folder / "next").write_text(str(shift))
        (self.folder / "next").replace(self.folder / "shift")

    def time(self, hours=0):
        return at(hours, self.now)

    def admit(self, *patients, **fields):
        """They alert once two hours have ended."""
        for each in patients:
            self.post([admission(each, self.time(), **fields), *septic(each, self.time())])

    def alert(self, *patients):
        """Move on two hours, and give the alert that each of these patients then has."""
        self.move_clock(2)
        return [eventually(lambda p=p: self.get(p, "alerts")["alert"]) for p in patients]


class Receiver(ThreadingHTTPServer):
    """Keeps each request's headers, body and the status that it was answered with."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}/hook", []
        self.status, self.location, self.refused = 204, None, None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"] or 0)), self.server.status
        if self.server.refused and self.server.refused in body:
            status = 400
        self.server.requests.append((dict(self.headers), body, status))
        if status:  # or else the connection just closes
            self.send_response(status)
            if self.server.location:
                self.send_header("Location", self.server.location)
            self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass
