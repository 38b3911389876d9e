"""`bsiwatch rejects`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from bsiwatch_cli.options import AsJson
from bsiwatch_cli.output import progress, show
from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DEFAULT_URL, AdminKey, DataDir, Url

app = typer.Typer(help="The messages and unclear culture texts that a running service kept.")


@app.command("list")
def list_rejects(
    unmapped: Annotated[
        bool, typer.Option("--unmapped", help="Those kept only for an unmapped code instead")
    ] = False,
    ignored: Annotated[
        bool, typer.Option("--ignored", help="Those kept only for an ignored part instead")
    ] = False,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """List the rejected messages with their reasons, oldest first."""
    if unmapped and ignored:
        raise typer.BadParameter("give either --unmapped or --ignored")
    shelf = "unmapped" if unmapped else "ignored" if ignored else "rejected"
    path = f"/v1/rejects?limit=1000&shelf={shelf}"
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
    show(as_json, {"messages": messages}, *map(_printable, lines), f"{len(messages):,} kept")


@app.command()
def replay(
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Take every kept message again. First restart the service with the corrected site map."""
    totals = {"replayed": 0, "rejected": 0, "unmapped": 0, "ignored": 0}
    with progress("Messages replayed", None) as advance:
        for page in _pages(url, key, data_dir, "POST", "/v1/rejects/replay?limit=500"):
            totals = {name: count + page[name] for name, count in totals.items()}
            advance(page["replayed"])
    line = (
        "{replayed:,} replayed. "
        "Still kept: {rejected:,} rejected, {unmapped:,} unmapped, {ignored:,} ignored"
    )
    show(as_json, totals, line.format(**totals))


@app.command()
def unclear(
    clear: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="First take this text off the list, until it comes again"),
    ] = None,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """List the blood culture texts that the site map's organisms should classify."""
    from bsiwatch_cli.connection import ask

    path = "/v1/monitoring/unclear-cultures"
    for text_id in clear or ():
        ask(url, key, data_dir, "DELETE", f"{path}/{quote(text_id, safe='')}")
    texts = ask(url, key, data_dir, "GET", path)["texts"]
    lines = []
    for text in texts:
        lines.append("{id}  {sender}  {specimen_count:,} x  {text}".format(**text))
        lines += [
            "    patient {patient}, specimen {specimen}, drawn {drawn_at}".format(**specimen)
            for specimen in text["specimens"]
        ]
    show(as_json, {"texts": texts}, *map(_printable, lines), f"{len(texts):,} to review")


def _printable(line: str) -> str:
    """Remove control characters, so that a sender's text cannot drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)


def _pages(url: str, key: str | None, data_dir: Path, method: str, path: str) -> Iterator[Any]:
    from bsiwatch_cli.connection import ask

    after = ""
    while after is not None:
        page = ask(url, key, data_dir, method, f"{path}&after={after}")
        yield page
        after = page["next"]
