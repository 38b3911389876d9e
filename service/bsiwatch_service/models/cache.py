"""Bundles in Redis, so that every worker on every machine can load any of them."""

import asyncio
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.organisms import SiteOrganisms
from bsiwatch.errors import BundleError
from bsiwatch.scoring import bundle as names
from bsiwatch.scoring.bundle import Bundle, open_bundle
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import WINDOW_HOURS, Windows
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import bundle_store

FILES = (names.MANIFEST, names.GRAPH, names.WEIGHTS, names.CARD, names.REPORT, names.REPORT_PAGE)


Files = Mapping[str, bytes]


def files_of(bundle: Bundle) -> dict[str, bytes]:
    paths = (bundle.folder / name for name in FILES)
    return {path.name: path.read_bytes() for path in paths if path.exists()}


class ModelCache:
    """One worker's loaded bundles. Each is copied to `folder`, since its own may be moved."""

    def __init__(
        self, client: RedisClient, catalogue: Catalogue, organisms: SiteOrganisms, folder: Path
    ) -> None:
        self._client = client
        self._catalogue = catalogue
        self._organisms = organisms
        self._folder = folder
        self._loaded: dict[str, Scorer] = {}

    def __getitem__(self, model: str) -> Scorer:
        return self._loaded[model]

    def hold(self, scorer: Scorer) -> None:
        self._loaded[scorer.metadata.model] = scorer

    async def load(self, model: str) -> Scorer:
        if model not in self._loaded:
            files = await bundle_store(self._client, model).all()
            self.hold(await asyncio.to_thread(self.open, files))
        return self._loaded[model]

    async def put(self, scorer: Scorer) -> None:
        await bundle_store(self._client, scorer.metadata.model).put(files_of(scorer.bundle))
        self.hold(scorer)

    async def discard(self, model: str) -> None:
        """Remove a bundle's files from Redis, except the manifest, which the archive may need."""
        await bundle_store(self._client, model).remove(*FILES[1:])

    def keep_only(self, models: Collection[str]) -> None:
        self._loaded = {name: scorer for name, scorer in self._loaded.items() if name in models}

    def open(self, files: Files) -> Scorer:
        """Load a bundle from its files. Raise `BundleError` unless it is complete and runs."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as scratch:
            draft = Path(scratch) / "bundle"
            draft.mkdir()
            for name in files.keys() & FILES:
                (draft / name).write_bytes(files[name])
            try:
                bundle = open_bundle(draft)
            except BundleError as error:
                raise BundleError(str(error).replace(f"{scratch}/", "")) from None
            scorer = self._working(replace(bundle, folder=self._folder / bundle.model))
            scorer.bundle.folder.mkdir(exist_ok=True)
            # Files are replaced one by one, since other workers may be reading them.
            for path in draft.iterdir():
                path.replace(scorer.bundle.folder / path.name)
        return scorer

    def _working(self, bundle: Bundle) -> Scorer:
        try:
            scorer = Scorer(bundle, self._catalogue, self._organisms)
            empty = np.full((1, len(scorer.metadata.variables), WINDOW_HOURS), np.nan, np.float32)
            scorer.graph.run(Windows(empty, empty))
        except BundleError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise BundleError(f"its graph does not run ({type(error).__name__})") from None
        return scorer
