"""Options of the commands that work on a service."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_DATA_DIR = Path("bsiwatch-data")

Url = Annotated[str, typer.Option(envvar="BSIWATCH_URL", help="The service's address")]
AdminKey = Annotated[
    str | None,
    typer.Option(
        envvar=["BSIWATCH_KEY", "BSIWATCH_ADMIN_KEY"], help="Default: the one in --data-dir"
    ),
]
DataDir = Annotated[
    Path, typer.Option(envvar="BSIWATCH_DATA_DIR", help="The service's data folder")
]
RedisUrl = Annotated[
    str | None,
    typer.Option(envvar="BSIWATCH_REDIS_URL", help="The service's Redis, if it is not its own"),
]
