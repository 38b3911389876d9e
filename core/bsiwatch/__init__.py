"""Early warning of bloodstream infection in ICU patients.

>>> import bsiwatch
>>> score = bsiwatch.load().score(events)  # doctest: +SKIP
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from bsiwatch.errors import BsiwatchError

if TYPE_CHECKING:
    from pathlib import Path

    from bsiwatch.scoring.scorer import Scorer

__all__ = ["BsiwatchError", "load"]


def load(bundle: str | Path | None = None) -> Scorer:
    """Open a bundle's folder or a shipped bundle by name; by default, the shipped stand-in."""
    # Imported here so that the command line starts without NumPy and ONNX Runtime.
    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch.scoring.scorer import Scorer

    return Scorer(open_bundle(bundle))
