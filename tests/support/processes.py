"""Real servers on loopback, for tests and benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

KEY = "a-key-for-tests-only"
BSIWATCH = [sys.executable, "-m", "bsiwatch_cli"]


def clean_environment(**extra):
    return {k: v for k, v in os.environ.items() if not k.startswith("BSIWATCH_")} | extra


def run(*arguments, **environment):
    command = [*BSIWATCH, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=clean_environment(**environment), timeout=1800
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def eventually(check, seconds=60):
    """The first true value of `check`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError, redis.ConnectionError):
            if result := check():
                return result
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.03)


def stop_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Service:
    def __init__(
        self, folder, *options, key=KEY, program=(*BSIWATCH, "serve"), environment=None, verify=None
    ):
        self.folder, self.port, self.key = Path(folder), free_port(), key
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log, self.url = self.folder / "service.log", f"http://127.0.0.1:{self.port}"
        self.verify = verify or False  # which also spares each client loading the authorities
        self.url = self.url.replace("http", "https") if verify else self.url
        self.command = [*program, "--port", str(self.port), *map(str, options)]
        self.http = self.client()
        self.started, self.environment = [], environment or {}

    def client(self):
        headers = {"Authorization": f"Bearer {self.key}"}
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=self.verify
        )

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        for process in self.started:
            stop_group(process)

    def start(self, ready="/readyz"):
        environment = clean_environment(**({"BSIWATCH_ADMIN_KEY": self.key} if self.key else {}))
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=environment
                | self.environment
                | {"PYTHONUNBUFFERED": "1", "TMPDIR": str(self.folder)},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.started.append(self.process)

        def answers():
            assert self.process.poll() is None, self.log.read_text()
            return (
                httpx.get(self.url + ready, trust_env=False, verify=self.verify).status_code == 200
            )

        eventually(answers)

    def redis(self):
        """A client of the service's private Redis."""
        folder = self.folder / "bsiwatch-data" / "redis"
        path = folder / "redis.sock"
        return redis.Redis(unix_socket_path=str(path), retry=Retry(NoBackoff(), 0))

    def redis_pid(self):
        with self.redis() as client:
            return client.info()["process_id"]

    def post(self, events):
        response = self.http.post("/v1/events", json={"events": events})
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, patient, what, **query):
        response = self.http.get(f"/v1/patients/{quote(patient, safe='')}/{what}", params=query)
        assert response.status_code == 200, response.text
        return response.json()


class RedisServer:
    def __init__(self, folder, *options):
        self.folder, self.port, self.options = Path(folder), free_port(), options
        self.folder.mkdir(parents=True, exist_ok=True)
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, retry=Retry(NoBackoff(), 0))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        stop_group(self.process)

    def start(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        self.process = subprocess.Popen(
            [program, "--bind", "127.0.0.1", "--port", str(self.port), *durable, *self.options],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        eventually(self.client.ping)


def start_cluster(folder, stack, replicas=False):
    """Three primaries that share the slots, and then a replica of each if asked."""
    bus_ports = [free_port() for _ in range(6 if replicas else 3)]
    options = ["--cluster-enabled", "yes", "--cluster-node-timeout", "1500"]
    options += ["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"]
    nodes = [
        stack.enter_context(RedisServer(folder / str(bus), *options, "--cluster-port", str(bus)))
        for bus in bus_ports
    ]
    for node, slots in zip(nodes, [(0, 5460), (5461, 10922), (10923, 16383)], strict=False):
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
    for node in nodes:
        node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, bus_ports[0])
    for node in nodes:
        eventually(lambda node=node: node.client.cluster("info")["cluster_state"] == "ok")
    for primary, replica in zip(nodes, nodes[3:], strict=False):
        replica.client.execute_command("CLUSTER", "REPLICATE", primary.client.cluster("myid"))
    if replicas:
        eventually(lambda: is_whole(nodes))
    return nodes


def is_whole(nodes):
    """Whether every node sees three shards, each with a replica that is in step."""
    for node in nodes:
        about, shards = node.client.info("replication"), node.client.cluster("slots")
        in_step = about.get("master_link_status") == "up" or about["connected_slaves"] == 1
        healthy = node.client.cluster("info")["cluster_state"] == "ok"
        if not (in_step and healthy and all(len(each) == 4 for each in shards)):
            return False
    return True
