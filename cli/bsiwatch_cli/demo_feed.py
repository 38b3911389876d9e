"""Feeding the demo's simulated ward to its service, and saying how to look at it."""

import time
from bisect import bisect_left
from collections.abc import Iterable

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.events import Event, known_at
from bsiwatch.clinical.times import DAY, HOUR, MINUTE
from bsiwatch.errors import BsiwatchError
from bsiwatch.simulation.ward import simulate_ward
from bsiwatch_cli.client import Client
from bsiwatch_cli.output import progress
from bsiwatch_service.store.clock import wall_time

_DAYS_AHEAD = 10
_SECONDS_PER_STEP = 5
_STEP = 5 * MINUTE
# The demo opens before an alert raised on the hour has escalated.
_OPENING = 8 * HOUR + 15 * MINUTE
_MAX_HOURS_TO_AN_ALERT = 72


class _Ward:
    def __init__(self, client: Client, events: list[Event], now: int) -> None:
        self._client = client
        self._events = events
        self._now = now
        self._sent = 0

    def due(self) -> int:
        return bisect_left(self._events, self._now, key=known_at) - self._sent

    def send(self) -> Iterable[int]:
        start = self._sent
        self._sent = self._sent + self.due()
        return self._client.post(self._events[start : self._sent])

    def advance(self, by: int) -> bool:
        """Move the clock on and send what is due. Return whether any event is left."""
        self._now += by
        sum(self.send())
        return self._sent < len(self._events)


def feed_ward(url: str, key: str, beds: int, days: int, seed: int) -> None:
    # Lab rounds follow the clock, so a fixed time of day makes each seed give one ward.
    catalogue = load_catalogue()
    now = wall_time() // DAY * DAY + _OPENING
    events = simulate_ward(catalogue, beds, now - days * DAY, now + _DAYS_AHEAD * DAY, seed)
    try:
        with Client(url, key, catalogue) as client:
            ward = _Ward(client, events, now)
            with progress("Simulated history", ward.due()) as advance:
                for count in ward.send():
                    advance(count)
            for _ in range(_MAX_HOURS_TO_AN_ALERT):
                listing = client.call("GET", "/v1/alerts?active=true")
                if listing["threshold"] is None or "open" in (
                    alert["status"] for alert in listing["alerts"]
                ):
                    break
                ward.advance(HOUR)
            _welcome(client, url, key)
            _freeze_baseline(client)
            while ward.advance(_STEP):
                time.sleep(_SECONDS_PER_STEP)
        print("The simulated ward has run to its end. The service stays up.", flush=True)
    except BsiwatchError as error:
        print(f"The simulated ward has stopped: {error}", flush=True)


def _freeze_baseline(client: Client) -> None:
    try:
        client.call("POST", "/v1/monitoring/baseline")
    except BsiwatchError:
        print("The history is too short for a drift baseline: give more --days.", flush=True)


def _welcome(client: Client, url: str, key: str) -> None:
    link = client.call("POST", "/sign-in/links")["url"]
    print(
        "\nThe simulated ward is ready. This link signs you in, once:\n\n"
        f"    {link}\n\n"
        f"To sign in again, or for the API at {url}/docs, give the key {key}\n"
        f"    curl -H 'Authorization: Bearer {key}' {url}/v1/census\n"
        "The ward runs at an hour a minute. Ctrl-C stops it.",
        flush=True,
    )
