"""`bsiwatch export`"""

from pathlib import Path
from typing import Annotated

import typer

from bsiwatch_cli.options import AsJson, BundleOut
from bsiwatch_cli.output import show


def export(
    checkpoint: Annotated[
        Path, typer.Argument(help="A checkpoint, such as a bundle's weights.npz")
    ],
    out: BundleOut,
    as_json: AsJson = False,
) -> None:
    """Turn a checkpoint into a bundle, if ONNX Runtime matches torch within 1e-4."""
    from bsiwatch.clinical.catalogue import load_catalogue
    from bsiwatch_training.checkpoint import read_checkpoint
    from bsiwatch_training.publishing import publish

    bundle = publish(read_checkpoint(checkpoint), out, load_catalogue())
    show(as_json, {"model": bundle.model, "out": str(out)}, f"Wrote {bundle.model} to {out}")
