import re

import httpx

from bsiwatch.formats.source import SIMULATED
from tests.support.processes import BSIWATCH, Service, eventually


def test_the_demos_link_opens_on_a_simulated_ward_with_an_alert(folder):
    real = {"BSIWATCH_ARCHIVE_DIR": str(folder / "real"), "BSIWATCH_MODE": "live"}
    demo = Service(folder, "--days", 9, "--beds", 12, program=[*BSIWATCH, "demo"], environment=real)
    with demo, httpx.Client(base_url=demo.url, follow_redirects=True, trust_env=False) as person:
        eventually(lambda: "Ctrl-C" in demo.log.read_text(), seconds=180)
        printed = demo.log.read_text()
        assert demo.key in printed
        board = person.get(re.search(r"http\S+/sign-in/once\S+", printed)[0], timeout=60).text
        assert "Needs a look" in board
        eventually(lambda: "The baseline runs from" in person.get("/monitoring").text)
        assert "Challenger" in person.get("/monitoring", timeout=60).text
        patient = re.search(r'href="(patients/[^"]+)"', board)[1]
        for path in ("/board", f"/{patient}", "/monitoring", "/model", "/sign-in"):
            assert "Simulated patients" in person.get(path, timeout=60).text
        assert len(list(folder.glob(f"bsiwatch-demo-*/archive/{SIMULATED}"))) == 1
        assert not (folder / "real").exists()
