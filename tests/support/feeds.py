"""A service that takes FHIR and MLLP, and the outside clients that talk to it."""

import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

import hl7
from fhirpy import SyncFHIRClient
from hl7.client import MLLPClient

from tests.support.processes import Service, free_port


@contextmanager
def feeding(*options, site_map=""):
    with tempfile.TemporaryDirectory() as folder:
        path, port = Path(folder, "site.toml"), free_port()
        path.write_text(site_map)
        with Service(folder, "--mllp-port", port, "--site-map", path, *options) as service:
            service.mllp_port, service.site_map = port, path
            yield service


def fhir_client(service):
    return SyncFHIRClient(f"{service.url}/fhir", authorization=f"Bearer {service.key}")


def mllp_client(service):
    return MLLPClient("127.0.0.1", service.mllp_port)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def frame(text):
    return b"\x0b" + text.encode() + b"\x1c\r"


def answered(data):
    """An acknowledgement's code, the control id that it echoes, and its text."""
    found = hl7.parse(data.strip(b"\x0b\x1c\r").decode())
    return tuple(found.extract_field("MSA", 1, field) for field in (1, 2, 3))


def read_answers(connection, count):
    data = b""
    while data.count(b"\x1c\r") < count:
        more = connection.recv(65536)
        assert more, "the connection was closed"
        data += more
    return [answered(each) for each in data.split(b"\x1c\r")[:-1]]


def stored(service, patient, authority=""):
    found = service.get(patient, "observations", authority=authority)["observations"]
    return [(each["variable"], each["value"]) for each in found]


def sender_state(service, name):
    senders = service.http.get("/v1/monitoring/feeds").json()["senders"]
    return next((each for each in senders if each["sender"] == name), None)
