"""`bsiwatch serve`, whose options are the fields of the service's `Settings`."""

from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, get_origin

import typer

from bsiwatch.errors import BsiwatchError

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from bsiwatch_service.settings import Settings


def serve_command(with_options: bool) -> Callable[..., None]:
    """Return the command. Its options take 0.2 s to import, which other commands are spared."""

    def serve(**flags: Any) -> None:
        """Run the service.

        Each option is also a BSIWATCH_* variable. BSIWATCH_ADMIN_KEY sets the admin key; without
        it, one is made and kept in the data folder. --model, --challenger and --mode live count
        when they differ from the last start's, so a restart undoes no promotion and no return to
        shadow.
        """
        settings = read_settings(**flags)
        from bsiwatch_service import server

        with suppress(KeyboardInterrupt):
            server.serve(settings)

    parameters = _parameters() if with_options else []
    serve.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return serve


def read_settings(**flags: Any) -> "Settings":
    """Return the settings from these flags, and from the environment where a flag is None."""
    from pydantic import ValidationError

    from bsiwatch.clinical.events import describe
    from bsiwatch_service.settings import Settings

    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise BsiwatchError(f"bad setting {describe(error)}") from None


def _parameters() -> list[Parameter]:
    from bsiwatch_service.settings import SECRETS, Settings

    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_option(name, field))
        for name, field in Settings.model_fields.items()
        if name not in SECRETS
    ]


def _option(name: str, field: "FieldInfo") -> object:
    from pydantic import SecretStr

    kind: Any = field.annotation
    description = field.description
    if get_origin(kind) is tuple:
        kind = list[str]
        description = f"{description}. Repeat the option for each"
    elif kind == SecretStr | None:
        kind = str
    elif field.default:
        description = f"{description}. Default: {field.default}"
    return Annotated[kind | None, typer.Option(f"--{name.replace('_', '-')}", help=description)]
