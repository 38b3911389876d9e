"""From a checkpoint to a bundle with its card."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.scoring.bundle import CARD, REPORT, Bundle
from bsiwatch_export.writer import export_bundle
from bsiwatch_training.checkpoint import Checkpoint

Report = dict[str, Any]


def publish(
    checkpoint: Checkpoint,
    out: Path,
    catalogue: Catalogue,
    evaluate: Callable[[Bundle], Report] | None = None,
) -> Bundle:
    """`evaluate` is given the exported bundle, so that the card's figures are of what is served."""

    def documents(bundle: Bundle) -> dict[str, str]:
        if evaluate is None:
            return {CARD: _card(bundle, None)}
        report = evaluate(bundle)
        text = json.dumps(report, indent=2, allow_nan=False) + "\n"
        return {CARD: _card(bundle, report), REPORT: text}

    network, facts = checkpoint.network, checkpoint.facts
    weights = checkpoint.to_bytes()
    return export_bundle(network, network.base_logit, facts, weights, documents, out, catalogue)


def _card(bundle: Bundle, report: Report | None) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    template = templates.get_template("card.md.jinja")
    return template.render(model=bundle.model, facts=bundle.manifest, report=report)
