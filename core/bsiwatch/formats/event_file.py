"""A file of JSON events, one on each line, as `POST /v1/events` takes them."""

from collections.abc import Iterator
from pathlib import Path

from pydantic_core import from_json

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.charts import Chart, build_charts
from bsiwatch.clinical.events import Event, known_at, parse_event
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR
from bsiwatch.errors import EventError, SourceError
from bsiwatch.formats.delimited import read_text
from bsiwatch.formats.source import Source, in_replay_order

SUFFIXES = (".ndjson", ".jsonl")


class EventFile(Source):
    """The order of the lines is the order of arrival. The whole file is held in memory."""

    def __init__(self, file: Path, catalogue: Catalogue) -> None:
        super().__init__()
        self._events: list[Event] = []
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if not line.strip():
                continue
            try:
                self._events.append(parse_event(from_json(line), catalogue))
            except EventError as error:
                self.skipped[f"line {number}: {error}"] += 1
            except ValueError as error:
                raise SourceError(f"{file}, line {number}: not a JSON event: {error}") from None
        if not self._events:
            cause = next(iter(self.skipped), "it is empty")
            raise SourceError(f"{file} has no usable event: {cause}")
        self._last_hour = max(map(known_at, self._events)) // HOUR

    def __len__(self) -> int:
        return len({event.patient for event in self._events})

    def charts(self) -> Iterator[Chart]:
        return iter(build_charts(self._events))

    def events(self) -> Iterator[Event]:
        return iter(in_replay_order(self._events))

    def hours(self, chart: Chart, stay: Stay) -> range:
        return stay.hours(self._last_hour)
