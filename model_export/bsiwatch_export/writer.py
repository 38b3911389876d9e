"""Writing a bundle: all of it or, if anything fails, none."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.scoring.bundle import GRAPH, MANIFEST, WEIGHTS, Bundle, open_bundle, seal
from bsiwatch.scoring.manifest import ModelFacts
from bsiwatch_export.graph import ExportError, trace, verify
from bsiwatch_export.probes import probe_windows


def require_free(out: Path) -> None:
    """A bundle may be in service, or be the only copy, so none is ever overwritten."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExportError(f"{out} already exists and is not an empty folder: choose another --out")


def export_bundle(
    module: torch.nn.Module,
    base_logit: float,
    facts: ModelFacts,
    weights: bytes,
    documents: Callable[[Bundle], Mapping[str, str]],
    out: Path,
    catalogue: Catalogue,
) -> Bundle:
    """`documents` is given the verified bundle, and returns its card and reports by file name."""
    require_free(out)
    module = module.cpu().eval()
    probes = probe_windows(facts.window_builder(), catalogue)
    graph = trace(module, probes)
    verify(graph, module, base_logit, probes)
    files = {GRAPH: graph, WEIGHTS: weights}
    files[MANIFEST] = (seal(facts, base_logit, files).model_dump_json(indent=2) + "\n").encode()

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".bsiwatch-") as scratch:
        draft = Path(scratch) / "bundle"
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)
        for name, text in documents(open_bundle(draft)).items():
            (draft / name).write_text(text, "utf-8")
        draft.replace(out)
    return open_bundle(out)
