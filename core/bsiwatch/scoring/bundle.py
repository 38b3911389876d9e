"""Bundles on disk: sealing one, finding one, and refusing one that has changed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bsiwatch.clinical.events import describe
from bsiwatch.errors import BundleError
from bsiwatch.scoring.manifest import (
    FORMAT_VERSION,
    READABLE_VERSIONS,
    GraphFacts,
    Manifest,
    ModelFacts,
)

MANIFEST = "manifest.json"
GRAPH = "model.onnx"
WEIGHTS = "weights.npz"
CARD = "card.md"
REPORT = "report.json"
REPORT_PAGE = "report.html"
DEFAULT_BUNDLE = "sepsis-stand-in"
_SHIPPED = Path(__file__).parent.parent / "bundles"


@dataclass(frozen=True, slots=True)
class Bundle:
    """A model's folder, opened and verified, with its manifest and serialised ONNX graph."""

    folder: Path
    manifest: Manifest
    graph: bytes

    @property
    def model(self) -> str:
        """The model's name in every score: the bundle's name and the start of its checksum."""
        return f"{self.manifest.name}@{self.manifest.checksum[:12]}"


def seal(facts: ModelFacts, graph: GraphFacts, files: Mapping[str, bytes]) -> Manifest:
    """A manifest whose checksum covers its own fields and each of `files`."""
    fields = {
        **facts.model_dump(mode="json", include=set(ModelFacts.model_fields)),
        "format_version": FORMAT_VERSION,
        "graph_base_logit": graph.base_logit,
        "graph_averages_unknown": graph.averages_unknown,
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    return Manifest.model_validate({**fields, "checksum": _checksum(fields)})


def shipped_bundles() -> list[str]:
    return sorted(path.parent.name for path in _SHIPPED.glob(f"*/{MANIFEST}"))


def open_bundle(name_or_folder: str | Path | None = None) -> Bundle:
    """Open a folder or a shipped bundle, and verify its checksums. Raises `BundleError`."""
    folder = _find(name_or_folder or DEFAULT_BUNDLE)
    manifest = _read_manifest(folder)
    contents = {}
    for name in (GRAPH, WEIGHTS):
        try:
            contents[name] = (folder / name).read_bytes()
        except OSError as error:
            raise BundleError(f"cannot read {folder / name}: {error.strerror}") from None
        if hashlib.sha256(contents[name]).hexdigest() != manifest.files.get(name):
            raise BundleError(f"wrong checksum: {folder / name} has changed since it was exported")
    return Bundle(folder, manifest, contents[GRAPH])


def _find(name_or_folder: str | Path) -> Path:
    if (Path(name_or_folder) / MANIFEST).is_file():
        return Path(name_or_folder)
    if str(name_or_folder) in shipped_bundles():
        return _SHIPPED / name_or_folder
    raise BundleError(
        f"{name_or_folder} is neither a folder with a {MANIFEST} nor a shipped bundle "
        f"({', '.join(shipped_bundles())})"
    )


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BundleError(f"cannot read {path}: {error}") from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if version not in READABLE_VERSIONS:
        raise BundleError(
            f"{path} has the unknown format version {version!r}; "
            f"this release reads versions up to {FORMAT_VERSION}"
        )
    if fields.get("checksum") != _checksum(fields):
        raise BundleError(f"wrong checksum: {path} has changed since it was exported")
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise BundleError(f"{path} is not a valid manifest: {describe(error)}") from None


def _checksum(fields: Mapping[str, Any]) -> str:
    covered = {name: value for name, value in fields.items() if name != "checksum"}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()
