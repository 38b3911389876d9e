"""`bsiwatch cohort` on simulated MIMIC-IV files, beside a bare DuckDB filter of the same files."""

import csv
import gzip
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from bsiwatch.formats.tables.mimic_items import CHART_ITEMS, LAB_ITEMS
from tests.support.processes import BSIWATCH, run

# One chart row in five is wanted. In the MIMIC-IV demo it is one in nine.
COPIES = 5
BARE = """
import sys, duckdb
for table, items in zip(sys.argv[1::2], sys.argv[2::2]):
    duckdb.sql(f"CREATE OR REPLACE TABLE kept AS FROM '{table}' WHERE itemid IN ({items})")
"""


def enlarge(seed: Path, out: Path, times: int) -> None:
    """Repeat every patient under new identifiers, and add chart rows of items that nobody wants."""
    for file in seed.rglob("*.csv.gz"):
        target = out / file.relative_to(seed)
        target.parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(file, "rt") as text:
            columns = next(csv.reader(text))
        ids = [c for c in ("subject_id", "hadm_id", "stay_id", "micro_specimen_id") if c in columns]
        changes = [f"{column}::BIGINT + turn * 100000000 AS {column}" for column in ids]
        copies = COPIES if "chartevents" in file.name else 1
        changes += ["itemid::BIGINT + copy * 10000 AS itemid"] * (copies > 1)
        rows = f"read_csv('{file}', all_varchar = true)"
        with target.open("wb") as whole:
            packer = subprocess.Popen(["gzip", "-3"], stdin=subprocess.PIPE, stdout=whole)
            for turn in range(times):
                duckdb.sql(f"""COPY (
                    SELECT * EXCLUDE (turn, copy) REPLACE ({", ".join(changes)})
                    FROM (SELECT *, {turn} AS turn, unnest(range({copies})) AS copy FROM {rows})
                ) TO '{out}/part.csv' (HEADER {turn == 0})""")
                packer.stdin.write((out / "part.csv").read_bytes())
            packer.communicate()


def measure(command: list[object]) -> tuple[float, float]:
    """Seconds, and peak gigabytes."""
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def main(folder: Path) -> None:
    run("simulate", "--out", folder / "seed", "--stays", 1090, "--format", "mimic-iv")
    for times in map(int, sys.argv[1:] or (1, 10)):
        out = folder / str(times)
        enlarge(folder / "seed", out, times)
        chart = out / "icu/chartevents.csv.gz"
        labs = out / "hosp/labevents.csv.gz"
        (rows,) = duckdb.sql(f"SELECT count(*) FROM '{chart}'").fetchall()[0]
        bare = [sys.executable, "-c", BARE, chart, ",".join(CHART_ITEMS), labs, ",".join(LAB_ITEMS)]
        runs = [(*measure(bare), *measure([*BSIWATCH, "cohort", out])) for _ in range(3)]
        theirs, _, ours, memory = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{rows:,} chart rows: bare filter {theirs:.2f} s, cohort {ours:.2f} s, "
            f"ratio {ours / theirs:.2f}, peak {memory:.2f} GB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
