"""Helpers for the commands that go straight to Redis, and so need its machine but no key."""

import getpass
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from bsiwatch.errors import BsiwatchError


def require_service(data_dir: Path, redis_url: str | None) -> None:
    if redis_url is None and not (data_dir / "redis").is_dir():
        raise BsiwatchError(f"{data_dir} is not a service's: give its --data-dir or --redis-url")


def redis_of(data_dir: Path, redis_url: str | None) -> AbstractContextManager[str]:
    from bsiwatch_service.store.embedded import reach_embedded_redis

    return nullcontext(redis_url) if redis_url else reach_embedded_redis(data_dir / "redis")


def shell_user() -> str:
    """Return the shell's user, as the audit trail names them."""
    return f"shell:{getpass.getuser()}"
