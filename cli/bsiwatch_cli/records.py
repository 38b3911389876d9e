"""`bsiwatch baseline`, `drain`, `audit` and `erase`"""

from typing import Annotated
from urllib.parse import quote, urlencode

import typer

from bsiwatch_cli.options import AsJson
from bsiwatch_cli.output import show
from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DEFAULT_URL, AdminKey, DataDir, Url

Authority = Annotated[str, typer.Option(help="Who issued the identifier, if the events named one")]
Bound = Annotated[str | None, typer.Option(help="Such as 2026-03-02T08:00:00Z")]


def baseline(
    days: Annotated[int | None, typer.Option(help="7 to 90. Default: 30")] = None,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Freeze the last days as the site's baseline. Drift alarms are raised against it."""
    from bsiwatch_cli.connection import ask

    query = "" if days is None else f"?days={days}"
    frozen = ask(url, key, data_dir, "POST", f"/v1/monitoring/baseline{query}")
    units = (f"  {unit or '(no location)'}: {n} patients" for unit, n in frozen["patients"].items())
    show(as_json, frozen, f"Frozen: {frozen['first_hour']} to {frozen['last_hour']}", *units)


def drain(
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Bring the archive up to date now, without waiting for its next minute."""
    from bsiwatch_cli.connection import ask

    drained = ask(url, key, data_dir, "POST", "/v1/archive/drain")
    show(as_json, drained, "All that has been acknowledged is in the archive.")


def audit(
    patient: Annotated[str | None, typer.Option(help="Only this patient's")] = None,
    authority: Authority = "",
    by: Annotated[str | None, typer.Option(help="Only this key's or person's")] = None,
    since: Bound = None,
    until: Bound = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 100,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Who read which patient, and who changed what. Newest first."""
    from bsiwatch_cli.connection import ask

    filters = {"patient": patient, "authority": authority, "by": by, "since": since, "until": until}
    query = urlencode({name: value for name, value in filters.items() if value} | {"limit": limit})
    trail = ask(url, key, data_dir, "GET", f"/v1/audit?{query}")
    lines = [
        f"{entry['at'][:19]}Z  {entry['by']:<20} {entry['action']:<18} "
        + " ".join(filter(None, (entry["authority"], entry["patient"])))
        + (entry["details"].get("name") or entry["details"].get("champion") or "")
        for entry in trail["entries"]
    ]
    more = ["There are older entries: raise --limit, or give --until."] * trail["truncated"]
    show(as_json, trail, *(lines or ["No entry matches."]), *more)


def erase(
    patient: str,
    authority: Authority = "",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first")] = False,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: AsJson = False,
) -> None:
    """Erase a patient from Redis, its files and the archive. Backups are not touched."""
    from bsiwatch_cli.connection import ask

    if not yes:
        typer.confirm(f"Erase all that is held on {patient}, for good?", abort=True, err=True)
    # A dot is encoded too, or an identifier of two would be read as a step up the path.
    path = f"/v1/patients/{quote(patient, safe='').replace('.', '%2E')}"
    erased = ask(url, key, data_dir, "DELETE", f"{path}?{urlencode({'authority': authority})}")
    line = (
        f"Erased {erased['archive_rows']:,} archive rows and {erased['kept_messages']:,} kept "
        f"messages, under {erased['identifiers']} identifier(s)."
    )
    nothing = "Nothing was held under that identifier. If its events name one, give --authority."
    show(as_json, erased, line if erased["archive_rows"] or erased["kept_messages"] else nothing)
