"""A file of JSON events, one on each line, as `POST /v1/events` takes them."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pydantic_core import from_json

from bsiwatch.clinical.charts import Chart, build_charts
from bsiwatch.clinical.events import Event, Observation, Patient, known_at, parse_event
from bsiwatch.clinical.identity import resolve_identities
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR
from bsiwatch.clinical.versions import group_versions
from bsiwatch.errors import EventError, SourceError
from bsiwatch.formats.delimited import read_text
from bsiwatch.formats.replay import in_replay_order
from bsiwatch.formats.source import (
    ReadOptions,
    Rejected,
    Source,
    lab_delay_note,
    with_lab_delay,
)

SUFFIXES = (".ndjson", ".jsonl")


class InMemorySource(Source):
    """A source whose events are all in memory, in order of arrival."""

    dated = True

    def __init__(self, options: ReadOptions) -> None:
        super().__init__()
        self._options = options
        self._rejected = list[Rejected]()
        self._events: list[Event] = []

    @cached_property
    def _last_hour(self) -> int:
        return max(map(known_at, self._events)) // HOUR

    def __len__(self) -> int:
        return len({event.patient for _, event in resolve_identities(self._events)})

    def charts(self) -> Iterator[Chart]:
        delay = self._options.lab_delay
        catalogue = self._options.catalogue
        labs: dict[Patient, list[Observation]] = {}
        events = []
        for _, event in resolve_identities(self._events):
            if delay and isinstance(event, Observation) and catalogue[event.variable].kind == "lab":
                labs.setdefault(event.patient, []).append(event)
            else:
                events.append(event)
        if delayed := sum(lab.recorded_at is None for results in labs.values() for lab in results):
            self.assumed[lab_delay_note(delay)] = delayed
        groups = (group for results in labs.values() for group in group_versions(results))
        events += [version for group in groups for version in with_lab_delay(group, delay)]
        return iter(build_charts(events))

    def rejections(self) -> Iterator[Rejected]:
        return iter(self._rejected)

    def events(self) -> Iterator[Event]:
        return iter(in_replay_order(self._events))

    def hours(self, chart: Chart, stay: Stay) -> range:
        return stay.hours(self._last_hour)


class EventFile(InMemorySource):
    """An NDJSON file of events, whose lines are in order of arrival."""

    kind = "events"

    def __init__(self, file: Path, options: ReadOptions) -> None:
        super().__init__(options)
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if not line.strip():
                continue
            try:
                self._events.append(parse_event(from_json(line), options.catalogue))
            except EventError as error:
                self._rejected.append(Rejected(file.name, number, str(error)))
                self.skipped[error.code] += 1
            except ValueError as error:
                raise SourceError(f"{file}, line {number}: not a JSON event: {error}") from None
        if not self._events:
            cause = self._rejected[0].reason if self._rejected else "it is empty"
            raise SourceError(f"{file} has no usable event: {cause}")
