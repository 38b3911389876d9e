"""`bsiwatch cohort` on a simulated archive, beside the same records as site tables in Parquet.

Then the hourly assessment of real performance, with one challenger, at both sizes.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.compute as pc

from benchmarks.scale import measure
from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.events import Admission, Discharge
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.evaluation.shadow.assessment import assess_performance
from bsiwatch.formats.archive.files import Archive, Extent
from bsiwatch.formats.archive.tables import SCHEMAS
from bsiwatch.simulation.ward import simulate_ward
from tests.support.archives import START, add, add_events, add_model, hour_rows
from tests.support.processes import BSIWATCH

BEDS = 20
END = START + 180 * DAY
MODELS = ("champion", "challenger")


def seed(folder: Path) -> Archive:
    """Risks are noise: only the time is measured."""
    archive = Archive.create(folder)
    random = np.random.default_rng(0)
    events = simulate_ward(load_catalogue(), BEDS, START, END)
    add_events(archive, events)
    ends = {each.stay: each.time for each in events if isinstance(each, Discharge)}
    hours = []
    for each in (event for event in events if isinstance(event, Admission)):
        length = (ends.get(each.stay, END) - each.time) // HOUR
        for model in MODELS:
            hours += hour_rows(model, each, random.beta(1, 20, length), model == MODELS[0])
    add(archive, hours=hours)
    return archive


def enlarge(small: Archive, folder: Path, times: int) -> Archive:
    """Repeat every patient under new identifiers."""
    archive = Archive.create(folder)
    for turn in range(1, times + 1):
        tables = {}
        for name in ("observations", "facts", "hours"):
            rows = small.read(name)
            for column in {"patient", "event"} & set(rows.column_names):
                renamed = pc.replace_substring(rows[column], "sim-", f"sim{turn}-")
                rows = rows.set_column(SCHEMAS[name].names.index(column), column, renamed)
            tables[name] = rows
        archive.add(Extent(turn, turn, 0, 0), tables)
    for model in MODELS:
        add_model(archive, model, threshold=0.12)
    return archive


def write_site_tables(archive: Archive, out: Path) -> None:
    out.mkdir()
    database = duckdb.connect()
    database.register("facts", archive.read("facts"))
    units = ", ".join(f"('{each.name}', '{each.unit}')" for each in load_catalogue())
    tables = {
        "observations": f"""
            SELECT patient, time, variable, value, unit, recorded_at, id, status
            FROM '{archive.folder}/observations/*/*.parquet'
            JOIN (VALUES {units}) AS units(variable, unit) USING (variable)""",
        "stays": """
            SELECT patient, a.event->>'stay' AS stay, a.time AS admitted, d.time AS discharged,
                a.event->>'birth_date' AS birth_date, a.event->>'sex' AS sex
            FROM (FROM facts WHERE type = 'admission') AS a
            LEFT JOIN (FROM facts WHERE type = 'discharge') AS d USING (patient)""",
        "cultures": """
            SELECT patient, event->>'specimen' AS specimen, time, received_at AS recorded_at,
                event->>'status' AS status, event->>'$.organisms[0]' AS organism
            FROM facts WHERE type = 'culture'""",
    }
    for name, rows in tables.items():
        database.execute(f"COPY ({rows}) TO '{out}/{name}.parquet'")


def main(folder: Path) -> None:
    small = seed(folder / "seed")
    for times in map(int, sys.argv[1:] or (1, 10)):
        archive = enlarge(small, folder / f"archive{times}", times)
        site = folder / f"site{times}"
        write_site_tables(archive, site)
        runs = [
            (*measure([*BSIWATCH, "cohort", site]), *measure([*BSIWATCH, "cohort", archive.folder]))
            for _ in range(3)
        ]
        theirs, _, ours, _ = map(statistics.median, zip(*runs, strict=True))
        started = time.process_time()
        assess_performance(archive, END, MODELS[0], MODELS[1:], CultureRule())
        print(
            f"{BEDS * times} beds for 180 days, {len(archive.read('observations', ['arrival'])):,} "
            f"observations: cohort from site tables {theirs:.2f} s, from the archive {ours:.2f} s; "
            f"performance {time.process_time() - started:.1f} s of CPU"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
