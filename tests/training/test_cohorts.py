import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.events import Admission, Culture, Discharge, Observation, Patient, known_at
from bsiwatch.clinical.times import DAY, HOUR, end_of_hour
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.microbiology import UNSETTLED
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch.simulation.tables import write_tables
from bsiwatch.simulation.ward import simulate_stays
from bsiwatch.windows.timeline import Span, Timeline
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.selection import Criteria
from bsiwatch_training.cohorts.split import split_patients
from bsiwatch_training.cohorts.study import Study
from tests.support.archives import START, add_events, daily_results
from tests.support.events import admission, at, discharge
from tests.support.physionet import write_stays
from tests.support.processes import Service, run


def study_of(path, catalogue):
    return Study(open_source(path, ReadOptions(catalogue)), ReadOptions(catalogue), CultureRule())


@pytest.fixture
def select(tmp_path, catalogue):
    def selection(events, **criteria):
        (tmp_path / "events.ndjson").write_text("\n".join(map(json.dumps, events)))
        return study_of(tmp_path / "events.ndjson", catalogue).select(Criteria(**criteria))

    return selection


def culture(hour, *organisms):
    fields = {"specimen": str(hour), "status": "final", "organisms": list(organisms)}
    return {"type": "culture", "patient": "p1", "time": at(hour), **fields}


def label_string(selection):
    """Return a character for each hour: + if positive, - if negative, and . if excluded."""
    return "".join(
        "".join(np.where(outcomes.used, np.where(outcomes.labels, "+", "-"), "."))
        for outcomes in selection.hours
    )


def test_a_culture_after_discharge_counts_within_the_horizon(select):
    selection = select([admission(), discharge("p1", at(54)), culture(75.5, "E. coli")])
    assert label_string(selection) == "---+++"


def test_care_runs_across_an_absence_of_up_to_a_day(select):
    def stays(back):
        later = [admission(time=at(back), stay="s2"), discharge("p1", at(52), "s2")]
        return select([admission(), discharge("p1", at(10)), *later])

    assert (label_string(stays(34)), stays(34).stay_counts()) == ("----", (1, 0))
    assert stays(34.5).stay_counts() == (0, 0)


def test_a_stay_whose_start_is_assumed_is_left_out(select):
    step = {"type": "movement", "patient": "p1", "visit": "v", "icu": True}
    person = {"type": "demographics", "patient": "p1", "time": at(0), "birth_date": "1958"}
    end = step | {"kind": "discharge", "time": at(52)}
    admitted, seen = (
        select([person, step | {"kind": kind, "time": at(0)}, end]) for kind in ("admit", "update")
    )
    assert (admitted.stay_counts(), seen.stay_counts()) == ((1, 0), (0, 0))
    assert seen.excluded == {"the start of ICU care is not known": 4}


def test_hourly_eligibility_ignores_cultures_and_can_be_set(select):
    events = [admission(), culture(3, "E. coli"), discharge("p1", at(51))]
    assert (select(events).stay_counts(), label_string(select(events))) == ((1, 0), "...")
    assert label_string(select(events, after_hours=1))[:4] == "++.."
    assert select(events, min_age=70).stay_counts() == (0, 0)


def test_an_archive_has_outcomes_only_where_every_culture_must_have_been_reported(
    tmp_path, catalogue
):
    patient = Patient("", "p1")
    stay = [
        Admission(patient, START, "s", "male", age=50),
        Discharge(patient, START + 5 * DAY, "s"),
    ]
    grew = Culture(patient, START + 4 * DAY, "bc", "final", ("E. coli",), START + 5 * DAY)
    archive = Archive.create(tmp_path)
    add_events(archive, sorted([*stay, grew, *daily_results(range(11))], key=known_at))
    early = study_of(tmp_path, catalogue)
    assert label_string(early.select(Criteria())) == "." * 72
    assert early.select(Criteria("culture")).excluded == {UNSETTLED: 1}
    add_events(archive, daily_results([11, 12]))
    later = study_of(tmp_path, catalogue)
    assert label_string(later.select(Criteria())) == "-" * 24 + "+" * 24 + "." * 24
    assert later.select(Criteria("culture")).stay_counts() == (1, 1)


def test_the_last_day_of_an_open_stay_has_no_outcome_yet(select):
    assert label_string(select([admission(), culture(74.5)])) == "---" + "." * 24


@pytest.mark.parametrize("lead", [0, 12, 24])
def test_a_culture_window_ends_before_its_lead(select, lead):
    events = [admission(), culture(60.5), culture(70, "S. epidermidis"), culture(80.5, "E. coli")]
    selection = select([*events, culture(90, "E. coli")], question="culture", lead_hours=lead)
    assert label_string(selection) == "-+"
    leads = [outcomes.event_hour[0] - outcomes.span.hours.stop for outcomes in selection.hours]
    assert leads == [lead + 0.5] * 2
    assert select([*events, culture(47)], question="culture").stay_counts() == (0, 0)


