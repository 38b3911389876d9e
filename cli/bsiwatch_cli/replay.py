"""`bsiwatch replay`"""

from typing import Annotated

import typer

from bsiwatch_cli.options import AsJson, SiteMapPath, SourcePath, Timezone
from bsiwatch_cli.output import progress, reason_lines, show


def replay(
    source: SourcePath,
    key: Annotated[str, typer.Option(envvar=["BSIWATCH_KEY", "BSIWATCH_ADMIN_KEY"], help="A key")],
    url: Annotated[str, typer.Option(envvar="BSIWATCH_URL")] = "http://127.0.0.1:8000",
    site_map: SiteMapPath = None,
    timezone: Timezone = None,
    as_json: AsJson = False,
) -> None:
    """Feed a source to a running service, in time order.

    For past data, start the service with --clock events.
    """
    from bsiwatch.formats.layouts import open_source
    from bsiwatch_cli.client import Client
    from bsiwatch_cli.sources import reading_of, source_lines

    reading = reading_of(site_map, timezone)
    opened = open_source(source, reading)
    with Client(url, key, reading.catalogue) as client:
        client.call(
            "POST", "/v1/events", b'{"events": []}', retry_seconds=3
        )  # An empty request checks the address and the key first.
        with progress("Events sent", None) as advance:
            for count in client.post(opened.events()):
                advance(count)
    totals = client.totals
    lines = [f"{totals.accepted:,} events accepted, {totals.duplicates:,} duplicates"]
    if totals.journalled_only:
        lines.append(
            f"{totals.journalled_only:,} were older than the service's retention and changed no "
            "score. To replay past data, start a service with --clock events and a new --data-dir."
        )
    show(
        as_json,
        {**vars(totals), **opened.counts()},
        *lines,
        *reason_lines("Rejected by the service", totals.rejected),
        *source_lines(opened),
    )
