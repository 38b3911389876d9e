import pytest

from bsiwatch.formats.archive.files import Archive, Fenced
from bsiwatch_service.archive.erasure import Eraser
from bsiwatch_service.archive.journal import Journal
from bsiwatch_service.archive.writer import ArchiveWriter
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.keys import COMMON
from tests.support.events import admission, at, vitals
from tests.support.in_process import archiver_of, worker_on

pytestmark = pytest.mark.anyio


def writer_of(worker, token=1):
    archive = Archive.create(worker.services.one(Settings).archive)
    writer = ArchiveWriter(worker.services.one(RedisClient), archive)
    writer.token = token
    return writer


async def admit(worker, *patients):
    for patient in patients:
        await worker.post([admission(patient), *vitals(patient, at(0.5))])


def observed(writer):
    return sorted(writer.archive.read("observations", ["patient"])["patient"].to_pylist())


async def test_a_crash_before_the_journal_is_trimmed_doubles_nothing(worker, monkeypatch):
    async def crash(*_):
        raise Unavailable

    await admit(worker, "p1")
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "trim", crash)
        with pytest.raises(Unavailable):
            await writer_of(worker).drain()
    await admit(worker, "p2")
    successor = writer_of(worker, token=2)
    await successor.drain()
    assert observed(successor) == ["p1"] * 7 + ["p2"] * 7


@pytest.mark.parametrize("token", [0, 1])
async def test_an_archiver_that_lost_its_lease_writes_and_trims_nothing(worker, token):
    await admit(worker, "p1")
    holder = writer_of(worker, token=2)
    await holder.drain()
    await admit(worker, "p2")
    with pytest.raises(Fenced):
        await writer_of(worker, token).drain()
    assert observed(holder) == ["p1"] * 7
    await holder.drain()
    assert observed(holder) == ["p1"] * 7 + ["p2"] * 7


async def test_an_entry_outside_the_schema_is_never_dropped_or_misfiled(worker, redis):
    entry = redis.client.xadd(COMMON.journal, {"patient": "", "score": "", "unheard_of": ""})
    with pytest.raises(ValueError, match="does not know"):
        await writer_of(worker).drain()
    assert len(redis.client.xrange(COMMON.journal, entry, entry)) == 1


@pytest.mark.parametrize("steps", [1, 2])
async def test_an_erasure_goes_on_from_its_last_saved_step(worker, steps):
    saved = []

    async def save(state):
        saved.append(state)
        if len(saved) == steps:
            raise Unavailable

    await admit(worker, "p1", "p2")
    writer = writer_of(worker)
    eraser = Eraser(worker.services.one(RedisClient), writer)
    with pytest.raises(Unavailable):
        await eraser.erase({"by": "admin", "patient": ["", "p1"]}, save)
    counts = await eraser.erase(saved[-1], save)
    assert (counts["identifiers"], observed(writer)) == (1, ["p2"] * 7)
    assert "p1" not in str(saved[-1])
    assert (await worker.http.get("/v1/patients/p1/score")).status_code == 404


async def test_old_history_comes_from_the_files_and_not_through_redis(worker, redis):
    await admit(worker, "p1")
    before = (await worker.get("/v1/patients/p1/history", official=False)).json()
    async with archiver_of(worker):
        for day in (5, 10):
            await worker.post(vitals("p1", at(24 * day)))
        after = (await worker.get("/v1/patients/p1/history", official=False)).json()
    assert after["scores"][0] == before["scores"][0]
    assert len(after["scores"]) == 3
    assert redis.client.zcard(*redis.client.keys("*:scores")) == 2
    # Redis writes down all that it is given, and the archiver's only answer was a batch's number.
    written = b"".join(path.read_bytes() for path in redis.folder.rglob("*.aof"))
    assert written.count(b"bsiwatch:answer:") > 0
    assert written.count(b"[200,") == written.count(b'[200,{"batch":')


async def test_a_replica_with_another_archive_says_so_and_gives_no_empty_trail(
    worker, redis, folder
):
    await admit(worker, "p1")
    await worker.get("/v1/patients/p1/score")
    async with archiver_of(worker), worker_on(redis.url, folder / "b") as stray:
        trail = (await worker.get("/v1/audit", patient="p1")).json()
        async with archiver_of(stray):
            refused = await stray.http.get("/v1/audit", params={"patient": "p1"})
    assert [entry["action"] for entry in trail["entries"]] == ["read_score"]
    assert refused.status_code == 503
    assert "the same --archive-dir" in refused.json()["detail"]
