"""Feeding the demo's simulated ward to its service, and showing the result."""

import time
from bisect import bisect_left
from typing import Any

from rich.console import Console
from rich.table import Table

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.events import known_at
from bsiwatch.clinical.times import DAY, MINUTE
from bsiwatch.errors import BsiwatchError
from bsiwatch.simulation.ward import simulate_ward
from bsiwatch_cli.client import Client
from bsiwatch_cli.output import progress
from bsiwatch_service.store.clock import wall_time

_DAYS_AHEAD = 10
_SECONDS_PER_STEP, _STEP = 5, 5 * MINUTE


def feed_ward(url: str, key: str, beds: int, days: int, seed: int) -> None:
    console, catalogue = Console(highlight=False, markup=False), load_catalogue()
    now = wall_time() // MINUTE * MINUTE
    events = simulate_ward(catalogue, beds, now - days * DAY, now + _DAYS_AHEAD * DAY, seed)
    sent = bisect_left(events, now, key=known_at)
    try:
        with Client(url, key, catalogue) as client:
            with progress("Simulated history", sent) as advance:
                for count in client.post(events[:sent]):
                    advance(count)
            _welcome(console, client.call("GET", "/v1/census")["patients"], url, key)
            while sent < len(events):
                time.sleep(_SECONDS_PER_STEP)
                now += _STEP
                sent += sum(client.post(events[sent : bisect_left(events, now, key=known_at)]))
        console.print("The simulated ward has run to its end. The service stays up.")
    except BsiwatchError as error:
        console.print(f"The simulated ward has stopped: {error}")


def _welcome(console: Console, patients: list[dict[str, Any]], url: str, key: str) -> None:
    table = Table("Bed", "Patient", "ICU hour", "Risk", "Raised most by", title="Simulated ward")
    for each in patients:
        drivers = sorted((each["attributions"] or {}).items(), key=lambda item: -item[1])[:3]
        table.add_row(
            each["bed"],
            each["patient"],
            str(each["icu_hour"]),
            each["status"] if each["risk"] is None else f"{each['risk']:.1%}",
            ", ".join(
                f"no {name}" if name in each["missing"] else name
                for name, value in drivers
                if value > 0
            ),
        )
    console.print(table)
    if patients:
        console.print(f"Risk is of: {patients[0]['outcome']}")
    console.print(
        f"\nOpen {url}/docs, press Authorize and give the key {key}\n"
        f"or run: curl -H 'Authorization: Bearer {key}' {url}/v1/census\n"
        "The ward runs at an hour a minute. Ctrl-C stops it.",
        soft_wrap=True,
    )
