"""Posting events to a running service."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import orjson

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import Event, known_at
from bsiwatch.clinical.times import DAY
from bsiwatch.clinical.wire import event_to_json
from bsiwatch_cli.connection import Connection

# Requests are as large as the service allows, since each costs a score for every patient in it.
MAX_EVENTS_PER_REQUEST = 10_000
MAX_BYTES_PER_REQUEST = 7_000_000
# The service gives official scores only to the last 31 days of any jump of its clock.
_MAX_BATCH_SPAN = 7 * DAY


@dataclass
class ReceiptTotals:
    """The service's receipts for all the posted events, added up."""

    accepted: int = 0
    duplicates: int = 0
    journalled_only: int = 0
    rejected: Counter[str] = field(default_factory=Counter)


class Client(Connection):
    """A connection that posts events in batches.

    Requests go one at a time, so the service sees events in the order given.
    """

    def __init__(self, url: str, key: str, catalogue: Catalogue) -> None:
        super().__init__(url, key)
        self.totals = ReceiptTotals()
        self._catalogue = catalogue

    def post(self, events: Iterable[Event]) -> Iterable[int]:
        """Post the events, and yield the size of each batch once the service acknowledges it."""
        for batch in _batches(events, self._catalogue):
            body = b'{"events":[%b]}' % b",".join(batch)
            receipt = self.call("POST", "/v1/events", body)
            self.totals.accepted += receipt["accepted"]
            self.totals.duplicates += receipt["duplicates"]
            self.totals.journalled_only += len(receipt["journalled_only"])
            self.totals.rejected.update(rejection["reason"] for rejection in receipt["rejected"])
            yield len(batch)


def _batches(events: Iterable[Event], catalogue: Catalogue) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    until = size = 0
    for event in events:
        full = len(batch) == MAX_EVENTS_PER_REQUEST or size > MAX_BYTES_PER_REQUEST
        if batch and (full or known_at(event) > until):
            yield batch
            batch = []
        if not batch:
            until = known_at(event) + _MAX_BATCH_SPAN
            size = 0
        batch.append(orjson.dumps(event_to_json(event, catalogue)))
        size += len(batch[-1])
    if batch:
        yield batch
