"""`bsiwatch rejects`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from bsiwatch_cli.options import AsJson
from bsiwatch_cli.output import progress, show
from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DEFAULT_URL, AdminKey, DataDir, Url

app = typer.Typer(help="The FHIR and HL7 v2 messages that a running service kept.")


@app.command("list")
def list_rejects(
    unmapped: Annotated[
        bool, typer.Option("--unmapped", help="Those kept only for an unmapped code instead")
    ] = False,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """List the rejected messages with their reasons, oldest first."""
    path = f"/v1/rejects?limit=1000&shelf={'unmapped' if unmapped else 'rejected'}"
    messages = [
        message for page in _pages(url, key, data_dir, "GET", path) for message in page["messages"]
    ]
    lines = []
    for message in messages:
        lines.append(
            f"{message['id']}  {message['received_at'][:19]}Z  "
            f"{message['format']}  {message['sender']}"
        )
        lines += [f"    {reason}" for reason in message["reasons"]]
    # Control characters are removed, so that a sender's text cannot drive the terminal.
    plain = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    show(as_json, {"messages": messages}, *plain, f"{len(messages):,} kept")


@app.command()
def replay(
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Take every kept message again. First restart the service with the corrected site map."""
    totals = {"replayed": 0, "rejected": 0, "unmapped": 0}
    with progress("Messages replayed", None) as advance:
        for page in _pages(url, key, data_dir, "POST", "/v1/rejects/replay?limit=500"):
            totals = {name: count + page[name] for name, count in totals.items()}
            advance(page["replayed"])
    line = "{replayed:,} replayed. Still kept: {rejected:,} rejected, {unmapped:,} unmapped"
    show(as_json, totals, line.format(**totals))


def _pages(url: str, key: str | None, data_dir: Path, method: str, path: str) -> Iterator[Any]:
    from bsiwatch_cli.connection import ask

    after = ""
    while after is not None:
        page = ask(url, key, data_dir, method, f"{path}&after={after}")
        yield page
        after = page["next"]
