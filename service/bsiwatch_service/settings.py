"""The service's settings. `bsiwatch serve` and the reference page are generated from these."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, IPvAnyNetwork, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from bsiwatch.scoring.alerts import DEFAULT_BUDGET

Mode = Literal["shadow", "live"]
ClockKind = Literal["wall", "events"]
# These have no flag, since any user of the machine can read a command line.
SECRETS = ("admin_key", "webhook_secret", "oidc_client_secret")


def _split(value: object) -> object:
    """Split a variable's list, whose items are separated by commas."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


_COMMAS = BeforeValidator(_split)
_Names = Annotated[tuple[str, ...], NoDecode, _COMMAS]


class Settings(BaseSettings):
    """How a service runs. Each field is a `BSIWATCH_*` variable, and all but `SECRETS` a flag."""

    model_config = SettingsConfigDict(
        env_prefix="BSIWATCH_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on"""
    port: int = Field(8000, ge=1, le=65535)
    """The HTTP port"""
    public_url: str | None = Field(None, pattern=r"^https?://[^/?#\s]+(/[^?#\s]*)?$")
    """The URL at which people and EHRs reach the service"""
    tls_cert: Path | None = None
    """A PEM certificate chain, for HTTP and MLLP"""
    tls_key: Path | None = None
    """The certificate's unencrypted key"""
    workers: int = Field(1, ge=1, le=64)
    """How many processes answer requests"""
    admin_key: SecretStr | None = None
    """The first admin key. Without it, one is made and kept in the data folder"""
    requests_per_second: int = Field(10_000, ge=1)
    """The limit for each key, at each worker"""
    log_format: Literal["text", "json"] | None = None
    """Without it, logs are text on a terminal, and otherwise JSON"""
    log_requests: bool = False
    """Log every request, and not only refused ones"""

    data_dir: Path = Path("bsiwatch-data")
    """The folder for the admin key, the private Redis and the archive"""
    redis_url: SecretStr | None = None
    """A Redis or Redis Cluster. Without it, the service runs a private Redis"""
    trial: bool = False
    """No real patient depends on it: allow a forgetful Redis, simulated models and test messages"""
    archive_dir: Path | None = None
    """The archive, which every replica must share. Without it, `archive` in the data folder"""
    new_archive: bool = False
    """Drain Redis to this archive from now on, because its own was lost"""
    archive_seconds: float = Field(60, ge=0.1, le=3600)
    """How often the journal is drained to the archive"""
    clock: ClockKind = "wall"
    """With `events`, for replays, now is the time of the newest event"""
    # The minimum covers the longest lookback that a bundle can ask for.
    retention_days: int = Field(7, ge=5, le=90)
    """How long observations stay in Redis, and so can be corrected"""

    site_map: Path | None = None
    """A TOML file of local names, codes and units"""
    model: str | None = None
    """A bundle's folder, or a shipped bundle's name"""
    challenger: _Names = ()
    """Up to three bundles that score unseen beside the model"""
    mode: Mode | None = None
    """A new service starts in shadow mode"""

    mllp_port: int | None = Field(None, ge=1, le=65535)
    """Take HL7 v2 over MLLP on this port"""
    mllp_host: str = "127.0.0.1"
    """The address to take MLLP on"""
    mllp_allow: Annotated[tuple[IPvAnyNetwork, ...], NoDecode, _COMMAS] = ()
    """The addresses or networks that may connect to the MLLP port"""
    mllp_client_ca: Path | None = None
    """Require MLLP client certificates from this authority"""

    alert_budget: float = Field(DEFAULT_BUDGET, gt=0, le=100)
    """How many alerts to raise for each 100 patient-days"""
    escalate_after_minutes: int = Field(30, ge=1, le=720)
    """How long an alert waits to be acknowledged before it escalates"""
    webhook_url: str | None = None
    """Where to send live alerts"""
    webhook_secret: SecretStr | None = None
    """The key that signs them: 24 to 64 random bytes in base64"""
    cds_keys: Path | None = None
    """A JSON file of the EHRs' public keys, for CDS Hooks"""

    oidc_issuer: str | None = None
    """The OpenID Connect provider that signs people in"""
    oidc_client_id: str | None = None
    """This service's client id at that provider"""
    oidc_client_secret: SecretStr | None = None
    """This service's client secret at that provider"""
    oidc_groups_claim: str = "groups"
    """The claim that lists a person's groups"""
    oidc_clinician_groups: _Names = ()
    """The groups that get the clinician role"""
    oidc_monitor_groups: _Names = ()
    """The groups that get the monitor role"""
    oidc_admin_groups: _Names = ()
    """The groups that get the admin role"""

    @property
    def archive(self) -> Path:
        return self.archive_dir or self.data_dir / "archive"

    @property
    def address(self) -> str:
        """Where this process listens. People may reach it at `public_url` instead."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.port}"
