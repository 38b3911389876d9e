"""The Dockerfile's own commands, with this machine's Debian standing in for its base image.

Bubblewrap gives them the image's paths. The service then runs as the image's user and as process 1,
on a read-only root. It listens on loopback, where the image would listen on every address.
"""

import json
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest
import yaml

from tests.deploy import rendering
from tests.deploy.rendering import ROOT
from tests.deploy.using import use
from tests.support.processes import RedisServer, Service, eventually

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="becoming the image's user needs root")
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def stages():
    """For each stage, its (instruction, arguments)."""
    text = re.sub(r"^#.*$", "", (ROOT / "Dockerfile").read_text(), flags=re.M).replace("\\\n", "")
    steps = (re.findall(r"^([A-Z]+) (.*)", each, re.M) for each in text.split("\nFROM ")[1:])
    return list(steps)


def fill_context(folder):
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            (folder / line[1:]).parent.mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if (ROOT / line[1:]).is_dir() else shutil.copy
            copy(ROOT / line[1:], folder / line[1:])


class Image:
    def __init__(self, folder):
        self.root, context = folder / "root", folder / "context"
        for name in ("etc", "opt/bsiwatch", "var/lib", "local"):
            (self.root / name).mkdir(parents=True)
        (self.root / "local/python").symlink_to("/usr/bin/python3")
        (self.root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (self.root / "etc/group").write_text("root:x:0:\n")
        fill_context(context)
        _, build, final = stages()

        # The build sees this machine's settings for pip, and any folder that they name.
        beside = [("--ro-bind", e, e) for e in (Path("/etc"), *Path("/opt").glob("*"))]
        building = [*(part for each in beside for part in each), "--bind", context, "/src"]
        for script in (arguments for step, arguments in build if step == "RUN"):
            command = self.sandbox("--bind", *building, "--chdir", "/src", "sh", "-ec", script)
            subprocess.run(command, env=os.environ | {"PATH": PATH, "HOME": "/tmp"}, check=True)

        self.settings = dict(final)
        for step, arguments in final:
            if step == "COPY" and not arguments.startswith("--from"):
                source, target = arguments.split()
                shutil.copy(context / source, self.root / target.lstrip("/"))
            elif step == "RUN":
                command = self.sandbox("--bind", "sh", "-ec", arguments)
                subprocess.run(command, env={"PATH": PATH}, check=True)
        variables = shlex.split(self.settings["ENV"].replace("$PATH", PATH))
        self.environment = dict(each.split("=", 1) for each in variables)
        self.start = json.loads(self.settings["ENTRYPOINT"]) + json.loads(self.settings["CMD"])
        self.check = json.loads(self.settings["HEALTHCHECK"].partition("CMD")[2])

    def sandbox(self, root_as, *rest):
        """`root_as` is --bind or --ro-bind."""
        for name in ("usr", "bin", "sbin", "lib", "lib64", "dev", "proc", "sys", "tmp"):
            (self.root / name).mkdir(exist_ok=True)
        system = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys")
        return [
            *("bwrap", "--unshare-pid", "--as-pid-1", root_as, self.root, "/"),
            *(part for each in system for part in ("--ro-bind-try", each, each)),
            *("--ro-bind", self.root / "local", "/usr/local/bin", "--dev", "/dev"),
            *("--proc", "/proc", "--perms", "1777", "--tmpfs", "/tmp", *rest),
        ]

    def volumes(self, folder):
        """New ones, which take their owner and mode from the image."""
        mounts = []
        for path in ("/var/lib/bsiwatch", "/backups", "/monitor"):
            subprocess.run(["cp", "-a", f"{self.root}{path}", folder], check=True)
            mounts += ["--bind", folder / Path(path).name, path]
        return mounts

    def command(self, mounts, *command, **variables):
        user, group = self.settings["USER"].split(":")
        variables = self.environment | {"HOME": "/tmp", "BSIWATCH_HOST": "127.0.0.1"} | variables
        return self.sandbox(
            *("--ro-bind", *mounts, "--chdir", self.settings["WORKDIR"], "--clearenv"),
            *(part for pair in variables.items() for part in ("--setenv", *map(str, pair))),
            *("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"),
            *("--no-new-privs", "--bounding-set=-all", *command),
        )

    def run(self, mounts, *command, **variables):
        return subprocess.run(self.command(mounts, *command, **variables)).returncode


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as folder:
        yield Image(Path(folder))


def stop(service):
    """As an engine does: SIGTERM to process 1 alone. Gives its status."""
    outer = service.process.pid
    os.kill(int(Path(f"/proc/{outer}/task/{outer}/children").read_text()), signal.SIGTERM)
    return service.process.wait(60)


def test_alone_it_serves_without_torch_stops_cleanly_and_keeps_its_data(image, folder):
    assert not list(image.root.glob("opt/bsiwatch/lib/*/site-packages/torch"))
    mounts = image.volumes(folder)
    assert image.run(mounts, "touch", "/opt/bsiwatch/x") != 0
    variables = {"BSIWATCH_ADMIN_KEY": "k" * 24, "BSIWATCH_CLOCK": "events", "BSIWATCH_WORKERS": 2}
    program = image.command(mounts, *image.start, **variables)
    with Service(folder, program=program, key="k" * 24) as service:
        assert image.run(mounts, *image.check, BSIWATCH_PORT=service.port) == 0
        history = use(service)
        assert stop(service) == 0
        assert image.run(mounts, *image.check, BSIWATCH_PORT=service.port) == 1
        service.start()
        assert service.get("p1", "history") == history
    assert "Traceback" not in service.log.read_text()


def test_the_health_check_follows_the_service_to_tls(image, folder):
    mounts = image.volumes(folder)
    rendering.make_certificate(folder / "monitor")
    (folder / "monitor/tls.key").chmod(0o644)
    tls = {"BSIWATCH_TLS_CERT": "/monitor/tls.crt", "BSIWATCH_TLS_KEY": "/monitor/tls.key"}
    service = Service(folder, program=image.command(mounts, *image.start, **tls))
    service.started.append(subprocess.Popen(service.command, start_new_session=True))
    try:
        trust = ssl.create_default_context(cafile=folder / "monitor/tls.crt")
        url = f"https://127.0.0.1:{service.port}/readyz"
        eventually(lambda: httpx.get(url, verify=trust, trust_env=False).is_success)
        assert image.run(mounts, *image.check, BSIWATCH_PORT=service.port, **tls) == 0
    finally:
        service.__exit__()


class ComposeRedis(RedisServer):
    """With docker-compose.yml's own arguments and settings."""

    def __init__(self, folder, about):
        super().__init__(folder)
        settings = next(each for each in about["volumes"] if each["type"] == "bind")
        self.command = [e.replace(settings["target"], settings["source"]) for e in about["command"]]
        password = about["environment"]["REDISCLI_AUTH"]
        self.client.connection_pool.connection_kwargs["password"] = password

    def start(self):
        command = [*self.command, "--bind", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(command, cwd=self.folder, start_new_session=True)
        eventually(self.client.ping)


def test_the_commands_of_the_compose_file_and_of_the_backup_jobs(image, folder):
    services = rendering.compose_services(rendering.copy_of_deployment(folder / "copy"))
    jobs = yaml.safe_load_all((ROOT / "deploy/kubernetes/backup/backup.yaml").read_text())
    pods = (each["spec"]["jobTemplate"]["spec"]["template"] for each in list(jobs)[:2])
    back_up, restore = ((c := p["spec"]["containers"][0])["command"] + c["args"] for p in pods)
    monitor_key = services["monitor-key"]["entrypoint"] + services["monitor-key"]["command"]
    mounts, key = image.volumes(folder), services["bsiwatch"]["environment"]["BSIWATCH_ADMIN_KEY"]

    def on(server):
        variables = services["bsiwatch"]["environment"] | {"BSIWATCH_CLOCK": "events"}
        url = variables["BSIWATCH_REDIS_URL"].replace("redis:6379", f"127.0.0.1:{server.port}")
        variables["BSIWATCH_REDIS_URL"] = url
        program = image.command(mounts, *image.start, **variables)
        return {"BSIWATCH_REDIS_URL": url}, Service(folder, program=program, key=key)

    with ComposeRedis(folder / "first", services["redis"]) as server:
        url, service = on(server)
        with service:
            history = use(service)
            for _ in range(2):
                assert image.run(mounts, *monitor_key, **url) == 0
            monitor = {"Authorization": f"Bearer {(folder / 'monitor/key').read_text().strip()}"}
            assert service.http.get("/metrics", headers=monitor).status_code == 200
            assert service.http.get("/v1/census", headers=monitor).status_code == 403
            assert image.run(mounts, "mkdir", old := "/backups/2020-01-01T000000Z") == 0
            assert image.run(mounts, "touch", "-d", "15 days ago", old) == 0
            assert image.run(mounts, *back_up, **url) == 0
            assert len(list((folder / "backups").iterdir())) == 1
            assert stop(service) == 0
    assert image.run(mounts, "mv", "archive", "archive-before") == 0
    with ComposeRedis(folder / "second", services["redis"]) as server:
        url, service = on(server)
        assert image.run(mounts, *restore, **url) == 0
        with service:
            assert service.get("p1", "history") == history
