"""The service's settings. Each is a flag of `bsiwatch serve` or a `BSIWATCH_*` variable."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, IPvAnyNetwork, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from bsiwatch.scoring.alerts import DEFAULT_BUDGET

Mode = Literal["shadow", "live"]
ClockKind = Literal["wall", "events"]


def _parted(given: object) -> object:
    """In a variable, the items of a list are parted by commas."""
    return [part.strip() for part in given.split(",")] if isinstance(given, str) else given


_COMMAS = BeforeValidator(_parted)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BSIWATCH_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    public_url: str | None = Field(None, pattern=r"^https?://[^/?#\s]+(/[^?#\s]*)?$")
    tls_cert: Path | None = None
    tls_key: Path | None = None
    workers: int = Field(1, ge=1, le=64)
    admin_key: SecretStr | None = None
    requests_per_second: int = Field(10_000, ge=1)
    log_format: Literal["text", "json"] | None = None
    log_requests: bool = False

    data_dir: Path = Path("bsiwatch-data")
    redis_url: SecretStr | None = None
    trial: bool = False
    archive_dir: Path | None = None
    new_archive: bool = False
    archive_seconds: float = Field(60, ge=0.1, le=3600)
    clock: ClockKind = "wall"
    # No less than the longest lookback that a bundle can ask for.
    retention_days: int = Field(7, ge=5, le=90)

    site_map: Path | None = None
    model: str | None = None
    challenger: Annotated[tuple[str, ...], NoDecode, _COMMAS] = ()
    mode: Mode | None = None

    mllp_port: int | None = Field(None, ge=1, le=65535)
    mllp_host: str = "127.0.0.1"
    mllp_allow: Annotated[tuple[IPvAnyNetwork, ...], NoDecode, _COMMAS] = ()
    mllp_client_ca: Path | None = None

    alert_budget: float = Field(DEFAULT_BUDGET, gt=0, le=100)
    escalate_after_minutes: int = Field(30, ge=1, le=720)
    webhook_url: str | None = None
    webhook_secret: SecretStr | None = None
    cds_keys: Path | None = None

    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_groups_claim: str = "groups"
    oidc_clinician_groups: Annotated[tuple[str, ...], NoDecode, _COMMAS] = ()
    oidc_monitor_groups: Annotated[tuple[str, ...], NoDecode, _COMMAS] = ()
    oidc_admin_groups: Annotated[tuple[str, ...], NoDecode, _COMMAS] = ()

    @property
    def archive(self) -> Path:
        return self.archive_dir or self.data_dir / "archive"

    @property
    def address(self) -> str:
        """Where this process listens. People may reach it at `public_url` instead."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.port}"
