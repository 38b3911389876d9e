import json
import os
import signal
from collections import Counter

import pyarrow as pa
import pytest

from bsiwatch.clinical.events import Patient
from bsiwatch.errors import SourceError
from bsiwatch.formats.archive import files
from bsiwatch.formats.archive.files import Archive, BeingRead, Extent, Fenced
from bsiwatch.formats.archive.tables import SCHEMAS
from bsiwatch_service.store.keys import ALL_PARTITIONS
from tests.support.draining import archiver_pid, drained
from tests.support.events import admission, at, discharge, observation, vitals
from tests.support.processes import RedisServer, Service, eventually, run

DAY_MS = 86_400_000


def add(archive, batch, *patients, token=0, day=0):
    rows = [{"patient": each, "authority": each and "", "kind": "audit"} for each in patients]
    table = pa.Table.from_pylist(rows, SCHEMAS["records"])
    extent = Extent(batch, batch, day * DAY_MS + batch, day * DAY_MS + batch)
    archive.add(extent, {"records": table, "facts": SCHEMAS["facts"].empty_table()}, token)


def held(archive):
    return archive.read("records")["patient"].to_pylist()


def test_a_batch_counts_only_once_it_is_committed(folder, monkeypatch):
    archive = Archive.create(folder)
    add(archive, 1, "a", token=5)
    with monkeypatch.context() as patched:
        patched.setattr(files, "_write_atomically", lambda *_: 1 / 0)  # a crash before the position
        with pytest.raises(ZeroDivisionError):
            add(archive, 2, "b", token=5)
    assert held(archive) == ["a"]
    add(archive, 2, "b", "c", token=6, day=1)
    for batch, token in ((2, 6), (3, 5)):
        with pytest.raises(Fenced):
            add(archive, batch, "zombie", token=token)
    assert held(archive) == ["a", "b", "c"]
    assert len(list(folder.rglob("*.parquet"))) == 2


