"""`bsiwatch models` and `bsiwatch mode`"""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer

from bsiwatch_cli.options import AsJson
from bsiwatch_cli.output import show
from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DEFAULT_URL, AdminKey, DataDir, Url

app = typer.Typer(help="Add, approve, promote and roll back a running service's bundles.")
Name = Annotated[str, typer.Argument(metavar="MODEL", help="As `models list` names it")]


@app.command("list")
def list_models(
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """The bundle in service, its challengers, and what keeps each from live mode."""
    _call(url, key, data_dir, as_json, "GET", "/v1/models")


@app.command()
def add(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a shipped bundle's name")],
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Add a challenger. It scores every hour, and nobody is shown its scores."""
    from base64 import b64encode

    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch_service.models.cache import files_of

    files = {
        name: b64encode(content).decode() for name, content in files_of(open_bundle(bundle)).items()
    }
    _call(url, key, data_dir, as_json, "POST", "/v1/models", {"files": files})


@app.command()
def remove(
    model: Name,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Stop a challenger. Its scores stay in the archive."""
    _call(url, key, data_dir, as_json, "DELETE", _path(model))


@app.command()
def approve(
    model: Name,
    approver: Annotated[str, typer.Option(help="The person or committee that answers for it")],
    note: Annotated[str | None, typer.Option(help="Such as the minutes' reference")] = None,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Record who approves a bundle for live mode, and that its data is this site's."""
    body = {"approver": approver, "note": note}
    _call(url, key, data_dir, as_json, "POST", f"{_path(model)}/approve", body)


@app.command()
def promote(
    model: Name,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Put a challenger in service on every worker, with no restart."""
    _call(url, key, data_dir, as_json, "POST", f"{_path(model)}/promote")


@app.command()
def rollback(
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Return to the bundle that was in service before."""
    _call(url, key, data_dir, as_json, "POST", "/v1/models/rollback")


def mode(
    mode: Annotated[Literal["shadow", "live"], typer.Argument()],
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Go live with an approved bundle, or return to shadow. A restart keeps the mode."""
    _call(url, key, data_dir, as_json, "PUT", "/v1/mode", {"mode": mode})


def _path(model: str) -> str:
    return f"/v1/models/{quote(model, safe='')}"


def _call(url: str, key: str | None, data_dir: Path, as_json: bool, *request: Any) -> None:
    from bsiwatch_cli.connection import ask

    listing = ask(url, key, data_dir, *request)
    lines = [f"Mode: {listing['mode']}"]
    for model in listing["models"]:
        lines += [f"{model['role']:<11} {model['model']}", f"    predicts: {model['outcome']}"]
        if approval := model["approval"]:
            lines.append(f"    approved by {approval['approver']} on {approval['at'][:10]}")
        lines += [f"    not for live mode: {reason}" for reason in model["obstacles"]]
        lines += [f"    WARNING: it stays live, but {warning}" for warning in model["warnings"]]
        if model["unavailable"]:
            lines.append(f"    averages out: {', '.join(model['unavailable'])}")
        if model["never_arrived"]:
            lines.append(f"    never received here: {', '.join(model['never_arrived'])}")
    show(as_json, listing, *lines)
