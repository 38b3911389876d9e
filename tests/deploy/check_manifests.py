"""What can be learnt of the compose file and the manifests without running them."""

import subprocess
from pathlib import Path

import pytest
import yaml

from bsiwatch_service.settings import Settings
from tests.deploy import rendering


@pytest.fixture
def copy(tmp_path):
    return rendering.copy_of_deployment(tmp_path)


def test_neither_can_start_without_its_secrets(copy):
    assert "scripts/make-secrets" in rendering.compose_config(copy).stderr
    assert ".env" in rendering.kustomize_build(copy).stderr


def test_secrets_are_private_and_are_never_replaced(copy):
    command = [copy / "scripts/make-secrets", "compose"]
    subprocess.run(command, check=True)
    before = (copy / ".env").read_text()
    assert subprocess.run(command).returncode == 1
    assert (copy / ".env").read_text() == before
    assert (copy / ".env").stat().st_mode & 0o777 == 0o600


def test_compose_publishes_only_on_loopback_and_mounts_files_that_exist(copy):
    services = rendering.compose_services(copy)
    published = {name: e["ports"][0]["host_ip"] for name, e in services.items() if "ports" in e}
    assert published == {"bsiwatch": "127.0.0.1", "grafana": "127.0.0.1"}
    for each in services.values():
        assert each["read_only"]
        assert all(Path(v["source"]).exists() for v in each["volumes"] if v["type"] == "bind")
    config = copy / "deploy/prometheus/prometheus.yml"
    (copy / "key").touch()
    config.write_text(config.read_text().replace("/monitor/key", str(copy / "key")))
    subprocess.run(["promtool", "check", "config", config], check=True)


@pytest.fixture
def manifests(copy):
    subprocess.run([copy / "scripts/make-secrets", "kubernetes"], check=True)
    rendering.make_certificate(copy / "deploy/kubernetes/site")
    built = rendering.kustomize_build(copy)
    assert (built.returncode, built.stderr) == (0, "")
    (path := copy / "all.yaml").write_text(built.stdout)
    return path


@pytest.mark.parametrize("release", ["1.31", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, release):
    command = ["kubernetes-validate", "--strict", "-k", release, manifests]
    said = subprocess.run(command, capture_output=True, text=True)
    assert said.returncode == 0, said.stdout + said.stderr
    assert said.stdout.count("INFO") == len(list(yaml.safe_load_all(manifests.read_text())))


def values_of(key, tree):
    if isinstance(tree, dict):
        yield from [tree[key]] if key in tree else []
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else []:
        yield from values_of(key, branch)


def test_every_reference_and_selector_finds_something(manifests):
    found = list(yaml.safe_load_all(manifests.read_text()))
    named = {(each["kind"], each["metadata"]["name"]): each for each in found}
    for reference in values_of("secretKeyRef", found):
        assert reference["key"] in named["Secret", reference["name"]]["data"]
    for kind, names in {
        "Secret": [*values_of("secretName", found), *values_of("secretRef", found)],
        "ConfigMap": [*values_of("configMap", found), *values_of("configMapRef", found)],
        "PersistentVolumeClaim": list(values_of("claimName", found)),
    }.items():
        assert all((kind, e if isinstance(e, str) else e["name"]) in named for e in names)

    label, pods = "app.kubernetes.io/name", list(values_of("template", found))
    expressions = [e for listed in values_of("matchExpressions", found) for e in listed]
    selected = {*values_of(label, found), *(name for e in expressions for name in e["values"])}
    assert selected == {pod["metadata"]["labels"][label] for pod in pods}
    for pod in (each["spec"] for each in pods):
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["enableServiceLinks"] is False
        assert list(values_of("readOnlyRootFilesystem", pod)) == [True]

    variables = {name for each in found for name in each.get("data", ()) if "BSIWATCH_" in name}
    assert variables <= {f"BSIWATCH_{name.upper()}" for name in Settings.model_fields}
