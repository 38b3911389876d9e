"""`bsiwatch keys`: it goes straight to Redis, so it needs the machine and not a key."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from bsiwatch_cli.machine import redis_of, require_service, shell_user
from bsiwatch_cli.options import AsJson
from bsiwatch_cli.output import show
from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DataDir, RedisUrl

if TYPE_CHECKING:
    from bsiwatch_service.store.hashes import HashStore

app = typer.Typer(help="Create, list and revoke keys. The service need not be running.")
Outcome = TypeVar("Outcome")


class Role(StrEnum):
    """The roles that a key can be given."""

    ingest = "ingest"
    clinician = "clinician"
    monitor = "monitor"
    admin = "admin"


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what holds it, as the audit trail will say")],
    role: Annotated[list[Role], typer.Option(help="Give it again for more roles")],
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: RedisUrl = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key. Only its digest is stored, so it cannot be shown again."""
    from bsiwatch_service.auth.api_keys import create_key

    roles = [choice.value for choice in role]
    key = _with_control_store(
        data_dir,
        redis_url,
        lambda control, by: create_key(control, name, roles, by),  # type: ignore[arg-type]
    )
    show(as_json, {"name": name, "roles": sorted(set(roles)), "key": key}, key)


@app.command("list")
def list_keys(
    data_dir: DataDir = DEFAULT_DATA_DIR, redis_url: RedisUrl = None, as_json: AsJson = False
) -> None:
    """Each key's name, roles and origin."""
    from bsiwatch_service.auth.api_keys import list_keys

    require_service(data_dir, redis_url)
    keys = list_keys(
        _with_control_store(data_dir, redis_url, lambda control, _: control.all(), wait=False)
    )
    lines = [
        f"{api_key.name:<24} {','.join(api_key.roles):<20} "
        f"{api_key.created_at[:10]}  {api_key.created_by}"
        for api_key in keys
    ]
    listed = [api_key.model_dump(exclude={"digest"}) for api_key in keys]
    show(as_json, {"keys": listed}, *(lines or ["There is no key but the admin key."]))


@app.command()
def revoke(
    name: str,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: RedisUrl = None,
    as_json: AsJson = False,
) -> None:
    """End a key, and every session that was opened with it."""
    from bsiwatch_service.auth.api_keys import revoke_key

    require_service(data_dir, redis_url)
    _with_control_store(data_dir, redis_url, lambda control, by: revoke_key(control, name, by))
    show(as_json, {"revoked": name}, f"Revoked {name}.")


def _with_control_store(
    data_dir: Path,
    redis_url: str | None,
    work: "Callable[[HashStore, str], Awaitable[Outcome]]",
    wait: bool = True,
) -> Outcome:
    import asyncio

    from bsiwatch_service.store.client import RedisClient
    from bsiwatch_service.store.hashes import HashStore, until_polled
    from bsiwatch_service.store.keys import CONTROL

    async def run(url: str) -> Outcome:
        client = RedisClient(url, trial=True)  # Only the service checks that Redis is durable.
        try:
            outcome = await work(HashStore(client, CONTROL), shell_user())
        finally:
            await client.close()
        if wait:
            await until_polled()
        return outcome

    with redis_of(data_dir, redis_url) as url:
        return asyncio.run(run(url))
