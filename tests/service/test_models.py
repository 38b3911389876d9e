import asyncio
import json
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pyarrow.compute as pc
import pytest

from bsiwatch.evaluation.metrics import logit
from bsiwatch.scoring.bundle import open_bundle
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.errors import Conflict
from bsiwatch_service.models.cache import files_of
from bsiwatch_service.models.gate import LiveGate, report_digest
from bsiwatch_service.models.registry import Approval, ModelRegistry, StartOptions
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.keys import CONTROL, REGISTRY
from tests.support.bundles import RELEASED_BUNDLE, go_live, site_bundle
from tests.support.draining import drained
from tests.support.events import admission, at, observation, vitals
from tests.support.processes import Service, eventually, run


def command(service, *words):
    return run(*words, "--url", service.url, "--key", service.key, "--json")


def blockers(bundle):
    return asyncio.run(LiveGate(Settings()).approval_blockers(Scorer(bundle)))


def upload(service, bundle, **replaced):
    files = {name: b64encode(each).decode() for name, each in (files_of(bundle) | replaced).items()}
    return service.http.post("/v1/models", json={"files": files})


def test_a_challenger_scores_unseen_and_is_promoted_with_no_failed_request(folder):
    shipped, rival = open_bundle().model, site_bundle(folder / "rival", "rival", shift=1.0)
    stop, answers = threading.Event(), []

    def load():
        with service.client() as http:
            while not stop.is_set():
                response = http.post("/v1/events", json={"events": vitals("p1", at(2.5))})
                answers.append((response.status_code, response.json()["scores"][0]["model"]))

    def everyone_serves(model):
        for _ in range(8):
            with service.client() as http:
                assert eventually(lambda h=http: h.get("/healthz").json()["model"] == model)

    with (
        Service(folder, "--clock", "events", "--workers", 2) as service,
        ThreadPoolExecutor() as pool,
    ):
        assert command(service, "models", "add", rival.folder).returncode == 0
        service.post([admission("p1"), *vitals("p1", at(0.5)), *vitals("p1", at(2.5))])
        logged = service.get("p1", "history", official=True)["scores"]
        assert [each["model"] for each in logged] == [shipped] * 2
        unseen = drained(service).read("hours", where=~pc.field("champion")).to_pylist()
        assert [each["model"] for each in unseen] == [rival.model] * 2
        shifts = [logit(a["risk"]) - logit(b["risk"]) for a, b in zip(unseen, logged, strict=True)]
        assert shifts == pytest.approx([1, 1], abs=1e-6)

        posters = [pool.submit(load) for _ in range(4)]
        try:
            promoted = json.loads(command(service, "models", "promote", "rival").stdout)
            roles = [(each["model"], each["role"]) for each in promoted["models"]]
            assert roles == [(rival.model, "champion"), (shipped, "challenger")]
            everyone_serves(rival.model)
            assert service.http.post("/v1/models/rollback").json()["champion"] == shipped
            everyone_serves(shipped)
        finally:
            stop.set()
        for poster in posters:
            poster.result()
        assert set(answers) == {(200, shipped), (200, rival.model)}

        assert service.http.post("/v1/models/rollback").status_code == 409
        assert service.http.delete(f"/v1/models/{shipped}").status_code == 409
        assert service.http.post("/v1/models/nobody/promote").status_code == 404
        damaged = upload(service, rival, **{"model.onnx": b"other"})
        assert (damaged.status_code, "wrong checksum" in damaged.text) == (422, True)
        assert str(folder) not in damaged.text
        refused = service.http.put("/v1/mode", json={"mode": "live"})
        assert (refused.status_code, "wall clock" in refused.text) == (409, True)


def test_live_mode_needs_an_approved_site_bundle_and_one_command_ends_it(folder, ago):
    own, other = site_bundle(folder / "own"), site_bundle(folder / "other", "other", shift=0.5)
    with Service(folder, "--model", own.folder) as service:
        refused = command(service, "mode", "live")
        assert (refused.returncode, "nobody has approved it" in refused.stderr) == (1, True)
        go_live(service)
        assert service.post([admission("p1", ago(1))])["scores"][0]["mode"] == "live"

        for bundle in (other, open_bundle()):
            assert upload(service, bundle).status_code == 200
            name = bundle.manifest.name
            assert service.http.post(f"/v1/models/{name}/promote").status_code == 409
            approval = service.http.post(f"/v1/models/{name}/approve", json={"approver": "ICU"})
            assert approval.status_code == (200 if bundle is other else 409)
        assert service.http.post("/v1/models/other/promote").json()["mode"] == "live"

        def restart(*flags):
            service.process.terminate()
            service.process.wait()
            service.command += flags
            service.start()
            health = service.http.get("/healthz").json()
            return health["model"], health["mode"]

        assert restart("--mode", "live") == (other.model, "live")
        assert json.loads(command(service, "mode", "shadow").stdout)["mode"] == "shadow"
        assert restart() == (
            other.model,
            "shadow",
        )  # though its flags say live, and the other model
        trail = service.http.get("/v1/audit", params={"by": "admin"}).json()["entries"]
        assert [each["action"] for each in trail][:2] == ["set_mode", "promote_model"]
        assert trail[1]["details"]["approvals"][other.model]["approver"] == "ICU"


