"""`bsiwatch export`"""

from pathlib import Path
from typing import Annotated

import typer

from bsiwatch_cli.options import AsJson, BundleOut, SiteMapPath
from bsiwatch_cli.output import show


def export(
    checkpoint: Annotated[
        Path, typer.Argument(help="A checkpoint, such as a bundle's weights.npz")
    ],
    out: BundleOut,
    site_map: SiteMapPath = None,
    as_json: AsJson = False,
) -> None:
    """Turn a checkpoint into a verified bundle."""
    from bsiwatch.clinical.site_map import read_site_map
    from bsiwatch_training.checkpoint import read_checkpoint

    bundle = read_checkpoint(checkpoint).publish(out, read_site_map(site_map).catalogue())
    show(as_json, {"model": bundle.model, "out": str(out)}, f"Wrote {bundle.model} to {out}")
