"""`bsiwatch serve`"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli.options import Model, SiteMapPath

if TYPE_CHECKING:
    from bsiwatch_service.settings import Settings


def serve(
    port: Annotated[int | None, typer.Option(help="Default: 8000")] = None,
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1")] = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="Holds the key and Redis's files. Default: bsiwatch-data")
    ] = None,
    model: Model = None,
    site_map: SiteMapPath = None,
    redis_url: Annotated[
        str | None, typer.Option(help="A Redis or Redis Cluster. Default: a private child process")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Default: 1")] = None,
    mode: Annotated[Literal["shadow", "live"] | None, typer.Option(help="Default: shadow")] = None,
    clock: Annotated[
        Literal["wall", "events"] | None,
        typer.Option(help="With events, now is the newest event's time. Default: wall"),
    ] = None,
    retention_days: Annotated[
        int | None, typer.Option(help="How long observations can be corrected. Default: 7")
    ] = None,
) -> None:
    """Run the service.

    Each option is also a BSIWATCH_* variable. BSIWATCH_ADMIN_KEY sets the key; without it, one is
    made and kept in the data folder.
    """
    settings = read_settings(**locals())
    from bsiwatch_service import server

    with suppress(KeyboardInterrupt):
        server.serve(settings)


def read_settings(**flags: Any) -> "Settings":
    from pydantic import ValidationError

    from bsiwatch.clinical.events import describe
    from bsiwatch_service.settings import Settings

    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise BsiwatchError(f"bad setting {describe(error)}") from None
