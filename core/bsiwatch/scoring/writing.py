"""Writing a bundle atomically: if anything fails, nothing is left."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bsiwatch.errors import BsiwatchError
from bsiwatch.scoring.bundle import MANIFEST, Bundle, open_bundle, seal
from bsiwatch.scoring.manifest import GraphFacts, ModelFacts

# A document writer takes the sealed bundle, and returns its card and reports by file name.
DocumentWriter = Callable[[Bundle], Mapping[str, str]]


def require_free(out: Path) -> None:
    """Raise unless `out` is absent or an empty folder.

    A bundle may be in service, and any folder may be the only copy, so none is overwritten.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BsiwatchError(
            f"{out} already exists and is not an empty folder: choose another --out"
        )


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a temporary folder that is renamed to `out` only if the block succeeds."""
    require_free(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".bsiwatch-") as scratch:
        draft = Path(scratch) / "draft"
        draft.mkdir()
        yield draft
        draft.replace(out)


def write_bundle(
    facts: ModelFacts,
    graph: GraphFacts,
    files: Mapping[str, bytes],
    documents: DocumentWriter,
    out: Path,
) -> Bundle:
    with new_folder(out) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        manifest = seal(facts, graph, files).model_dump_json(indent=2)
        (draft / MANIFEST).write_text(manifest + "\n", "utf-8")
        for name, text in documents(open_bundle(draft)).items():
            (draft / name).write_text(text, "utf-8")
    return open_bundle(out)
