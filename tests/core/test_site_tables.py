import gzip
import re

import duckdb
import pytest

from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.events import Culture, Observation
from bsiwatch.clinical.site_map import read_site_map
from bsiwatch.clinical.times import HOUR, MINUTE, parse_time
from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions

CLEAN = {
    "stays": """patient,stay,admitted,discharged,birth_date,sex,location
007,s1,2026-03-02 08:00,2026-03-14 20:30,1958-03-14,female,MICU
7,s2,2026-03-03 09:15,,1940-01-02,male,SICU
""",
    "observations": """patient,time,variable,value,unit,recorded_at,id,status
007,2026-03-02 08:10,temperature,37,Cel,,,
007,2026-03-02 13:10,temperature,37.6,Cel,,,
007,2026-03-02 09:00,crp,<0.5,mg/dL,2026-03-02 10:00,a,final
7,2026-03-03 10:00,ph,7.352,[pH],,,
7,2026-03-03 10:00,lactate,9,mmol/L,,b,final
7,2026-03-03 10:00,lactate,2.5,mmol/L,,b,final
""",
    "cultures": """patient,specimen,time,recorded_at,status,organism
007,c1,2026-03-05 02:00,2026-03-07 02:00,final,Escherichia coli
007,c1,2026-03-05 02:00,2026-03-10 02:00,final,
""",
}
LATER = "007,c2,2026-03-12 02:00,,final,\n"
DATE = r"(\d{4})-(\d\d)-(\d\d)"


@pytest.fixture
def read(tmp_path_factory):
    def source(change=lambda text: text, site="", timezone="Europe/Vienna", delay=0, **tables):
        folder = tmp_path_factory.mktemp("it's [a] site")
        for name, text in (CLEAN | tables).items():
            (folder / f"{name}.csv").write_bytes(change(text).encode())
        (folder / "site.toml").write_text(site)
        site_map = read_site_map(folder / "site.toml", timezone)
        opened = open_source(folder, ReadOptions(site_map.catalogue(), site_map, lab_delay=delay))
        opened.folder = folder
        return opened

    return source


def test_the_clean_tables(read):
    source = read()
    events = list(source.events())
    assert (events[0].patient.identifier, events[0].time) == (
        "007",
        parse_time("2026-03-02T07:00Z"),
    )
    values = [(e.variable, e.millionths / 1e6) for e in events if isinstance(e, Observation)]
    assert values[:3] == [("temperature", 37), ("crp", 5), ("temperature", 37.6)]
    assert [e.organisms for e in events if isinstance(e, Culture)] == [("Escherichia coli",)] * 2
    assert (len(source), source.skipped, source.assumed.total()) == (2, {}, 1)
    for ours, expected in zip(source.charts(), build_charts(events), strict=True):
        assert (ours.stays, ours.cultures) == (expected.stays, expected.cultures)
        assert sorted(ours.changes.tolist()) == sorted(expected.changes.tolist())


def twelve_hour(found):
    return f" {int(found[1]) % 12 or 12}:{found[2]}:00 {'PM' if int(found[1]) >= 12 else 'AM'}"


@pytest.mark.parametrize(
    "change",
    [
        lambda t: "\ufeff" + t.replace("\n", "\r\n"),
        lambda t: t.replace(",", ";").replace(".", ","),
        lambda t: t.replace(",", "\t"),
        lambda t: t.replace("\n", "\r\n", 2) + "   \n",
        lambda t: t.replace("Escherichia coli", '"Escherichia\ncoli"'),
        lambda t: t.replace(",", " | "),
        lambda t: re.sub(r"^.*", lambda m: m[0].title().replace("_", " "), t, count=1),
        lambda t: "ICU export, March\n\n" + t + "\n" + "," * t.split("\n")[0].count(",") + "\n",
        lambda t: re.sub(r"[^,\n]+", r'"\g<0>"', t),
        lambda t: re.sub(DATE, r"\3.\2.\1", t),
        lambda t: re.sub(r" (\d\d):(\d\d)", twelve_hour, re.sub(DATE, r"\2/\3/\1", t)),
        lambda t: re.sub(r"(\d{4})-03-(\d\d)", r"\2-Mar-\1", t),
        lambda t: re.sub(DATE + r" (\d\d):(\d\d)", r"\1\2\3\4\5", t),
        lambda t: re.sub(r" (\d\d:\d\d)", r"T\1:00.000+01:00", t),
        lambda t: t.replace("female", "F").replace("final", "Final").replace("lactate", "Lactate"),
    ],
)
def test_tables_as_people_save_them_read_the_same(read, change):
    assert list(read(change).events()) == list(read().events())


def test_gzip_and_parquet_read_the_same(read, catalogue):
    source = read()
    stays, rows = source.folder / "stays.csv", source.folder / "observations.csv"
    stays.with_suffix(".csv.gz").write_bytes(gzip.compress(stays.read_bytes()))
    table = duckdb.read_csv(str(rows).replace("[a]", "?a?"), dtype={"patient": "VARCHAR"})
    table.write_parquet(str(rows.with_suffix(".parquet")))
    stays.unlink()
    rows.unlink()
    assert list(open_source(source.folder, source.options).events()) == list(source.events())


