"""The compose file and the manifests as their own tools read them, with no engine or cluster."""

import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copy_of_deployment(folder):
    """Without the secrets that this checkout may have."""
    secrets = shutil.ignore_patterns(".env", "tls.*")
    for name in ("deploy", "scripts"):
        shutil.copytree(ROOT / name, folder / name, ignore=secrets)
    for name in ("docker-compose.yml", "Dockerfile"):
        shutil.copy(ROOT / name, folder)
    return folder


def compose_config(folder):
    nowhere = {"DOCKER_HOST": f"unix://{folder}/none.sock", "DOCKER_CONFIG": str(folder)}
    return subprocess.run(
        ["docker-compose", "config", "--format", "json"],
        cwd=folder,
        env=nowhere | {"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )


def compose_services(folder):
    subprocess.run([folder / "scripts/make-secrets", "compose"], check=True)
    done = compose_config(folder)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def kustomize_build(folder):
    site = folder / "deploy/kubernetes/site"
    return subprocess.run(["kustomize", "build", site], capture_output=True, text=True)


def make_certificate(folder):
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bsiwatch"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "tls.key", "-out", "tls.crt"),
        ],
        cwd=folder,
        check=True,
        capture_output=True,
    )
