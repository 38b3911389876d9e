"""`bsiwatch train`"""

from typing import Annotated

import typer

from bsiwatch_cli.options import AsJson, BundleOut, SourcePath
from bsiwatch_cli.output import progress, show


def train(
    source: SourcePath,
    out: BundleOut,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1)] = 0,
    as_json: AsJson = False,
) -> None:
    """Fit, calibrate, export and test a bundle.

    PhysioNet 2019 has sepsis onsets and no cultures, so it gives a stand-in.
    """
    import json

    from bsiwatch.scoring.bundle import CARD, REPORT
    from bsiwatch_training.pipeline import train_bundle

    bundle = train_bundle(source, out, seed, progress)
    report = json.loads((out / REPORT).read_bytes())
    test = report["test"]
    show(
        as_json,
        report,
        f"Wrote {bundle.model} to {out}. Read {out / CARD} before using it.",
        f"On {test['patients']:,} test patients: AUROC {test['auroc']}, hour-matched "
        f"{test['hour_matched_auroc']}, calibration slope {test['calibration_slope']}",
    )
