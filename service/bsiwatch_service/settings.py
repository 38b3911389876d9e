"""The service's settings. Each is a flag of `bsiwatch serve` or a `BSIWATCH_*` variable."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

Mode = Literal["shadow", "live"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BSIWATCH_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    data_dir: Path = Path("bsiwatch-data")
    model: str | None = None
    site_map: Path | None = None
    redis_url: SecretStr | None = None
    admin_key: SecretStr | None = None
    workers: int = Field(1, ge=1, le=64)
    mode: Mode = "shadow"
    clock: Literal["wall", "events"] = "wall"
    # No less than the longest lookback that a bundle can ask for.
    retention_days: int = Field(7, ge=5, le=90)
