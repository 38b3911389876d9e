import os
import stat

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.events import observation
from tests.support.processes import RedisServer, Service, free_port, run


def refusal(*options, **environment):
    done = run("serve", "--port", free_port(), *options, **environment)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


def test_the_defaults_are_private(folder):
    with Service(folder, key=None) as service:
        data = folder / "bsiwatch-data"
        assert service.http.get("/v1/census").status_code == 401
        service.http.headers["Authorization"] = f"Bearer {(data / 'admin.key').read_text().strip()}"
        assert service.http.get("/v1/census").status_code == 200
        modes = [stat.S_IMODE(p.stat().st_mode) for p in (data, data / "redis", data / "admin.key")]
        assert modes == [0o700, 0o700, 0o600]
        assert "http://127.0.0.1" in service.log.read_text()
        with service.redis() as client:
            settings = client.config_get("port", "appendfsync", "appendonly")
        assert settings == {"port": "0", "appendfsync": "always", "appendonly": "yes"}

        assert "another bsiwatch service is using" in refusal("--data-dir", data)
        assert "cannot listen" in refusal("--port", service.port, "--data-dir", folder / "other")
        pid = service.redis_pid()
        service.process.terminate()
        assert service.process.wait() == 0
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_long_data_folder_with_odd_characters_works(folder, ago):
    with Service(folder, "--data-dir", folder / ("é ?#%" * 30)) as service:
        assert service.post([observation(time=ago(1))])["accepted"] == 1


def test_metrics_cover_every_worker(folder, ago):
    with Service(folder, "--workers", 2) as service:
        for number in range(20):
            with service.client() as http:
                http.post("/v1/events", json={"events": [observation(f"p{number}", ago(1))]})
        for _ in range(6):
            text = httpx.get(f"{service.url}/metrics", headers=service.http.headers).text
            samples = [s for each in text_string_to_metric_families(text) for s in each.samples]
            assert sum(s.value for s in samples if s.name == "bsiwatch_events_total") == 20


def test_what_cannot_work_is_refused_in_one_line(folder):
    data = ("--data-dir", folder / "data")
    assert "not trained for the hourly BSI question" in refusal(*data, "--mode", "live")
    assert "workers" in refusal(*data, BSIWATCH_WORKERS="none")
    assert "install one" in refusal(*data, PATH=str(folder))
    assert "Redis URL must look like" in refusal(*data, "--redis-url", "localhost")
    with RedisServer(folder / "redis") as redis:
        redis.client.config_set("appendfsync", "everysec", "maxmemory-policy", "allkeys-lru")
        forgetful = refusal(*data, "--redis-url", redis.url)
        assert "set appendfsync always, maxmemory-policy noeviction" in forgetful
        redis.client.set("bsiwatch:format", 99)
        data += ("--trial",)
        assert "unknown format version 99" in refusal(*data, "--redis-url", redis.url)
        redis.client.config_set("requirepass", "secret")
        assert "refused the user name or password" in refusal(*data, "--redis-url", redis.url)
