"""What a running service has archived."""

import re

from bsiwatch.formats.archive.files import Archive


def drained(service, folder=None):
    response = service.http.post("/v1/archive/drain")
    assert response.status_code == 200, response.text
    return Archive(folder or service.folder / "bsiwatch-data" / "archive")


def archiver_pid(service):
    return int(re.findall(r'"archiver":(\d+)', service.log.read_text())[-1])
