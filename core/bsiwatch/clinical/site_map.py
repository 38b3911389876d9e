"""A site's own names for things: columns, codes, units, organisms, locations and senders."""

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
# A code in a message can mean one of these tests instead of a variable.
Test = Literal["blood_culture", "culture", "gram_stain", "blood_pressure", "urea"]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Code(_StrictModel):
    """The variable that a site's local code means. `unit` is used where a row gives none."""

    variable: str
    unit: str | None = None


class About(_StrictModel):
    """A description of the site's data, for a model card."""

    population: str | None = None
    credit: str | None = None


class Sender(_StrictModel):
    """One system that sends messages.

    `authority` is for its identifiers that name none, and `fhir_ids` is the authority of its FHIR
    Patients' logical ids. A `silent_after_minutes` of 0 turns that alarm off. With
    `patient_by_bed`, its results that name only a bed go to the patient in that bed.
    """

    timezone: ZoneInfo | None = None
    encoding: Literal["utf-8", "latin-1"] = "utf-8"
    authority: str = ""
    fhir_ids: str | None = None
    silent_after_minutes: Annotated[int, Field(ge=0)] | None = None
    patient_by_bed: bool = False


class SiteMap(_StrictModel):
    """A site's TOML configuration, which maps its local names and conventions to bsiwatch's."""

    timezone: ZoneInfo | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    columns: dict[TableName, dict[str, str]] = {}
    codes: dict[
        str,
        Annotated[
            Code,
            BeforeValidator(lambda code: {"variable": code} if isinstance(code, str) else code),
        ],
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
        BeforeValidator(
            lambda icus: {str(icu): icu for icu in icus} if isinstance(icus, list) else icus
        ),
    ] = {}
    authorities: dict[str, list[str]] = {}
    fhir_ids: str | None = None
    senders: dict[str, Sender] = {}
    validated_vitals_only: bool = False
    test_messages: bool = False

    def sender(self, name: str | None) -> Sender:
        """The entry for "application@facility", or else for either half."""
        application, _, facility = (name or "").partition("@")
        lookup = self.senders.get
        return lookup(name or "") or lookup(application) or lookup(facility) or _DEFAULT_SENDER

    def catalogue(self) -> Catalogue:
        """The shipped catalogue with this site's added and unavailable variables and its limits."""
        return load_catalogue(self.variables, self.flags, self.unavailable)


_DEFAULT_SENDER = Sender()


def read_site_map(path: Path | None, timezone: str | None = None) -> SiteMap:
    """Read and check a site map, or return the default one. `timezone` overrides the file's."""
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
    except OSError as error:
        raise BsiwatchError(f"{name}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError, EventError) as error:
        raise BsiwatchError(f"{name}: {error}") from None
    return site
