"""A site's own names for things: columns, codes, units, organisms, places and senders."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from bsiwatch.clinical.catalogue import Catalogue, CriticalLimits, NewVariable, load_catalogue
from bsiwatch.clinical.events import describe
from bsiwatch.clinical.organisms import Listed
from bsiwatch.clinical.schema import CultureStatus, Name, Sex
from bsiwatch.errors import BsiwatchError, EventError

IGNORE = "ignore"
TableName = Literal["stays", "observations", "cultures", "features"]
SpecimenKind = Literal["blood", "venous", "other"]
# What a code in a message can mean, besides a variable.
Test = Literal["blood_culture", "culture", "gram_stain", "blood_pressure", "urea"]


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


class Sender(_Part):
    """One system that sends messages.

    `authority` is for its identifiers that name none, and `fhir_ids` is the authority of its FHIR
    Patients' logical ids. A `silent_after_minutes` of 0 turns that alarm off.
    """

    timezone: ZoneInfo | None = None
    encoding: Literal["utf-8", "latin-1"] = "utf-8"
    authority: str = ""
    fhir_ids: str | None = None
    silent_after_minutes: Annotated[int, Field(ge=0)] | None = None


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
    unavailable: list[str] = []
    flags: dict[str, CriticalLimits] = {}
    about: About = About()
    tests: dict[str, Test] = {}
    specimens: dict[str, SpecimenKind] = {}
    icus: Annotated[
        dict[str, Name],
        BeforeValidator(lambda v: {str(n): n for n in v} if isinstance(v, list) else v),
    ] = {}
    authorities: dict[str, list[str]] = {}
    fhir_ids: str | None = None
    senders: dict[str, Sender] = {}

    def sender(self, name: str | None) -> Sender:
        """The entry for "application@facility", or else for either half."""
        application, _, facility = (name or "").partition("@")
        listed = self.senders.get
        return listed(name or "") or listed(application) or listed(facility) or _ANY_SENDER

    def catalogue(self) -> Catalogue:
        """The shipped catalogue with this site's variables, critical limits and gaps."""
        return load_catalogue(self.variables, self.flags, self.unavailable)


_ANY_SENDER = Sender()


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
