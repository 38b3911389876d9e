"""`bsiwatch site-map`"""

from pathlib import Path
from typing import Annotated

import typer

from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DEFAULT_URL, AdminKey, DataDir, Url

app = typer.Typer(help="The site map of a running service.")


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="The new site map")],
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Check a site map, and have every worker use it with no restart."""
    from bsiwatch.clinical.site_map import site_map_text
    from bsiwatch_cli.connection import ask

    ask(url, key, data_dir, "PUT", "/v1/site-map", {"text": site_map_text(file)})
    typer.echo(
        f"The service now uses {file}. To apply it to kept messages: bsiwatch rejects replay"
    )


@app.command()
def show(
    url: Url = DEFAULT_URL, key: AdminKey = None, data_dir: DataDir = DEFAULT_DATA_DIR
) -> None:
    """Print the site map that was last loaded."""
    from bsiwatch_cli.connection import ask

    typer.echo(ask(url, key, data_dir, "GET", "/v1/site-map")["text"], nl=False)
