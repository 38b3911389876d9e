"""`bsiwatch backup` and `restore` on a running service, for stays with a day of monitor data."""

import sys
import tempfile
from pathlib import Path

from benchmarks.scale import measure
from tests.support.events import admission, at, vitals
from tests.support.processes import BSIWATCH, Service

EACH_HOUR = 12


def main(folder: Path, stays: int) -> None:
    patients = [f"p{n}" for n in range(stays)]
    data = folder / "bsiwatch-data"
    out = folder / "out"
    with Service(folder, "--clock", "events") as service:
        service.post([admission(each) for each in patients])
        for hour in range(24):
            times = [at(hour + step / EACH_HOUR) for step in range(EACH_HOUR)]
            events = [event for p in patients for time in times for event in vitals(p, time)]
            for start in range(0, len(events), 4000):
                service.post(events[start : start + 4000])
        taking = measure([*BSIWATCH, "backup", "--out", out, "--data-dir", data])
    restoring = measure([*BSIWATCH, "restore", out, "--data-dir", folder / "restored"])
    size = sum(each.stat().st_size for each in out.rglob("*") if each.is_file())
    print(
        f"{stays:>5} stays, {size / 1e6:.0f} MB: backup {taking[0]:.1f} s and {taking[1]:.2f} GB, "
        f"restore {restoring[0]:.1f} s and {restoring[1]:.2f} GB",
        flush=True,
    )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (50, 500)):
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), count)