@settings(max_examples=25)
@given(seed=st.integers(0, 999), hour=st.integers(0, 11))
def test_nothing_recorded_after_a_window_changes_it(catalogue, scorer, seed, hour):
    events = next(simulate_stays(catalogue, 1, 20_000 * DAY, 20_001 * DAY, seed))
    last = events[0].time // HOUR + hour

    def window(events):
        (chart,) = build_charts(events)
        span = Span(chart, chart.stays[0], range(events[0].time // HOUR, last + 30))
        return Timeline(scorer.builder, [span]).windows(np.array([hour]))

    def is_later(event):
        return isinstance(event, Observation) and known_at(event) > end_of_hour(last)

    changed = [
        event._replace(millionths=event.millionths * 2) if is_later(event) else event
        for event in events
    ]
    changed += [
        event._replace(status="retracted", recorded_at=end_of_hour(last) + 1)
        for event in events
        if isinstance(event, Observation) and not is_later(event)
    ]
    np.testing.assert_array_equal(window(changed), window(events))


def test_a_dated_source_is_tested_on_its_latest_patients(ward, catalogue, scorer):
    study = study_of(ward, catalogue)
    cohort = Cohort(study.select(Criteria()), scorer.builder)
    split = split_patients(study, cohort.selection, 0)
    fitted = cohort.truth[split.training_rows(cohort)]
    tested = cohort.truth[cohort.rows_of(split.tested)]
    assert not set(fitted.patients) & set(tested.patients)
    assert fitted.hours.max() + 24 < tested.hours.min()
    assert 0.25 < tested.count()[0] / len(cohort.patients) < 0.35
    folds = cohort.folds(5, np.random.default_rng(0))
    counts = np.array([cohort.truth[folds == fold].count() for fold in range(5)])
    assert counts.sum(axis=0).tolist() == list(cohort.truth.count())
    assert np.ptp(counts[:, 1]) <= 1


def test_both_simulated_layouts_give_one_cohort(tmp_path, catalogue):
    flows = []
    for layout in ("site", "mimic-iv"):
        write_tables(tmp_path / layout, 120, layout)
        study = study_of(tmp_path / layout, catalogue)
        assert (study.source.skipped, study.source.dated) == ({}, layout == "site")
        assert "Simulated" in study.source.credit
        flows.append([study.select(Criteria(name)).flow() for name in ("hourly", "culture")])
    assert flows[0] == flows[1]
    assert flows[0][0][0]["count"] == 120


def test_sepsis_controls_have_their_cases_icu_hour(tmp_path, catalogue, scorer):
    study = study_of(write_stays(tmp_path / "stays", 150), catalogue)
    truth = Cohort(study.select(Criteria("culture", 12)), scorer.builder).truth
    cases = np.sort(truth.icu_hours[truth.labels])
    controls = np.sort(truth.icu_hours[~truth.labels])
    assert len(cases) > 5
    np.testing.assert_array_equal(cases.repeat(10), controls)
    assert len(set(truth.patients)) == len(truth.patients)


def test_the_mimic_demo(shared_data, folder):
    demo = shared_data / "mimic-iv-demo"
    summary = json.loads(run("cohort", demo, "--question", "culture", "--json").stdout)
    assert {"step": "With one after hour 48", "count": 24} in summary["steps"]
    assert list(summary.items())[-2:] == [("included", 8), ("positive", 0)]
    assert "3839809" in summary["specimens"]["pathogen"]
    assert "9326769" in summary["specimens"]["unknown_organism"]
    assert summary["specimens"]["no_time"]["1704201"] == "pathogen"
    refusal = run("train", demo, "--out", folder / "bundle").stderr.splitlines()[-1]
    assert "too few positives" in refusal
    assert "at least 20 are needed to fit and 10 to test" in refusal

    assert run("score", demo, "--out", folder / "scores.csv").returncode == 0
    rows = list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))
    with Service(folder, "--clock", "events") as service:
        done = run("replay", demo, "--url", service.url, "--key", service.key, "--json")
        assert json.loads(done.stdout)["rejected"] == {}
        logged = {
            (score["stay"], score["at"]): score
            for patient in {row["patient"] for row in rows}
            for score in service.get(patient, "history", official=True)["scores"]
        }
    assert len({row["stay"] for row in rows}) == 140
    assert {row["status"] for row in rows} == {"scored", "insufficient_data", "known_bsi"}
    assert len(logged) == len(rows)
    for row in rows:
        score = logged[row["stay"], row["at"]]
        assert score["status"] == row["status"]
        assert (score["risk"] or 0) == pytest.approx(float(row["risk"] or 0), abs=1e-6)
