"""`bsiwatch map`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli import options

_MAX_UNREAD_SHOWN = 20


def draft_map(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE", help="A file or folder of HL7 v2 messages, FHIR or site tables"
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new TOML file for the draft")],
    site_map: options.SiteMapPath = None,
    timezone: options.Timezone = None,
    force: Annotated[bool, typer.Option("--force", help="Replace --out if it exists")] = False,
) -> None:
    """Draft a site map from samples, with suggestions to confirm."""
    from bsiwatch.formats.drafting.draft import draft_site_map

    if out.exists() and not force:
        raise BsiwatchError(f"{out} exists: give another --out, or --force to replace it")
    draft = draft_site_map(source, site_map, timezone)
    with out.open("w" if force else "x", encoding="utf-8") as file:
        file.write(draft.text)
    for reason in draft.unread[:_MAX_UNREAD_SHOWN]:
        print(f"Not read: {reason}", file=sys.stderr)
    if len(draft.unread) > _MAX_UNREAD_SHOWN:
        print(f"Not read: {len(draft.unread) - _MAX_UNREAD_SHOWN:,} more", file=sys.stderr)
    print(f"Drafted {out} from {draft.summary}.")
    for name, _, lines in draft.sections:
        if lines:
            suggested = sum(line.suggested for line in lines)
            heading = f"[{name}]" if name else "Top level"
            print(f"  {heading:<16}{len(lines):>6,} listed, {suggested:,} with a suggestion")
    print("No suggestion is active until you uncomment it.")
