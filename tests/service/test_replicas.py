import shutil
import signal
from contextlib import ExitStack

from bsiwatch.clinical.events import Patient
from bsiwatch_service.store.keys import PatientKeys
from tests.support.draining import drained
from tests.support.events import observation
from tests.support.processes import RedisServer, Service, eventually, start_cluster


def status(service, events):
    return service.http.post("/v1/events", json={"events": events}).status_code


def exposed(service, shards):
    return f"redis_shards_without_replica {shards}.0" in service.http.get("/metrics").text


def test_an_acknowledgement_waits_for_the_replica_until_it_is_given_up(folder, ago):
    with (
        RedisServer(folder / "a", "--repl-diskless-sync-delay", "0") as primary,
        RedisServer(folder / "b", "--replicaof", "127.0.0.1", str(primary.port)) as replica,
    ):
        eventually(lambda: primary.client.execute_command("WAIT", 1, 100) == 1)
        with Service(folder, "--redis-url", primary.url) as service:
            event = [observation("p1", ago(1))]
            eventually(lambda: status(service, event) == 200)
            assert replica.client.exists(PatientKeys(Patient("", "p1")).key_prefix + b":state")
            assert exposed(service, 0)

            replica.process.send_signal(signal.SIGSTOP)
            assert status(service, event) == 503  # though it is a duplicate, which writes nothing
            eventually(lambda: status(service, event) == 200)
            assert exposed(service, 1)
            replica.process.send_signal(signal.SIGCONT)
            eventually(lambda: exposed(service, 0))


def test_a_cluster_loses_a_primary_and_its_disk_but_no_event(folder, ago):
    with ExitStack() as stack:
        nodes = start_cluster(folder, stack, replicas=True)
        service = stack.enter_context(Service(folder, "--redis-url", nodes[0].url))
        batches = [
            [observation(f"p{n}", ago(1), id=str(turn)) for n in range(30)] for turn in (1, 2)
        ]
        eventually(lambda: status(service, batches[0]) == 200)
        nodes[0].process.kill()  # the very node that the URL names
        nodes[0].process.wait()
        shutil.rmtree(nodes[0].folder)
        eventually(lambda: status(service, batches[1]) == 200)
        eventually(lambda: exposed(service, 1))
        for number in range(30):
            held = service.get(f"p{number}", "observations")["observations"]
            assert [each["id"] for each in held] == ["1", "2"]
        assert len(drained(service).read("observations")) == 60
