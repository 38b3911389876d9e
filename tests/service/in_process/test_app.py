import pytest

from bsiwatch.clinical.times import DAY, parse_time
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.simulation.ward import LOCATION, simulate_ward
from tests.support.in_process import archiver_of, until

pytestmark = pytest.mark.anyio


async def test_every_view_of_a_simulated_ward_tells_the_same_story(worker, catalogue):
    start = parse_time("2026-01-01T00:00Z")
    ward = simulate_ward(catalogue, 6, start, start + 4 * DAY)
    assert not (await worker.post([event_to_json(event, catalogue) for event in ward]))["rejected"]
    census = (await worker.get("/v1/census")).json()["patients"]
    highest = next(row for row in census if row["risk"] is not None)
    name = highest["patient"]

    explanation = (await worker.get(f"/v1/patients/{name}/explanation")).json()
    assert explanation["risk"] == pytest.approx(highest["risk"], abs=1e-6)
    risk = (await worker.get("/fhir/RiskAssessment", patient=name)).json()["entry"][0]["resource"]
    (prediction,) = risk["prediction"]
    percent = {"unit": "%", "system": "http://unitsofmeasure.org", "code": "%"}
    percent["value"] = pytest.approx(100 * highest["risk"], abs=1e-2)
    assert prediction["probabilityRange"] == {"low": percent, "high": percent}
    assert "probabilityDecimal" not in prediction

    async def all_are_on_the_board():
        board = (await worker.get("/board", unit=LOCATION)).text
        return all(row["patient"] in board for row in census)

    await until(all_are_on_the_board)
    assert highest["bed"] in (await worker.get(f"/patients/{name}")).text

    async with archiver_of(worker):
        drift = (await worker.get("/v1/monitoring/drift")).json()
        assert [unit["unit"] for unit in drift["units"]] == [LOCATION]
        assert LOCATION in (await worker.get("/monitoring")).text
        assert "bsiwatch_archiver_up 1.0" in (await worker.get("/metrics")).text
        trail = (await worker.get("/v1/audit", patient=name)).json()["entries"]
        reads = {"read_census", "read_explanation", "read_board", "read_patient_page"}
        assert reads <= {entry["action"] for entry in trail}
        erased = await worker.http.delete(f"/v1/patients/{name}")
        assert erased.json()["archive_rows"] > 0
    assert len((await worker.get("/v1/census")).json()["patients"]) == len(census) - 1
