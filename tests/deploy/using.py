"""Using an installed service as people would, through each kind of file that it must have."""

import re
from urllib.parse import urljoin

from tests.support.events import admission, at, vitals


def use(service):
    """On the events clock. Gives the patient's history."""
    service.post([admission(), *vitals()])
    (score,) = service.post(vitals(time=at(2)))["scores"]
    assert score["status"] == "scored"
    assert score["attributions"]
    assert service.http.get("/v1/monitoring/drift").status_code == 200  # by way of the archiver
    for path in ("/sign-in", "/board", "/patients/p1", "/model", "/monitoring", "/docs"):
        page = service.http.get(path, follow_redirects=True)
        assert page.status_code == 200, path
        assets = re.findall(r'<(?:script|link)\b[^>]*\b(?:src|href)="([^"]+)"', page.text)
        assert assets, path
        base = urljoin(str(page.url), "".join(re.findall(r'<base href="([^"]*)"', page.text)))
        for each in (urljoin(base, asset) for asset in assets):
            assert each.startswith(service.url), each
            assert service.http.get(each).status_code == 200, each
    return service.get("p1", "history")