def test_a_bundle_that_fails_the_behaviour_check_cannot_go_live_but_stays_live(folder):
    old = open_bundle(RELEASED_BUNDLE)
    with Service(folder, "--model", old.folder, "--trial") as service:
        refused = service.http.post(f"/v1/models/{old.model}/approve", json={"approver": "ICU"})
        assert refused.status_code == 409
        assert "fails the behaviour check" in refused.text
        listed = run("models", "list", "--url", service.url, "--key", service.key).stdout
        assert "not for live mode: it fails the behaviour check" in listed
        assert "of worsenings lower the logit" in listed

        approval = Approval(
            approver="ICU", note=None, by="admin", at=at(0), report_sha256=report_digest(old)
        )
        with service.redis() as client:
            registry = ModelRegistry.model_validate_json(client.hget(CONTROL, REGISTRY))
            live = registry.approved(old.model, approval).in_mode("live")
            client.hset(CONTROL, REGISTRY, live.model_dump_json())
        service.process.terminate()
        service.process.wait()
        service.start()
        assert upload(service, site_bundle(folder / "new")).json()["mode"] == "live"
        champion = service.http.get("/v1/models").json()["models"][0]
        assert champion["obstacles"] == []
        assert "retrain" in champion["warnings"][0]
        assert "stays live, but it fails" in service.log.read_text()
        assert "fails the behaviour check" in service.http.get("/board").text

        assert service.http.put("/v1/mode", json={"mode": "shadow"}).status_code == 200
        assert service.http.put("/v1/mode", json={"mode": "live"}).status_code == 409


def test_a_variable_that_never_arrives_is_noticed_unless_it_is_declared(folder):
    (folder / "site.toml").write_text('unavailable = ["fio2"]')
    with Service(folder, "--clock", "events", "--site-map", "site.toml") as service:

        def champion():
            return service.http.get("/v1/models").json()["models"][0]

        assert champion()["never_arrived"] == []
        lactate = observation("p1", at(0), "lactate")
        (score,) = service.post([admission("p1"), *vitals("p1"), lactate])["scores"]
        assert score["attributions"]["fio2"] == 0 != score["attributions"]["etco2"]
        assert champion()["unavailable"] == ["fio2"]
        lacking = champion()["never_arrived"]
        assert set(lacking) == set(score["missing"]) - {"fio2"}
        for path in ("/board?unit=", "/patients/p1"):
            assert "Never received at this site:</b> End-tidal CO2" in service.http.get(path).text
        assert "none has ever arrived:</b> etco2" in service.http.get("/monitoring").text

        with service.redis() as client:
            eventually(lambda: client.hexists(CONTROL, "arrived:lactate"))
        service.process.terminate()
        service.process.wait()
        service.start()
        assert champion()["never_arrived"] == lacking


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"question": "culture"}, "hourly BSI question"),
        ({"stand_in": True}, "hourly BSI question"),
        ({"thresholds": []}, "no threshold"),
        ({"simulated": True}, "simulated data"),
    ],
)
def test_what_keeps_a_bundle_from_approval(folder, changes, words):
    (reason,) = blockers(site_bundle(folder / "b", **changes))
    assert words in reason


def test_a_report_of_another_bundle_is_no_evaluation(folder):
    first, second = site_bundle(folder / "a"), site_bundle(folder / "b", shift=1)
    assert blockers(first) == []
    (first.folder / "report.json").write_bytes((second.folder / "report.json").read_bytes())
    assert "not from this site" in blockers(first)[0]


def test_only_changed_flags_count_at_a_start():
    flags = StartOptions(model="a", challengers=("b",))
    first = ModelRegistry(champion="a").started_with(flags)
    assert first.scoring() == ("a", "b")
    promoted = first.promoted("b")
    assert promoted.started_with(flags).scoring() == ("b", "a")
    assert promoted.started_with(StartOptions()).champion == "b"
    assert first.started_with(StartOptions(model="c")).scoring() == ("c",)
    assert first.started_with(StartOptions(model="b", challengers=("a",))).scoring() == ("b", "a")
    shadow = StartOptions(mode="shadow")
    assert first.started_with(shadow).in_mode("live").started_with(shadow).mode == "shadow"
    with pytest.raises(Conflict, match="already 3 challengers"):
        first.started_with(StartOptions(challengers=tuple("bcde")))
