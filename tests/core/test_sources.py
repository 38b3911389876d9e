import csv
import json

import pytest

from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.times import format_time
from bsiwatch.errors import SourceError
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch.scoring.table import write_scores
from tests.support.events import admission, at, observation, vitals
from tests.support.physionet import psv

PERSON = {"Age": 71.4, "Gender": 1, "SepsisLabel": 0}
CLEAN = psv(
    [
        {**PERSON, "ICULOS": 3},
        {**PERSON, "ICULOS": 4, "HR": 88.5, "Temp": 38.25, "MAP": 70, "FiO2": 0.4, "Calcium": 1.1},
    ]
)


@pytest.fixture
def read(tmp_path, catalogue):
    def source(text, name="p000007.psv"):
        (tmp_path / name).write_bytes(text.encode())
        return open_source(tmp_path / name, ReadOptions(catalogue))

    return source


def test_a_physionet_file_becomes_events(read):
    source = read(CLEAN)
    admitted, *observations, discharged = source.events()
    assert (admitted.patient.identifier, admitted.sex, admitted.age) == ("p000007", "male", 71.4)
    assert format_time(admitted.time) == "2020-01-01T01:00:00Z"
    assert format_time(discharged.time) == "2020-01-01T05:00:00Z"
    assert {format_time(each.time) for each in observations} == {"2020-01-01T04:00:00Z"}
    values = {each.variable: each.millionths / 1e6 for each in observations}
    assert values == {"heart_rate": 88.5, "temperature": 38.25, "map": 70, "fio2": 40}
    assert source.skipped == {"calcium outside its plausible range": 1}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("|", ","),
        CLEAN.replace("|", "\t").lower(),
        CLEAN.replace("|", ";").replace(".", ","),
        CLEAN.replace("NaN", ""),
        "Export of one stay\n\n" + CLEAN.replace("\n", "\n\n") + "|" * 40 + "\n",
        "\n".join('"' + line.replace("|", '"|"') + '"' for line in CLEAN.splitlines()),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, text):
    assert list(read(text).events()) == list(read(CLEAN).events())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("Temp", "Temperature"), "one column for each of: temp"),
        (CLEAN.replace("88.5", "fast"), "'fast' to a number"),
        (CLEAN.replace("|", ",").replace("88.5", "88,5"), "row 2 does not have"),
        (CLEAN.replace("|4|", "|3|"), "no gap or repeat"),
        (CLEAN.replace("71.4", "NaN"), "Age must be"),
    ],
)
def test_a_broken_file_names_its_cause(read, text, cause):
    with pytest.raises(SourceError, match=cause):
        list(read(text).events())


def test_two_files_of_one_name_are_refused(tmp_path, catalogue):
    for hospital in "ab":
        (tmp_path / hospital).mkdir()
        (tmp_path / hospital / "p1.psv").write_text(CLEAN)
    with pytest.raises(SourceError, match="name the same patient"):
        open_source(tmp_path, ReadOptions(catalogue))


def table(source, scorer, out):
    write_scores(source, scorer, out)
    with out.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_has_exactly_the_files_rows(read, scorer, tmp_path):
    empty, scored = table(read(CLEAN), scorer, tmp_path / "out.csv")
    assert list(empty)[:6] == ["patient", "stay", "at", "icu_hour", "status", "risk"]
    assert (empty["icu_hour"], empty["status"], empty["risk"]) == ("3", "insufficient_data", "")
    assert (scored["icu_hour"], scored["at"]) == ("4", "2020-01-01T04:59:59.999999Z")
    assert (scored["status"], scored["authority"], scored["stand_in"]) == ("scored", "", "true")


def lines(events):
    return "\n".join(map(json.dumps, events))


def test_identifiers_stay_text_in_a_spreadsheet(read, scorer, tmp_path):
    name = '=HYPERLINK("x"),null],['
    events = [admission(name, stay="@s"), *vitals(name)]
    (row,) = table(read(lines(events), "e.ndjson"), scorer, tmp_path / "out.csv")
    assert (row["patient"], row["stay"], row["status"]) == (f"'{name}", "'@s", "scored")


def test_a_failed_run_leaves_the_old_table(read, scorer, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(SourceError):
        write_scores(read(CLEAN.replace("88.5", "fast")), scorer, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "old"


def test_an_event_file_counts_bad_events_and_refuses_bad_lines(read):
    source = read(lines([admission(), observation(unit="Hz")]), "e.ndjson")
    assert [(each.row, each.reason[:12]) for each in source.rejections()] == [(2, "unknown unit")]
    assert source.skipped.total() == 1
    with pytest.raises(SourceError, match="line 2: not a JSON event"):
        read(lines([admission()]) + "\n{", "e.ndjson")


def test_replay_order_keeps_the_later_arrival_the_winner(read):
    events = [admission(), observation(time=at(5), id="a"), observation(time=at(2), id="a")]
    source = read(lines(events), "e.ndjson")
    (replayed,), (direct,) = build_charts(source.events()), source.charts()
    assert replayed.changes.tolist() == direct.changes.tolist()
