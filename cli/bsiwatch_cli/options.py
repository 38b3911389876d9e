"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

SourcePath = Annotated[
    Path,
    typer.Argument(
        metavar="SOURCE",
        help="Site tables, a MIMIC-IV folder, PhysioNet 2019 .psv files, the service's archive, "
        "or an .ndjson of events",
    ),
]
SiteMapPath = Annotated[
    Path | None,
    typer.Option(envvar="BSIWATCH_SITE_MAP", help="A TOML file of local names, codes and units"),
]
Timezone = Annotated[
    str | None,
    typer.Option(
        envvar="BSIWATCH_TIMEZONE", help="For times with no offset, such as Europe/Vienna"
    ),
]
Label = Annotated[
    str | None, typer.Option(help="Read SOURCE as a feature table with this outcome column")
]
Model = Annotated[
    str | None,
    typer.Option(envvar="BSIWATCH_MODEL", help="A bundle's folder, or a shipped bundle's name"),
]
BundleOut = Annotated[Path, typer.Option("--out", help="A new folder for the bundle")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1)]

Question = Annotated[
    Literal["hourly", "culture"] | None,
    typer.Option(
        help="hourly: a new BSI in the next 24 hours? culture: will this culture be positive? "
        "Default: hourly, or that of --model"
    ),
]
LeadHours = Annotated[
    int | None,
    typer.Option(min=0, max=24, help="For the culture question: 0, 12 or 24. Default: 0"),
]
MinAge = Annotated[int | None, typer.Option(min=0, max=130, help="Default: 18")]
AfterHours = Annotated[
    int | None,
    typer.Option(min=0, max=720, help="Hours of ICU care before the cohort. Default: 48"),
]
Nhsn = Annotated[
    bool, typer.Option("--nhsn", help="Count the same commensal in two specimens as a pathogen")
]
LabDelay = Annotated[
    int, typer.Option(min=0, max=1440, help="When labs with no recorded_at are taken to be known")
]
LAB_DELAY_MINUTES = 66  # This is the median in the MIMIC-IV demo.
