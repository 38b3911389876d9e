"""`bsiwatch inspect`"""

from pathlib import Path
from typing import Annotated

import typer

from bsiwatch_cli import options
from bsiwatch_cli.output import reason_lines


def inspect(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="One table, or any SOURCE")],
    site_map: options.SiteMapPath = None,
    timezone: options.Timezone = None,
    label: options.Label = None,
    as_json: options.AsJson = False,
) -> None:
    """Show the events that a file becomes, storing nothing."""
    import sys
    from collections import Counter

    import orjson

    from bsiwatch.clinical.cultures import CultureRule, Labeller
    from bsiwatch.clinical.events import Culture, event_type
    from bsiwatch.clinical.wire import event_to_json
    from bsiwatch.formats.layouts import open_source
    from bsiwatch_cli.sources import reading_of, source_lines

    reading = reading_of(site_map, timezone, label)
    opened = open_source(source, reading)
    if not as_json:
        kinds = Counter(getattr(event, "variable", event_type(event)) for event in opened.events())
        lines = reason_lines("Events", kinds, limit=len(kinds)) or ["Events: 0"]
        print(*lines, *source_lines(opened), sep="\n")
        return

    # Events are written as they come, since a source may have more than memory holds.
    write = sys.stdout.buffer.write
    cultures = []
    write(b'{"events": [')
    for number, event in enumerate(opened.events()):
        write(b",\n"[not number :] + orjson.dumps(event_to_json(event, reading.catalogue)))
        if isinstance(event, Culture):
            cultures.append(event)
    labeller = Labeller(CultureRule(organisms=reading.site.organisms))
    rest = {
        "rejected": [rejection._asdict() for rejection in opened.rejections()],
        "ignored": [{"reason": reason, "count": n} for reason, n in opened.ignored.items()],
        "assumed": [{"reason": reason, "count": n} for reason, n in opened.assumed.items()],
        "cultures": [
            {
                "specimen": culture.specimen,
                "status": culture.status,
                "label": labeller.label(culture),
            }
            for culture in cultures
        ],
    }
    write(b"\n]," + orjson.dumps(rest, option=orjson.OPT_INDENT_2)[1:] + b"\n")
