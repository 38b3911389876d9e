"""A restored service answers as the one that was backed up, whatever Redis is on either side."""

import asyncio
import json
import shutil
import stat
import threading
from contextlib import ExitStack

import pytest

from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.archive.files import Archive
from bsiwatch_service.backup import create as taking
from bsiwatch_service.backup import folder as backups
from bsiwatch_service.backup.restore import restore_backup
from bsiwatch_service.store import keys
from bsiwatch_service.store.cluster import Topology
from tests.support.alerting import septic
from tests.support.bundles import site_bundle
from tests.support.events import admission, at, observation, vitals
from tests.support.processes import RedisServer, Service, eventually, run, start_cluster

# The journal is drained only when a test asks.
FLAGS = {"BSIWATCH_CLOCK": "events", "BSIWATCH_ARCHIVE_SECONDS": "3600"}
PATIENTS = [f"p{number}" for number in range(12)]


def succeed(*arguments):
    done = run(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def drain(service):
    assert service.http.post("/v1/archive/drain").status_code == 200
    return Archive(service.folder / "bsiwatch-data" / "archive")


def answers(service):
    found = {path: service.http.get(path).json() for path in ("/v1/models", "/v1/alerts")}
    for patient in PATIENTS:
        for what in ("score", "history", "observations", "alerts"):
            found[patient, what] = service.get(patient, what)
    return found


def archived(service):
    """Sorted, and less the audit trail, which every read adds to."""
    archive = drain(service)
    tables = ("observations", "facts", "scores", "hours")
    return {table: sorted(map(repr, archive.read(table).to_pylist())) for table in tables}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Has an alert, a merge, a key and a challenger. Half of its record is still in the journal."""
    folder = tmp_path_factory.mktemp("original")
    flags = FLAGS | {"BSIWATCH_CHALLENGER": str(site_bundle(folder / "bundle", shift=0.5).folder)}
    with Service(folder, key=None, environment=flags) as service:
        service.data = folder / "bsiwatch-data"
        service.admin_key = (service.data / "admin.key").read_text().strip()
        service.http.headers["Authorization"] = f"Bearer {service.admin_key}"
        service.post(
            [e for p in PATIENTS for e in (admission(p), *vitals(p))] + septic("p0", at(0))
        )
        service.post([observation("alias", variable="lactate")])
        service.post(
            [{"type": "merge", "patient": "alias", "time": at(0), "into": {"patient": "p1"}}]
        )
        service.post([e for p in PATIENTS[1:] for e in vitals(p, at(1))] + septic("p0", at(1)))
        (drain(service).folder / "criteria").mkdir()
        (service.data / "archive" / "criteria" / "1.json").write_text("{}")
        service.post([e for p in PATIENTS[1:] for e in vitals(p, at(3))] + septic("p0", at(3)))
        alert = eventually(lambda: service.get("p0", "alerts")["alert"])
        assert service.http.post(f"/v1/alerts/{alert['id']}/acknowledge", json={}).is_success
        created = succeed(
            "keys", "create", "ward", "--role", "clinician", "--data-dir", service.data
        )
        service.ward_key, service.backup = created["key"], folder / "backup"
        succeed("backup", "--out", service.backup, "--data-dir", service.data)
        service.answers, service.archived = answers(service), archived(service)
        yield service


def assert_same(service, original):
    assert answers(service) == original.answers
    assert archived(service) == original.archived
    as_ward = {"Authorization": f"Bearer {original.ward_key}"}
    assert service.http.get("/v1/census", headers=as_ward).status_code == 200
    assert service.get("alias", "score") == original.answers["p1", "score"]
    assert service.post(vitals("p2", at(3)))["duplicates"] == 7


def test_the_private_redis_is_restored_with_its_archive_and_admin_key(original, folder):
    assert "site@" in str(original.answers["/v1/models"])
    succeed("restore", original.backup, "--data-dir", folder / "bsiwatch-data")
    with Service(folder, key=None, environment=original.environment) as service:
        service.http.headers["Authorization"] = f"Bearer {original.admin_key}"
        assert_same(service, original)
        assert (drain(service).folder / "criteria" / "1.json").exists()
        actions = [each["action"] for each in service.http.get("/v1/audit").json()["entries"]]
        assert {"backup", "restore"} <= set(actions)
        with service.redis() as client:
            lives = [client.ttl(name) for name in client.scan_iter("*:burden:*")]
        assert lives
        assert min(lives) > 0


def test_a_backup_moves_to_a_cluster_and_from_there_to_one_redis(original, folder):
    with ExitStack() as stack:
        nodes = start_cluster(folder, stack)
        where = ["--redis-url", nodes[1].url, "--data-dir", folder / "a" / "bsiwatch-data"]
        restore(original.backup, nodes[1].url, folder / "a" / "bsiwatch-data")
        for node, diskless in zip(nodes, ("yes", "yes", "no"), strict=True):
            node.client.config_set("repl-diskless-sync", diskless, "repl-diskless-sync-delay", 0)
            assert node.client.dbsize() > 0
        succeed("backup", "--out", folder / "second", *where)
        assert len(list((folder / "second" / "redis").iterdir())) == 3

        # A merge that is on its way between two shards could be in neither's snapshot.
        holder = next(node for node in nodes if node.client.keys(keys.CONTROL))
        holder.client.zadd(keys.MERGING, {b'["","x"]': 0})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(taking, "_PAUSE_SECONDS", 0)
            with pytest.raises(BsiwatchError, match="being merged"):
                back_up(folder / "third", nodes[0].url, folder / "a" / "bsiwatch-data")
        assert not any((folder / "third").iterdir())

    with RedisServer(folder / "one") as server:
        url = f"{server.url}/3"
        data = folder / "b" / "bsiwatch-data"
        succeed("restore", folder / "second", "--redis-url", url, "--data-dir", data)
        with Service(folder / "b", "--redis-url", url, environment=original.environment) as service:
            assert_same(service, original)


def back_up(out, url, data):
    return asyncio.run(taking.take_backup(out, url, Archive(data / "archive"), data, "test", int))


def restore(backup, url, data, advance=int):
    manifest, target = backups.read_manifest(backup), (Topology(url, False), data / "archive", data)
    return asyncio.run(restore_backup(backup, manifest, *target, "test", advance))


def test_under_load_redis_and_the_archive_are_of_one_instant(original, folder):
    """The archiver drains and trims all the while, and Redis takes a second to fork."""
    sent, stop = [], threading.Event()

    def feed():
        while not stop.is_set():
            original.post([observation("busy", at(3), id=str(len(sent)))])
            sent.append(len(sent))

    def archive():
        while not stop.is_set():
            drain(original)

    with original.redis() as client:
        client.config_set("repl-diskless-sync-delay", 1)
    threads = [threading.Thread(target=work) for work in (feed, archive)]
    for thread in threads:
        thread.start()
    try:
        eventually(lambda: len(sent) > 5)
        before = len(sent)
        back_up(folder / "busy", f"unix://{original.data}/redis/redis.sock", original.data)
    finally:
        stop.set()
        for thread in threads:
            thread.join()

    succeed("restore", folder / "busy", "--data-dir", folder / "bsiwatch-data")
    with Service(folder, environment=original.environment) as service:

        def in_archive():
            rows = drain(service).read("observations", ["patient", "id"]).to_pylist()
            return sorted(int(row["id"]) for row in rows if row["patient"] == "busy")

        kept = len(service.get("busy", "observations")["observations"])
        assert kept >= before
        assert in_archive() == sent[:kept]
        service.post([observation("busy", at(3), id=str(number)) for number in sent])
        assert in_archive() == sent


def test_only_its_owner_can_read_a_backup(original):
    found = [original.backup, *original.backup.rglob("*")]
    assert {stat.S_IMODE(each.stat().st_mode) for each in found} == {0o600, 0o700}


def test_the_time_of_the_last_backup_is_a_metric(original):
    lines = original.http.get("/metrics").text.splitlines()
    (line,) = (each for each in lines if each.startswith("bsiwatch_backed_up_timestamp_seconds"))
    assert float(line.split()[1]) > 0


def test_nothing_is_overwritten(original, folder):
    url, before = f"unix://{original.data}/redis/redis.sock", backups.measure_all(original.backup)
    with pytest.raises(BsiwatchError, match="not an empty folder"):
        back_up(original.backup, url, original.data)
    with pytest.raises(BsiwatchError, match="not an empty folder"):
        restore(original.backup, url, original.data)
    with pytest.raises(BsiwatchError, match="already holds a service's state"):
        restore(original.backup, url, folder)
    assert backups.measure_all(original.backup) == before
    assert answers(original) == original.answers


def test_a_redis_and_an_archive_that_are_not_a_pair_are_refused(original, folder):
    Archive.create(folder / "archive")
    with pytest.raises(BsiwatchError, match="another archive"):
        back_up(folder / "out", f"unix://{original.data}/redis/redis.sock", folder)
    with pytest.raises(BsiwatchError, match="holds no service's state"):
        back_up(folder / "out", f"unix://{original.data}/redis/redis.sock?db=1", original.data)
    with pytest.raises(BsiwatchError, match="Redis is unavailable"):
        back_up(folder / "out", f"unix://{folder}/none.sock", original.data)


def test_no_service_starts_on_an_unfinished_restore_and_it_can_be_run_again(original, folder):
    def interrupt(_):
        raise RuntimeError("cut short")

    with RedisServer(folder / "redis") as server:
        server.client.set("another program's", 1)
        with pytest.raises(RuntimeError, match="cut short"):
            restore(original.backup, server.url, folder, interrupt)
        refused = run("keys", "list", "--redis-url", server.url)
        assert "unfinished-restore" in refused.stderr
        copied = restore(original.backup, server.url, folder)
        assert server.client.get(keys.FORMAT) == b"%d" % keys.FORMAT_VERSION
        assert server.client.dbsize() == copied + 2
        assert not server.client.keys(keys.LEASE + b"*")


def flip_a_byte(backup):
    content = bytearray((path := backup / "redis" / "0.rdb").read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def changed(**fields):
    def change(backup):
        path = backup / "backup.json"
        manifest = json.loads(path.read_text())
        files = manifest["files"] | fields.pop("files", {})
        path.write_text(json.dumps(manifest | fields | {"files": files}))

    return change


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (flip_a_byte, "0.rdb does not match its checksum"),
        (lambda backup: next(backup.rglob("*.parquet")).unlink(), "parquet is missing"),
        (lambda backup: (backup / "backup.json").unlink(), "not a finished backup"),
        (lambda backup: (backup / "backup.json").write_text("[1"), "is damaged"),
        (changed(format_version=2), "unknown format version 2"),
        (changed(state_version=99), "state in format version 99"),
        (changed(files={"archive/../../x": {"bytes": 0, "sha256": ""}}), "backup.json is damaged"),
    ],
)
def test_a_damaged_backup_is_named_as_such(original, tmp_path, damage, cause):
    damage(backup := shutil.copytree(original.backup, tmp_path / "backup"))
    with pytest.raises(BsiwatchError, match=cause):
        backups.verify(backup, backups.read_manifest(backup), int)


def test_the_command_verifies_before_it_writes(original, tmp_path):
    flip_a_byte(backup := shutil.copytree(original.backup, tmp_path / "backup"))
    refused = run("restore", backup, "--data-dir", tmp_path / "data")
    assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
    assert not succeed("restore", original.backup, "--check", "--data-dir", tmp_path / "data")[
        "restored"
    ]
    assert not (tmp_path / "data").exists()
