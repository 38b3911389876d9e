"""Exporting a torch module as a bundle, once its graph has been checked against it."""

from pathlib import Path

import torch

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.scoring.bundle import GRAPH, WEIGHTS, Bundle
from bsiwatch.scoring.manifest import GraphFacts, ModelFacts
from bsiwatch.scoring.writing import DocumentWriter, require_free, write_bundle
from bsiwatch_export.graph import trace, verify
from bsiwatch_export.probes import probe_windows


def export_bundle(
    module: torch.nn.Module,
    base_logit: float | None,
    facts: ModelFacts,
    weights: bytes,
    documents: DocumentWriter,
    out: Path,
    catalogue: Catalogue,
) -> Bundle:
    """Trace and verify a module, and write its bundle. Nothing is written if the check fails."""
    require_free(out)
    module = module.cpu().eval()
    probes = probe_windows(facts.window_builder(), catalogue)
    graph = trace(module, probes)
    verify(graph, module, base_logit, probes)
    graph_facts = GraphFacts(base_logit, averages_unknown=True)
    return write_bundle(facts, graph_facts, {GRAPH: graph, WEIGHTS: weights}, documents, out)
