"""Scoring a whole source: a row for each stay and hour, written as CSV."""

import csv
import io
import multiprocessing
import os
import re
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.organisms import SiteOrganisms
from bsiwatch.clinical.times import end_of_hour, format_time
from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.source import Source
from bsiwatch.processes import init_child_process
from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.eligibility import STATUSES
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.timeline import Span, Timeline

_HOUR_BATCH_SIZE = 4096
_MIN_GROUPS_FOR_POOL = 10
_worker_scorer: list[Scorer] = []  # This is filled only in a pool worker.


class _Chunk(NamedTuple):
    text: bytes
    verdicts: list[int]


def write_scores(
    source: Source, scorer: Scorer, out: Path, on_patient: Callable[[], None] = lambda: None
) -> Counter[str]:
    """Write the table, replacing `out` only once it is complete. Returns row counts by status."""
    header = ["patient", "stay", "at", "icu_hour", "status", "risk", *scorer.metadata.variables]
    header += ["base_logit", "model", "outcome", "stand_in", "authority"]
    if out.suffix.lower() in (".parquet", ".xlsx", ".json", ".ndjson", ".jsonl", ".psv", ".gz"):
        raise BsiwatchError(f"scores are written as CSV, so {out.name} would be misnamed")
    if out.is_dir():
        raise BsiwatchError(f"{out} is a folder: name a file, such as {out / 'scores.csv'}")
    out.parent.mkdir(parents=True, exist_ok=True)
    statuses: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".bsiwatch-") as folder:
        with (Path(folder) / "scores").open("wb") as file:
            file.write(f"{csv_cells(*header)}\n".encode())
            for chunk in _score_chunks(source, scorer, on_patient):
                file.write(chunk.text)
                for verdict, rows in enumerate(chunk.verdicts):
                    statuses[STATUSES[verdict]] += rows
        (Path(folder) / "scores").replace(out)
    return statuses


def _score_chunks(
    source: Source, scorer: Scorer, on_patient: Callable[[], None]
) -> Iterator[_Chunk]:
    groups = _span_groups(source, on_patient)
    first = list(islice(groups, _MIN_GROUPS_FOR_POOL))
    if len(first) < _MIN_GROUPS_FOR_POOL:
        yield from (_score(scorer, spans) for spans in first)
        return
    # This uses processes, because threads lose a third of their time waiting for the GIL.
    workers = min(os.cpu_count() or 1, 6)
    spawn = multiprocessing.get_context("spawn")
    pending: deque[Future[_Chunk]] = deque()
    with ProcessPoolExecutor(
        workers,
        spawn,
        _start_worker,
        (scorer.bundle, scorer.catalogue, scorer.labeller.rule.organisms),
    ) as pool:
        for spans in chain(first, groups):
            pending.append(pool.submit(_score_in_worker, spans))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _start_worker(bundle: Bundle, catalogue: Catalogue, organisms: SiteOrganisms) -> None:
    init_child_process()
    _worker_scorer.append(Scorer(bundle, catalogue, organisms))


def _score_in_worker(spans: list[Span]) -> _Chunk:
    return _score(_worker_scorer[0], spans)


def _span_groups(source: Source, on_patient: Callable[[], None]) -> Iterator[list[Span]]:
    spans: list[Span] = []
    hours = 0
    for chart in source.charts():
        for stay in chart.stays:
            covered = source.hours(chart, stay)
            for start in range(0, len(covered), _HOUR_BATCH_SIZE):
                spans.append(Span(chart, stay, covered[start : start + _HOUR_BATCH_SIZE]))
                hours += len(spans[-1].hours)
                if hours >= _HOUR_BATCH_SIZE:
                    yield spans
                    spans = []
                    hours = 0
        on_patient()
    if spans:
        yield spans


def _score(scorer: Scorer, spans: list[Span]) -> _Chunk:
    timeline = Timeline(scorer.builder, spans)
    metadata = scorer.metadata
    batches = [results for _, results in scorer.score_timeline(timeline)]
    verdicts = np.concatenate([batch.verdicts for batch in batches])
    numbers = np.full((len(timeline), len(metadata.variables) + 2), np.nan, np.float32)
    numbers[:, 0] = np.concatenate([batch.risk for batch in batches])
    if metadata.base_logit is not None:
        numbers[:, 1:-1] = np.concatenate([batch.attributions for batch in batches])
        numbers[:, -1] = metadata.base_logit + numbers[:, 0] * 0
    # orjson prints floats several times faster than the csv module does.
    printed = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].replace(b"null", b"")

    model = csv_cells(metadata.model, metadata.outcome, str(metadata.stand_in).lower())
    prefixes = [
        csv_cells(span.chart.patient.identifier, span.stay.admission.stay).encode()
        for span in spans
    ]
    suffixes = [
        f"{model},{csv_cells(span.chart.patient.authority, '')[:-1]}".encode() for span in spans
    ]
    hours = timeline.hours.tolist()
    ats = {hour: format_time(end_of_hour(hour)).encode() for hour in set(hours)}
    statuses = [status.encode() for status in STATUSES]
    columns = (timeline.span_of.tolist(), hours, timeline.icu_hours.tolist(), verdicts.tolist())
    text = b"".join(
        b"%b,%b,%d,%b,%b,%b\n"
        % (prefixes[span], ats[hour], icu, statuses[verdict], row, suffixes[span])
        for span, hour, icu, verdict, row in zip(*columns, printed.split(b"],["), strict=True)
    )
    return _Chunk(text, np.bincount(verdicts).tolist())


def csv_cells(*texts: str) -> str:
    """Join texts as CSV cells, with an apostrophe before any that a spreadsheet would execute."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(
        re.sub(r"^(?=\s*[=+\-@'])", "'", text) for text in texts
    )
    return line.getvalue()
