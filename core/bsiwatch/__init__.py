"""Early warning of bloodstream infection in ICU patients.

>>> import bsiwatch
>>> score = bsiwatch.load().score(events)  # doctest: +SKIP
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from bsiwatch.errors import BsiwatchError

if TYPE_CHECKING:
    from bsiwatch.scoring.scorer import Scorer

__all__ = ["BsiwatchError", "load"]


def load(bundle: str | Path | None = None, site_map: str | Path | None = None) -> Scorer:
    """Open a bundle's folder or a shipped bundle by name; by default, the shipped stand-in.

    `site_map` gives a site's own variables, critical limits and organisms.
    """
    # Imported here so that the command line starts without NumPy and ONNX Runtime.
    from bsiwatch.clinical.site_map import read_site_map
    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch.scoring.scorer import Scorer

    site = read_site_map(None if site_map is None else Path(site_map))
    return Scorer(open_bundle(bundle), site.catalogue(), site.organisms)
