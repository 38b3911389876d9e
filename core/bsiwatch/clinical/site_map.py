"""A site's own names for things: columns, codes, units, organisms, and its time zone."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from bsiwatch.clinical.catalogue import Catalogue, NewVariable, load_catalogue
from bsiwatch.clinical.events import describe
from bsiwatch.clinical.organisms import Listed
from bsiwatch.clinical.schema import CultureStatus, Sex
from bsiwatch.errors import BsiwatchError, EventError

IGNORE = "ignore"
TableName = Literal["stays", "observations", "cultures", "features"]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Code(_Part):
    """`unit` is used where a row gives none."""

    variable: str
    unit: str | None = None


class About(_Part):
    """Words for a model's card."""

    population: str | None = None
    credit: str | None = None


class SiteMap(_Part):
    timezone: ZoneInfo | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    columns: dict[TableName, dict[str, str]] = {}
    codes: dict[
        str,
        Annotated[Code, BeforeValidator(lambda v: {"variable": v} if isinstance(v, str) else v)],
    ] = {}
    units: dict[str, str] = {}
    default_units: dict[str, str] = {}
    sex: dict[str, Sex] = {}
    status: dict[str, CultureStatus] = {}
    organisms: dict[Listed, list[str]] = {}
    variables: dict[str, NewVariable] = {}
    about: About = About()

    def catalogue(self) -> Catalogue:
        """The shipped catalogue with this site's variables."""
        return load_catalogue(self.variables)


def read_site_map(path: Path | None, timezone: str | None = None) -> SiteMap:
    """`timezone` overrides the file's."""
    name = f"the site map {path}" if path else "--timezone"
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        site = SiteMap.model_validate(fields | ({"timezone": timezone} if timezone else {}))
        catalogue = site.catalogue()
        units = [(code.variable, code.unit) for code in site.codes.values()]
        for variable, unit in [*units, *site.default_units.items()]:
            if variable != IGNORE:
                catalogue[variable].conversion(
                    site.units.get(unit or "", unit) or catalogue[variable].unit
                )
    except ValidationError as error:
        raise BsiwatchError(f"{name}: {describe(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeError, EventError) as error:
        raise BsiwatchError(f"{name}: {error}") from None
    return site
