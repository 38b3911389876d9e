import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsiwatch.clinical.catalogue import MILLION
from bsiwatch.clinical.charts import build_charts, cells_at
from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Admission, Culture, Merge, Observation, Patient, known_at
from bsiwatch.clinical.times import DAY, HOUR, parse_time
from bsiwatch.clinical.versions import STATUSES
from bsiwatch.errors import SourceError
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.source import LATE
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch.simulation.ward import simulate_ward
from tests.support.archives import add_events
from tests.support.processes import run

START = parse_time("2026-03-02T00:00Z")
ONE, TWO = Patient("", "p1"), Patient("other", "p1")
ADMISSION = Admission(ONE, START, "s1", "female", age=60)


def source_of(folder, catalogue, events, received=None):
    add_events(Archive.create(folder), events, received)
    return open_source(folder, ReadOptions(catalogue, lab_delay=HOUR))


def cells(charts, instant):
    found = {chart.patient: cells_at(chart.changes, instant, 1000) for chart in charts}
    found = {patient: own[own["count"] != 0].tolist() for patient, own in found.items()}
    return {patient: own for patient, own in found.items() if own}


def hours(first, last):
    return st.integers(first, last).map(lambda hour: START + hour * HOUR)


VERSIONS = st.builds(
    Observation,
    st.sampled_from([ONE, TWO]),
    hours(0, 1),
    st.just("lactate"),
    st.sampled_from([MILLION, 2_300_001]),
    st.sampled_from(STATUSES),
    st.none() | hours(0, 5),
    st.sampled_from([None, "a", "a"]),
    st.sampled_from([None, "lab"]),
)


@settings(max_examples=20)
@given(st.lists(st.tuples(VERSIONS, hours(0, 6)), min_size=6, max_size=25), st.booleans())
def test_at_each_instant_it_knows_what_had_been_received(catalogue, sent, merged):
    merge = [Merge(TWO, START, ONE)] * merged
    events, received = [each for each, _ in sent], sorted(at for _, at in sent)
    with tempfile.TemporaryDirectory() as folder:
        source = source_of(Path(folder), catalogue, events + merge, received + [START] * merged)
        charts = list(source.charts())
        replayed = build_charts(source.events())
    for instant in range(START, START + 7 * HOUR, HOUR):
        so_far = [each for each, at in zip(events, received, strict=True) if at <= instant]
        assert cells(charts, instant) == cells(build_charts(so_far + merge), instant)
    assert cells(replayed, START + DAY) == cells(charts, START + DAY)


def test_a_late_culture_is_known_late_and_does_not_beat_a_newer_one(tmp_path, catalogue):
    grew = Culture(ONE, START, "bc", "corrected", ("Escherichia coli",), START + 2 * DAY)
    stale = grew._replace(organisms=(), recorded_at=START + DAY)
    received = [START, START + 3 * DAY, START + 4 * DAY]
    (chart,) = source_of(tmp_path, catalogue, [ADMISSION, grew, stale], received).charts()
    ats = START + np.array([2, 3, 5]) * DAY
    known = Labeller(CultureRule()).known_bsi_until(chart.cultures, ats) > 0
    assert known.tolist() == [False, True, True]


def test_a_ward_scores_as_its_events_do_whatever_is_resent(tmp_path, catalogue):
    events = simulate_ward(catalogue, 3, START, START + 8 * DAY)
    archive = Archive.create(tmp_path / "a [1] it's")
    add_events(archive, events)
    add_events(archive, events[::3], [known_at(events[-1])] * len(events[::3]))
    inspected = json.loads(run("inspect", archive.folder, "--json").stdout)
    assert inspected["assumed"] == inspected["rejected"] == []
    (tmp_path / "events.ndjson").write_text("\n".join(map(json.dumps, inspected["events"])))
    tables = []
    for source in (archive.folder, tmp_path / "events.ndjson"):
        done = run("score", source, "--out", tmp_path / "scores.csv")
        assert done.returncode == 0, done.stderr
        with (tmp_path / "scores.csv").open() as file:
            tables.append(sorted(row[:5] + row[-1:] + [row[5][:7]] for row in csv.reader(file)))
    assert len(tables[0]) > 400
    assert tables[0] == tables[1]
    replayed = list(open_source(archive.folder, ReadOptions(catalogue)).events())
    assert set(replayed) == set(events)
    assert list(map(known_at, replayed)) == list(map(known_at, events))


def test_it_says_what_came_late_or_is_unknown_and_holds_no_lock(tmp_path, catalogue):
    late, local = (Observation(ONE, START, name, MILLION) for name in ("lactate", "ferritin_x"))
    source = source_of(tmp_path, catalogue, [ADMISSION, late, local], [START, START + DAY, START])
    assert Archive(tmp_path).erase([ONE]) == 3
    assert source.assumed == {LATE: 1}
    assert source.skipped == {
        "observations: unknown variable ferritin_x: give the service's --site-map": 1
    }
    assert [chart.changes["known"].tolist() for chart in source.charts()] == [[START + DAY]]


def test_an_empty_or_damaged_archive_is_named(tmp_path, catalogue):
    archive = Archive.create(tmp_path)
    with pytest.raises(SourceError, match="has no events yet"):
        open_source(tmp_path, ReadOptions(catalogue))
    assert len(source_of(tmp_path, catalogue, [ADMISSION])) == 1
    add_events(archive, [Observation(ONE, START, "lactate", MILLION)])
    archive.files("observations")[0].write_bytes(b"not Parquet")
    with pytest.raises(SourceError, match=r"cannot read .*\.parquet"):
        open_source(tmp_path, ReadOptions(catalogue))
