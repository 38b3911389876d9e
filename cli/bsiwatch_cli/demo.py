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

_CHALLENGER = "bacteremia-labs"


def demo(
    port: Annotated[int | None, typer.Option(help="Default: 8000")] = None,
    beds: Annotated[int, typer.Option(min=1, max=200)] = 24,
    days: Annotated[int, typer.Option(min=1, max=90, help="Days of history")] = 45,
    seed: Annotated[int, typer.Option(min=0)] = 5,
    model: Model = None,
) -> None:
    """Start the service on a simulated ward, and print a link that signs you in.

    It runs at an hour a minute. Nothing is kept once it stops.
    """
    from pydantic import SecretStr

    from bsiwatch.formats.source import SIMULATED
    from bsiwatch_cli.demo_feed import feed_ward
    from bsiwatch_service import server
    from bsiwatch_service.settings import Settings

    key = os.environ.get("BSIWATCH_ADMIN_KEY") or secrets.token_urlsafe(18)
    chosen = read_settings(port=port, model=model)
    with tempfile.TemporaryDirectory(prefix="bsiwatch-demo-") as folder:
        # No other variable counts, so simulated patients never reach a real Redis or archive.
        settings = Settings.model_construct(
            **chosen.model_dump(include={"port", "model", "site_map", "alert_budget"}),
            admin_key=SecretStr(key),
            data_dir=Path(folder),
            challenger=() if chosen.model == _CHALLENGER else (_CHALLENGER,),
            clock="events",
            log_format="text",
        )
        settings.archive.mkdir(mode=0o700)
        (settings.archive / SIMULATED).write_text("No real patient is in this archive.\n")
        arguments = (settings.address, key, beds, days, seed)
        feeder = threading.Thread(target=feed_ward, args=arguments, daemon=True)
        with suppress(KeyboardInterrupt):
            # Only once the port is ours: another service may be listening there.
            server.serve(settings, on_bound=feeder.start)
