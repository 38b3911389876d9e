"""The simulated ward as files: site tables, or the tables of MIMIC-IV."""

import csv
import gzip
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from bsiwatch.clinical.catalogue import MILLION, Catalogue, load_catalogue
from bsiwatch.clinical.events import Admission, Culture, Discharge, Event, Observation
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import DAY, format_time, parse_time, to_datetime
from bsiwatch.formats.source import SIMULATED
from bsiwatch.formats.tables.mimic_items import BLOOD_CULTURES, CHART_ITEMS, LAB_ITEMS
from bsiwatch.scoring.writing import new_folder
from bsiwatch.simulation.ward import simulate_stays

TableRow = tuple[str, list[object]]
_START = parse_time("2023-01-01T00:00:00Z")
_STAYS_PER_BED = 100
_SITE_HEADERS = {
    "stays.csv": "patient stay admitted discharged birth_date sex location bed disposition",
    "observations.csv": "patient time variable value unit recorded_at id status",
    "cultures.csv": "patient specimen time recorded_at status organism",
}
_MIMIC_HEADERS = {
    "hosp/patients.csv.gz": "subject_id gender anchor_age anchor_year anchor_year_group dod",
    "icu/icustays.csv.gz": "subject_id hadm_id stay_id first_careunit last_careunit "
    "intime outtime los",
    "icu/chartevents.csv.gz": "subject_id hadm_id stay_id caregiver_id charttime storetime itemid "
    "value valuenum valueuom warning",
    "hosp/labevents.csv.gz": "subject_id hadm_id itemid charttime storetime value "
    "valuenum valueuom",
    "hosp/microbiologyevents.csv.gz": "subject_id hadm_id micro_specimen_id chartdate charttime "
    "spec_type_desc storedate storetime test_name org_name",
}
# Each variable is written as its first item, since that one is in the catalogue unit.
_CHART_ITEM = {code.variable: item for item, code in reversed(CHART_ITEMS.items())}
_LAB_ITEM = {code.variable: item for item, code in reversed(LAB_ITEMS.items())}
# Results come in batches with the same time, so the cache saves about a quarter of the run.
_iso = lru_cache(maxsize=256)(format_time)


def write_tables(
    out: Path,
    stays: int,
    layout: Literal["site", "mimic-iv"],
    seed: int = 0,
    on_stay: Callable[[], None] = lambda: None,
) -> Counter[str]:
    """Write simulated stays to a new folder, and return the number of rows in each file.

    Beds fill side by side, for about a year.
    """
    catalogue = load_catalogue()
    beds = math.ceil(stays / _STAYS_PER_BED)
    headers = _SITE_HEADERS if layout == "site" else _MIMIC_HEADERS
    rows_of = _site_rows if layout == "site" else _mimic_rows
    end = _START + 3650 * DAY
    simulated = simulate_stays(catalogue, beds, _START, end, seed, math.ceil(stays / beds))
    counts: Counter[str] = Counter()
    with new_folder(out) as draft, ExitStack() as stack:
        (draft / SIMULATED).write_text("These tables are simulated. No real patient is in them.\n")
        writers: dict[str, Any] = {}
        for name, header in headers.items():
            (draft / name).parent.mkdir(exist_ok=True)
            opener: Any = partial(gzip.open, compresslevel=4) if name.endswith(".gz") else open
            file = stack.enter_context(opener(draft / name, "wt", encoding="utf-8"))
            writers[name] = csv.writer(file, lineterminator="\n")
            writers[name].writerow(header.split())
        for number, events in enumerate(islice(simulated, stays)):
            for name, row in rows_of(number, events, catalogue):
                writers[name].writerow(row)
                counts[name] += 1
            on_stay()
    return counts


def _admission_and_discharge(events: list[Event]) -> tuple[Admission, Discharge]:
    first = events[0]
    last = events[-1]
    assert isinstance(first, Admission)
    assert isinstance(last, Discharge)
    return first, last


def _site_rows(number: int, events: list[Event], catalogue: Catalogue) -> Iterator[TableRow]:
    admission, discharge = _admission_and_discharge(events)
    patient = admission.patient.identifier
    stay = [admission.stay, _iso(admission.time), _iso(discharge.time)]
    details = [admission.birth_date, admission.sex, admission.location, admission.bed]
    yield "stays.csv", [patient, *stay, *details, discharge.disposition]
    for event in events:
        if isinstance(event, Observation):
            value = [event.variable, event.millionths / MILLION, catalogue[event.variable].unit]
            version = [event.recorded_at and _iso(event.recorded_at), event.id, event.status]
            yield "observations.csv", [patient, _iso(event.time), *value, *version]
        elif isinstance(event, Culture):
            times = [_iso(event.time), event.recorded_at and _iso(event.recorded_at)]
            for organism in event.organisms or [""]:
                yield "cultures.csv", [patient, event.specimen, *times, event.status, organism]


def _mimic_time(instant: int | None, date_only: bool = False) -> str:
    text = _iso(instant or 0)
    return f"{text[:10]} {'00:00:00' if date_only else text[11:19]}"


def _mimic_rows(number: int, events: list[Event], catalogue: Catalogue) -> Iterator[TableRow]:
    admission, discharge = _admission_and_discharge(events)
    subject_id = 10_000_000 + number
    hospital_ids = [subject_id, 20_000_000 + number]
    icu_ids = [*hospital_ids, 30_000_000 + number]
    age = Stay(admission).age_years(admission.time)
    year = to_datetime(admission.time).year
    yield "hosp/patients.csv.gz", [subject_id, admission.sex[0].upper(), age, year, "", ""]
    units = [admission.location, admission.location]
    times = [_mimic_time(admission.time), _mimic_time(discharge.time)]
    yield "icu/icustays.csv.gz", [*icu_ids, *units, *times, (discharge.time - admission.time) / DAY]
    # MIMIC-IV keeps only each result's last version.
    last_versions = {
        (event.id or event.time, event.variable): event
        for event in events
        if isinstance(event, Observation)
    }
    for result in last_versions.values():
        times = [_mimic_time(result.time), _mimic_time(result.recorded_at or result.time)]
        value = result.millionths / MILLION
        cells = [value, value, catalogue[result.variable].unit]
        if result.sender == "lab":
            item = _LAB_ITEM[result.variable]
            yield "hosp/labevents.csv.gz", [*hospital_ids, item, *times, *cells]
        else:
            item = _CHART_ITEM[result.variable]
            yield "icu/chartevents.csv.gz", [*icu_ids, "", *times, item, *cells, 0]
    finals = [event for event in events if isinstance(event, Culture) and event.status == "final"]
    for index, culture in enumerate(finals):
        specimen_id = number * 1000 + index
        drawn = [_mimic_time(culture.time, date_only=True), _mimic_time(culture.time)]
        stored = [
            _mimic_time(culture.recorded_at, date_only=True),
            _mimic_time(culture.recorded_at),
        ]
        row = [*hospital_ids, specimen_id, *drawn, BLOOD_CULTURES[0], *stored]
        for organism in culture.organisms or [""]:
            yield (
                "hosp/microbiologyevents.csv.gz",
                [*row, "Blood Culture, Routine", organism.upper()],
            )
