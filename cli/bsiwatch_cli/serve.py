"""`bsiwatch serve`"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli.options import Model, SiteMapPath

if TYPE_CHECKING:
    from bsiwatch_service.settings import Settings


def serve(
    port: Annotated[int | None, Option(help="Default: 8000")] = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1")] = None,
    public_url: Annotated[str | None, Option(help="Where people and EHRs reach it")] = None,
    tls_cert: Annotated[Path | None, Option(help="A PEM chain, for HTTP and MLLP")] = None,
    tls_key: Annotated[Path | None, Option(help="Its key")] = None,
    workers: Annotated[int | None, Option(help="Default: 1")] = None,
    data_dir: Annotated[
        Path | None, Option(help="Holds the key, Redis and the archive. Default: bsiwatch-data")
    ] = None,
    redis_url: Annotated[
        str | None, Option(help="A Redis or Redis Cluster. Default: a private child process")
    ] = None,
    trial: Annotated[
        bool | None,
        Option("--trial", help="No real patient depends on it: allow a Redis that could forget"),
    ] = None,
    archive_dir: Annotated[
        Path | None, Option(help="The same for every replica. Default: archive in --data-dir")
    ] = None,
    archive_seconds: Annotated[
        float | None, Option(help="How often the journal is drained. Default: 60")
    ] = None,
    new_archive: Annotated[
        bool | None, Option("--new-archive", help="Drain this Redis here, as its archive is lost")
    ] = None,
    retention_days: Annotated[
        int | None, Option(help="How long observations can be corrected. Default: 7")
    ] = None,
    clock: Annotated[
        Literal["wall", "events"] | None,
        Option(help="With events, now is the newest event's time. Default: wall"),
    ] = None,
    site_map: SiteMapPath = None,
    model: Model = None,
    challenger: Annotated[
        list[str] | None, Option(help="A bundle that scores unseen beside it. Up to three")
    ] = None,
    mode: Annotated[Literal["shadow", "live"] | None, Option(help="At first, shadow")] = None,
    mllp_port: Annotated[int | None, Option(help="Take HL7 v2 over MLLP. Default: off")] = None,
    mllp_host: Annotated[str | None, Option(help="Default: 127.0.0.1")] = None,
    mllp_allow: Annotated[
        list[str] | None, Option(help="An address or network that may connect. Give it for each")
    ] = None,
    mllp_client_ca: Annotated[
        Path | None, Option(help="Require client certificates from this authority")
    ] = None,
    alert_budget: Annotated[
        float | None, Option(help="Alerts for each 100 patient-days. Default: 10")
    ] = None,
    escalate_after_minutes: Annotated[int | None, Option(help="Default: 30")] = None,
    webhook_url: Annotated[
        str | None, Option(help="Gets live alerts, signed with BSIWATCH_WEBHOOK_SECRET")
    ] = None,
    cds_keys: Annotated[Path | None, Option(help="The EHRs' keys for CDS Hooks, as JSON")] = None,
    oidc_issuer: Annotated[
        str | None, Option(help="Sign people in here. See the other BSIWATCH_OIDC_* variables")
    ] = None,
    requests_per_second: Annotated[
        int | None, Option(help="For each key, at each worker. Default: 10000")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"] | None, Option(help="Default: text on a terminal, or else json")
    ] = None,
    log_requests: Annotated[
        bool | None, Option("--log-requests", help="Log every request, not only refused ones")
    ] = None,
) -> None:
    """Run the service.

    Each option is also a BSIWATCH_* variable. BSIWATCH_ADMIN_KEY sets the admin key; without it,
    one is made and kept in the data folder. --model, --challenger and --mode live count when they
    differ from the last start's, so a restart undoes no promotion and no return to shadow.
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
