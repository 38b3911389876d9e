"""`bsiwatch demo`"""

import os
import secrets
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from bsiwatch_cli.options import Model
from bsiwatch_cli.serve import read_settings


def demo(
    port: Annotated[int | None, typer.Option(help="Default: 8000")] = None,
    beds: Annotated[int, typer.Option(min=1, max=200)] = 20,
    days: Annotated[int, typer.Option(min=1, max=60, help="Days of history")] = 7,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    model: Model = None,
) -> None:
    """Start the service on a simulated ward.

    It runs at an hour a minute. Nothing is kept once it stops.
    """
    from bsiwatch_cli.demo_feed import feed_ward
    from bsiwatch_service import server

    key = os.environ.get("BSIWATCH_ADMIN_KEY") or secrets.token_urlsafe(18)
    with tempfile.TemporaryDirectory(prefix="bsiwatch-demo-") as folder:
        settings = read_settings(port=port, model=model, admin_key=key).model_copy(
            # Whatever the environment says, simulated patients never reach a real Redis.
            update={
                "host": "127.0.0.1",
                "data_dir": Path(folder),
                "redis_url": None,
                "workers": 1,
                "mode": "shadow",
                "clock": "events",
            }
        )
        arguments = (server.address(settings), key, beds, days, seed)
        feeder = threading.Thread(target=feed_ward, args=arguments, daemon=True)
        with suppress(KeyboardInterrupt):
            # Only once the port is ours: another service may be listening there.
            server.serve(settings, on_bound=feeder.start)
