"""Bundles that pass for a site's own, made from the shipped one in a moment."""

import json
from pathlib import Path

from bsiwatch.scoring.bundle import GRAPH, REPORT, WEIGHTS, open_bundle
from bsiwatch.scoring.manifest import Calibration, ModelFacts
from bsiwatch.scoring.writing import write_bundle

# Trained on simulated stays by the first release, whose recipe had no constraints.
RELEASED_BUNDLE = Path(__file__).parents[1] / "released" / "v1" / "bundle"


def site_bundle(out, name="site", shift=0.0, simulated=False, **changes):
    """The stand-in's graph, labelled as an hourly BSI model. `shift` moves every logit."""
    shipped = open_bundle()
    old = shipped.manifest
    facts = ModelFacts.model_validate(
        old.model_dump(include=set(ModelFacts.model_fields))
        | {
            "name": name,
            "stand_in": False,
            "outcome": "a new bloodstream infection cultured in the next 24 hours",
            "calibration": Calibration(
                slope=old.calibration.slope, intercept=old.calibration.intercept + shift
            ),
            "training": old.training.model_copy(
                update={"source": "site_tables", "simulated": simulated}
            ),
        }
        | changes
    )
    report = json.loads((shipped.folder / REPORT).read_bytes())
    report["source"] |= {"kind": "site_tables", "simulated": simulated}
    files = {GRAPH: shipped.graph, WEIGHTS: (shipped.folder / WEIGHTS).read_bytes()}
    return write_bundle(
        facts,
        old.graph,
        files,
        lambda new: {REPORT: json.dumps(report | {"model": new.model})},
        out,
    )


def go_live(service):
    """Approve the bundle in service, which must be a site's, and leave shadow mode."""
    model = service.http.get("/v1/models").json()["champion"]
    approval = service.http.post(f"/v1/models/{model}/approve", json={"approver": "Committee"})
    assert approval.status_code == 200, approval.text
    live = service.http.put("/v1/mode", json={"mode": "live"})
    assert live.status_code == 200, live.text
