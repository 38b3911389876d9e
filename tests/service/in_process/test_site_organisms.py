"""The service reads cultures by the site map's organisms, and by the same rule as the library."""

import pytest

from bsiwatch.clinical.site_map import SiteMap
from tests.support.in_process import worker_on

pytestmark = pytest.mark.anyio


def events(patient, *versions):
    common = {"patient": patient, "time": "2026-03-02T12:00:00Z"}
    yield {"type": "admission", "stay": "a", "age": 60, "sex": "male"} | common
    for status, text, hour in versions:
        result = {"status": status, "organisms": [text], "recorded_at": f"2026-03-02T{hour}:00:00Z"}
        yield {"type": "culture", "specimen": "s"} | result | common


async def test_scores_and_flags_follow_the_sites_organisms(redis, folder):
    site = SiteMap(organisms={"contaminant": ["Lactobacillus"], "no_growth": ["Kein Wachstum"]})
    cultures = {
        "commensal": [("final", "Lactobacillus", 13)],
        "sterile": [("final", "Kein Wachstum", 13)],
        "reissued": [("final", "S. aureus", 14), ("corrected", "Staphylococcus species", 13)],
    }
    async with worker_on(redis.url, folder / "a", site) as worker:
        for patient in reversed(cultures):
            assert not (await worker.post(list(events(patient, *cultures[patient]))))["rejected"]
        census = (await worker.get("/v1/census")).json()["patients"]
    assert {
        row["patient"]: (row["status"] == "known_bsi", [flag["organisms"] for flag in row["flags"]])
        for row in census
    } == {
        "commensal": (False, [["Lactobacillus"]]),
        "sterile": (False, []),
        "reissued": (True, [["S. aureus"]]),
    }
