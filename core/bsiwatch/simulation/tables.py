"""The simulated ward as files: site tables, or the tables of MIMIC-IV."""

import csv
import gzip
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
# The first item of each variable, which is in its catalogue unit.
_CHART_ITEM = {code.variable: item for item, code in reversed(CHART_ITEMS.items())}
_LAB_ITEM = {code.variable: item for item, code in reversed(LAB_ITEMS.items())}
_iso = lru_cache(maxsize=256)(format_time)


def write_tables(
    out: Path,
    stays: int,
    layout: Literal["site", "mimic-iv"],
    seed: int = 0,
    on_stay: Callable[[], None] = lambda: None,
) -> Counter[str]:
    """Returns the rows of each file. Beds fill side by side, for about a year."""
    catalogue = load_catalogue()
    beds = -(-stays // _STAYS_PER_BED)
    headers, rows_of = (
        (_SITE_HEADERS, _site_rows) if layout == "site" else (_MIMIC_HEADERS, _mimic_rows)
    )
    every = simulate_stays(catalogue, beds, _START, _START + 3650 * DAY, seed, -(-stays // beds))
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
        for number, events in enumerate(islice(every, stays)):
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
    person = [admission.birth_date, admission.sex, admission.location, admission.bed]
    yield (
        "stays.csv",
        [
            patient,
            admission.stay,
            _iso(admission.time),
            _iso(discharge.time),
            *person,
            discharge.disposition,
        ],
    )
    for event in events:
        if isinstance(event, Observation):
            value = [event.variable, event.millionths / MILLION, catalogue[event.variable].unit]
            version = [event.recorded_at and _iso(event.recorded_at), event.id, event.status]
            yield "observations.csv", [patient, _iso(event.time), *value, *version]
        elif isinstance(event, Culture):
            times = [_iso(event.time), event.recorded_at and _iso(event.recorded_at)]
            for organism in event.organisms or [""]:
                yield "cultures.csv", [patient, event.specimen, *times, event.status, organism]


def _mimic_rows(number: int, events: list[Event], catalogue: Catalogue) -> Iterator[TableRow]:
    def local(instant: int | None, day_only: bool = False) -> str:
        text = _iso(instant or 0)
        return f"{text[:10]} {'00:00:00' if day_only else text[11:19]}"

    (came, left) = _admission_and_discharge(events)
    ids = [n * 10_000_000 + number for n in (1, 2, 3)]
    age = Stay(came).age_years(came.time)
    year = to_datetime(came.time).year
    yield "hosp/patients.csv.gz", [ids[0], came.sex[0].upper(), age, year, "", ""]
    stay = [came.location, came.location, local(came.time), local(left.time)]
    yield "icu/icustays.csv.gz", [*ids, *stay, (left.time - came.time) / DAY]
    # MIMIC-IV keeps only each result's last version.
    last = {(e.id or e.time, e.variable): e for e in events if isinstance(e, Observation)}
    for each in last.values():
        times = [local(each.time), local(each.recorded_at or each.time)]
        value = [each.millionths / MILLION] * 2 + [catalogue[each.variable].unit]
        if each.sender == "lab":
            yield "hosp/labevents.csv.gz", [*ids[:2], _LAB_ITEM[each.variable], *times, *value]
        else:
            yield (
                "icu/chartevents.csv.gz",
                [*ids, "", *times, _CHART_ITEM[each.variable], *value, 0],
            )
    finals = [e for e in events if isinstance(e, Culture) and e.status == "final"]
    for place, culture in enumerate(finals):
        drawn = [number * 1000 + place, local(culture.time, True), local(culture.time)]
        stored = [local(culture.recorded_at, True), local(culture.recorded_at)]
        for organism in culture.organisms or [""]:
            row = [*ids[:2], *drawn, BLOOD_CULTURES[0], *stored, "Blood Culture, Routine"]
            yield "hosp/microbiologyevents.csv.gz", [*row, organism.upper()]