def test_joining_files_keeps_every_row_and_waits_for_readers(folder):
    archive = Archive.create(folder)
    for batch in range(1, 8):
        add(archive, batch, str(batch), day=batch // 4)
    with archive.reading():
        archive.join_small_files(min_files=3)
        assert len(archive.files("records")) == 7
        with pytest.raises(BeingRead):
            archive.erase([Patient("", "2")])
    parts = {path: path.read_bytes() for path in archive.files("records")}
    archive.join_small_files(min_files=3)
    assert len(list(folder.rglob("*.parquet"))) == 2
    for path, content in parts.items():  # as a crash before their removal would leave them
        path.write_bytes(content)
    assert held(archive) == list("1234567")
    add(archive, 8, None, day=1)
    assert archive.erase([Patient("", "2"), Patient("other", "3")]) == 1
    assert held(archive) == [*"134567", None]
    assert len(list(folder.rglob("*.parquet"))) == 3


def test_another_format_and_a_damaged_file_are_named(folder):
    archive = Archive.create(folder)
    add(archive, 1, "a")
    archive.files("records")[0].write_bytes(b"not Parquet")
    with pytest.raises(SourceError, match="damaged"):
        held(archive)
    (folder / "archive.json").write_text('{"format_version": 2}')
    with pytest.raises(SourceError, match="unknown format version 2"):
        Archive(folder)


def test_each_record_is_archived_once_through_kills_and_an_unwritable_archive(folder, ago):
    with Service(folder, environment={"BSIWATCH_ARCHIVE_SECONDS": "0.1"}) as service:
        archive, sent = drained(service), 0

        def send():
            nonlocal sent
            for _ in range(40):
                service.post([observation(f"p{sent % 7}", ago(1), id=str(sent))] * 2)
                sent += 1

        send()
        os.kill(archiver_pid(service), signal.SIGKILL)
        send()
        drained(service)
        (lock := archive.folder / "writer.lock").unlink()
        lock.mkdir()  # which even root cannot open for writing
        send()
        refused = service.http.post("/v1/archive/drain")
        assert (refused.status_code, "cannot be used" in refused.text) == (503, True)
        lock.rmdir()
        eventually(lambda: len(drained(service).read("scores")) >= sent)
        ids = Counter(archive.read("observations")["id"].to_pylist())
        assert ids == Counter(map(str, range(sent)))
        assert len(archive.read("scores")) == sent
        with service.redis() as client:
            assert not any(client.xlen(each.journal) for each in ALL_PARTITIONS)
        assert service.log.read_text().count("The archive cannot be used") <= 1


def test_a_patient_leaves_redis_and_keeps_their_history(replaying):
    replaying.post([admission("p1"), *vitals("p1", at(0.5)), discharge("p1", at(3))])
    before = replaying.get("p1", "history")
    for day in (20, 40, 41):
        replaying.post(vitals("other", at(24 * day)))
    assert replaying.http.get("/v1/patients/p1/score").status_code == 404
    with replaying.redis() as client:
        assert len(client.keys("*:state")) == 1
        assert not [
            k
            for k in client.keys("*")
            if client.type(k) == b"zset" and client.zscore(k, '["","p1"]')
        ]
    assert replaying.get("p1", "history") == before
    assert replaying.get("p1", "history", limit=2) == {
        "scores": before["scores"][-2:],
        "truncated": True,
    }
    assert replaying.http.get("/v1/patients/nobody/history").status_code == 404

    replaying.post([admission("p1", at(24 * 41), stay="s2"), *vitals("p1", at(24 * 41 + 1))])
    stays = [each["stay"] for each in replaying.get("p1", "history", official=True)["scores"]]
    assert stays == ["s1", "s1", "s1", "s2"]


def test_a_fhir_patient_is_still_known_at_a_stay_months_later(replaying):
    person = {"resourceType": "Patient", "id": "77", "gender": "male", "birthDate": "1950-01-01"}
    person["identifier"] = [{"system": "urn:mrn", "value": "m1"}]
    assert replaying.http.put("/fhir/Patient/77", json=person).is_success
    for day in (0, 40, 41):
        replaying.post(vitals("other", at(24 * day)))
    assert replaying.http.get("/v1/patients/77/score").status_code == 404
    moved = {"type": "movement", "patient": "77", "visit": "v", "kind": "admit", "icu": True}
    (score,) = replaying.post([moved | {"time": at(24 * 41)}, *vitals("77", at(24 * 41))])["scores"]
    assert (score["patient"], score["status"]) == ("m1", "scored")


def test_erasure_leaves_no_trace_in_redis_its_files_or_the_archive(replaying):
    gone, alias, secret = "Erased-7731", "Alias-9920", "bed-Xy55q"
    for name in (gone, alias, "kept"):
        bed = "7" if name == "kept" else secret
        replaying.post([admission(name, bed=bed), *vitals(name, at(0.5))])
    replaying.post([{"type": "merge", "patient": alias, "into": {"patient": gone}, "time": at(1)}])
    replaying.post(vitals("kept", at(2.5)))
    replaying.get(gone, "score")
    archive = drained(replaying)
    replaying.post(vitals(gone, at(2.6)))  # still in the journal
    unreadable = f"MSH|^~\\&|lab||||x||ORU^R01|1|P|2.5\rPID|||{gone}\rOBX|1|NM|8867-4^^LN||x\r"
    replaying.http.post("/hl7v2", content=unreadable)
    kept = replaying.get("kept", "history")

    done = run("erase", alias, "--yes", "--url", replaying.url, "--key", replaying.key, "--json")
    counts = json.loads(done.stdout)
    assert (counts["identifiers"], counts["kept_messages"], counts["archive_rows"] > 21) == (
        2,
        1,
        True,
    )
    for name in (gone, alias):
        assert replaying.http.get(f"/v1/patients/{name}/history").status_code == 404
    assert replaying.get("kept", "history") == kept
    (entry, *_) = replaying.http.get("/v1/audit").json()["entries"]
    assert (entry["action"], entry["by"], entry["patient"]) == ("erase_patient", "admin", None)

    texts = [str(archive.read(table).to_pylist()).encode() for table in SCHEMAS]
    texts += [path.read_bytes() for path in replaying.folder.rglob("*") if path.is_file()]
    assert any(b'"kept"' in text for text in texts[len(SCHEMAS) :])
    assert not [each for each in (gone, alias, secret) if any(each.encode() in t for t in texts)]


def test_archiving_moves_only_to_a_replica_with_the_same_archive(folder, ago):
    with RedisServer(folder / "redis") as redis:
        shared = ("--redis-url", redis.url, "--archive-dir", folder / "archive")
        with Service(folder / "a", *shared) as first:
            first.post(vitals("p1", ago(1)))
            drained(first, folder / "archive")
            first.post(vitals("p2", ago(1)))
        with Service(folder / "c", *shared[:2]) as stray, Service(folder / "b", *shared) as second:
            eventually(lambda: "drains to another archive" in stray.log.read_text())
            assert len(drained(second, folder / "archive").read("observations")) == 14
            assert not list((folder / "c").rglob("*.parquet"))