def test_a_site_map_gives_local_names_codes_units_and_variables(read):
    site = """
        timezone = "Europe/Vienna"
        columns.observations = { patient = "MRN", value = "Wert" }
        codes.TEMP = "temperature"
        codes.PUPIL = "ignore"
        codes.L = { variable = "lactate", unit = "mmol/L" }
        units = { Grad = "Cel" }
        variables.il6 = { label = "IL-6", kind = "lab", unit = "pg/mL", low = 0, high = 1e5 }
    """
    rows = "MRN,time,variable,Wert,unit\n" + "\n".join(
        f"7,2026-03-03 10:00,{rest}"
        for rest in ("TEMP,38,Grad", "L,2,", "PUPIL,big,", "il6,80,pg/mL")
    )
    source = read(site=site, timezone=None, observations=rows)
    values = {e.variable: e.millionths / 1e6 for e in source.events() if isinstance(e, Observation)}
    assert values == {"temperature": 38, "lactate": 2, "il6": 80}
    assert (source.skipped, source.ignored.total()) == ({}, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"timezone": None}, "no UTC offset: give --timezone"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
        (
            {"change": lambda t: re.sub(DATE, r"\3/\2/\1", t.replace("03-14", "03-11"))},
            "date_order",
        ),
        (
            {"change": lambda t: re.sub(r"\d\d(\d\d)-(\d\d)-(\d\d)", r"\3/\2/\1", t)},
            "two-digit year",
        ),
        ({"change": lambda t: t.replace("37.6", '"37,6"')}, "decimal mark is ambiguous"),
        (
            {"observations": "patient;time;variable;value\n7;2026-03-03 10:00;wbc;1,234"},
            "ambiguous",
        ),
        ({"change": lambda t: t.replace("2.5", "2,5")}, "row 7 has more cells than the header"),
        ({"change": lambda t: t.replace("specimen", "sample")}, "no column named specimen"),
        ({"change": lambda t: t.replace("unit", "value")}, "more than one column"),
        ({"stays": CLEAN["stays"].replace("007", "07")}, "leading zeros"),
        ({"stays": CLEAN["stays"].replace("7,s2", "007,s1")}, "admitted twice"),
        ({"stays": CLEAN["stays"].replace("2026-03-0", "4600")}, "no row can be used in stays.csv"),
        (
            {"stays": CLEAN["stays"].replace("MICU", '"MICU')},
            "row 2 has a quote that is not closed",
        ),
        ({"stays": ""}, "no header row"),
        ({"site": 'codes.X = "mood"'}, "unknown variable 'mood'"),
        ({"site": 'default_units.wbc = "g/l"'}, "unknown unit"),
        ({"site": 'timezones = "UTC"'}, "timezones: unknown field"),
    ],
)
def test_what_is_ambiguous_or_broken_names_its_cause(read, options, cause):
    with pytest.raises(BsiwatchError, match=cause):
        read(**options)


def test_every_unusable_row_is_counted_by_its_reason(read):
    changing = "time falls in a change of the clocks, so it needs a UTC offset"
    good = "7,2026-10-25 02:30+01:00,wbc,9,G/l"
    bad = {
        "7,2026-03-03 10:00,mood,1,1": "unknown variable mood",
        "7,2026-03-03 10:00,wbc,clotted,G/l": "wbc is not a number",
        "7,2026-03-03 10:00,wbc,NaN,G/l": "wbc is not a number",
        "7,2026-03-03 10:00,wbc,9,g/l": "unknown unit g/l for wbc",
        "7,2026-03-03 10:00,wbc,9,": "wbc has no unit",
        "7,2026-03-03 10:00,temperature,98.6,Cel": "temperature outside its plausible range",
        "7,2026-03-03,wbc,9,G/l": "time has no time of day",
        "7,2026-02-30 10:00,wbc,9,G/l": "time is not a date and time",
        "7,2026-10-25 02:30,wbc,9,G/l": changing,
        "7,2026-03-29 02:30,wbc,9,G/l": changing,
        ",2026-03-03 10:00,wbc,9,G/l": "no usable patient",
    }
    source = read(observations="\n".join(["patient,time,variable,value,unit", *bad, good]))
    assert [each[1:] for each in source.rejections()] == list(enumerate(bad.values(), 2))
    assert source.skipped.total() == len(bad)
    assert sum(isinstance(each, Observation) for each in source.events()) == 1


def test_a_culture_with_no_time_is_reported_and_kept_apart(read):
    source = read(cultures=CLEAN["cultures"].replace("03-05 02:00", "03-05") + LATER)
    chart = next(source.charts())
    assert [each.specimen for each in (*chart.cultures, *chart.undated)] == ["c2", "c1", "c1"]
    assert source.skipped == {"cultures.csv: time has no time of day": 2}


def test_an_unreadable_culture_leaves_its_day_unknown(read):
    source = read(cultures=CLEAN["cultures"].replace("final,Esch", "positiv,Esch"))
    assert [each.status for each in next(source.charts()).undated] == ["pending"]


def test_only_labs_with_no_recorded_at_are_delayed_and_the_later_row_still_wins(read):
    source = read(delay=66 * MINUTE)
    first, second = source.charts()
    assert sorted((first.changes["known"] - first.changes["hour"] * float(HOUR)) // MINUTE) == [
        10,
        10,
        60,
    ]
    assert set(second.changes["known"] // MINUTE) == {parse_time("2026-03-03T10:06Z") // MINUTE}
    assert second.changes["sum"].sum() == 7.352e6 + 2.5e6
    assert source.assumed["lab results with no recorded_at, taken as known after 66 minutes"] == 3
