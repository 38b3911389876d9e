"""Posting events to a running service."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import httpx
import orjson

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import Event, known_at
from bsiwatch.clinical.times import DAY
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.errors import BsiwatchError

EVENTS_PER_REQUEST = 4000
PATIENCE_SECONDS = 60
# The service gives official scores only to the last 31 days of any jump of its clock.
_LONGEST_BATCH = 7 * DAY


@dataclass
class Tally:
    accepted: int = 0
    duplicates: int = 0
    journalled_only: int = 0
    rejected: Counter[str] = field(default_factory=Counter)


class Client:
    """Requests go one at a time, so the service sees events in the order given."""

    def __init__(self, url: str, key: str, catalogue: Catalogue) -> None:
        self.tally, self._url, self._catalogue = Tally(), url, catalogue
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise BsiwatchError(f"{url} is not an address such as http://127.0.0.1:8000")
        self._http = httpx.Client(
            base_url=address,
            headers={b"Authorization": f"Bearer {key.strip()}".encode()},
            # Under the events clock, one request may close an hour for every open stay.
            timeout=httpx.Timeout(600, connect=5),
            # A proxy named in the environment would be sent patient data meant for this machine.
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def post(self, events: Iterable[Event]) -> Iterable[int]:
        """Yields the size of each batch once the service has acknowledged it."""
        for batch in _batches(events):
            body = orjson.dumps({"events": [event_to_json(e, self._catalogue) for e in batch]})
            receipt = self.call("POST", "/v1/events", body)
            self.tally.accepted += receipt["accepted"]
            self.tally.duplicates += receipt["duplicates"]
            self.tally.journalled_only += len(receipt["journalled_only"])
            self.tally.rejected.update(each["reason"] for each in receipt["rejected"])
            yield len(batch)

    def call(
        self, method: str, path: str, body: bytes | None = None, patience: float = PATIENCE_SECONDS
    ) -> Any:
        """Sending events again is safe, so an outage is waited out for `patience` seconds."""
        deadline, pause = time.monotonic() + patience, 0.1
        while True:
            try:
                headers = {"Content-Type": "application/json"}
                response = self._http.request(method, path, content=body, headers=headers)
                trouble = f"answered {response.status_code}: {response.text[:200]!r}"
                if response.is_success:
                    return orjson.loads(response.content)
                if response.status_code not in (429, 502, 503, 504):
                    raise BsiwatchError(f"{self._url} {trouble}")
            except httpx.TransportError as error:
                trouble = f"cannot be reached: {error or type(error).__name__}"
            except orjson.JSONDecodeError:
                raise BsiwatchError(f"{self._url} does not answer as bsiwatch does") from None
            if time.monotonic() > deadline:
                raise BsiwatchError(f"{self._url} {trouble}")
            time.sleep(pause)
            pause = min(2 * pause, 1)


def _batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    batch: list[Event] = []
    until = 0
    for event in events:
        if batch and (len(batch) == EVENTS_PER_REQUEST or known_at(event) > until):
            yield batch
            batch = []
        if not batch:
            until = known_at(event) + _LONGEST_BATCH
        batch.append(event)
    if batch:
        yield batch
