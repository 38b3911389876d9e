"""Sequences of messages that must never take a patient off the board, or lose their growth."""

import pytest

from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.events import parse_event
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.stays import open_stay
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from tests.support.events import admission, at, discharge
from tests.support.messages import labels, obx, oru, segment, v2, v2_time

START = parse_time(at(0))
MICU = "MICU^^4"


def time(hours):
    return None if hours is None else v2_time(START + round(hours * HOUR))


def adt(trigger, hour, place=MICU, visit="V1", patient="p", since=0, left=None, **more):
    segments = [
        segment("EVN", f2=time(hour), f6=time(more.get("happened", hour))),
        segment("PID", f3=patient, f7="1958", f8="F", f18=more.get("account")),
        *([segment("MRG", **more["mrg"])] if "mrg" in more else []),
        segment(
            "PV1", f2="I", f3=place, f19=visit, f44=time(since), f45=more.get("f45", time(left))
        ),
    ]
    return v2(f"ADT^{trigger}", *segments)


@pytest.fixture
def events(catalogue):
    translator = Hl7Translator(SiteMap(icus=["MICU", "SICU"]), catalogue)

    def events(*messages):
        translations = [translator.translate(message.encode())[1] for message in messages]
        assert not any(translation.rejected() for translation in translations)
        return [event for translation in translations for event in translation.events]

    return events


def census(events):
    stays = (open_stay(chart.stays, START + 100 * HOUR) for chart in build_charts(events))
    return {stay.admission.patient.identifier: stay.admission.location for stay in stays if stay}


ADMIT = adt("A01", 0)
MERGE = adt("A40", 10, mrg={"f1": "twin"})
STILL_THERE = {
    "an ED visit is merged in after its discharge": [
        adt("A04", 0, "ED"),
        adt("A01", 6, visit="V2", since=6),
        adt("A03", 6.5, "ED", left=6.5),
        adt("A42", 10, visit="V2", mrg={"f5": "V1"}),
    ],
    "the first visit goes on after a long second one": [
        ADMIT,
        adt("A01", 30, visit="V2", since=30),
        adt("A03", 60, visit="V2", since=30, left=60),
        adt("A08", 65),
    ],
    "an admit brings the patient back": [ADMIT, adt("A02", 50, "OR"), adt("A01", 52)],
    "EVN-6 only repeats PV1-44": [
        adt("A04", 0, "ED"),
        adt("A02", 1, "ED^2"),
        adt("A01", 6, happened=0),
    ],
    "a cancelled transfer was only an update": [
        adt("A01", 0, "WARD"),
        adt("A02", 1),
        adt("A08", 50, "WARD"),
        adt("A12", 51),
    ],
    "a cancellation names the ward": [ADMIT, adt("A02", 50, "WARD"), adt("A12", 51, "WARD")],
    "the first word is a cancelled discharge": [adt("A13", 51)],
    "an update still carries a cancelled discharge": [
        ADMIT,
        adt("A03", 50, left=50),
        adt("A13", 51, left=50),
        adt("A08", 52, left=50),
    ],
    "an update takes back its own discharge": [ADMIT, adt("A08", 50, left=50), adt("A08", 51)],
    "an update names no real place": [ADMIT, adt("A08", 50, "UNKNOWN")],
    "the survivor's own visit is cancelled after a merge": [
        adt("A01", 0, visit="V2", patient="twin"),
        adt("A01", 5, since=5),
        MERGE,
        adt("A11", 11, since=5),
    ],
}
GONE = {
    "the discharge lacks PV1-19": [
        adt("A01", 0, account="A"),
        adt("A03", 9, visit=None, account="A"),
    ],
    "the admit lacks PV1-19": [adt("A01", 0, visit=None, account="A"), adt("A03", 9, account="A")],
    "a new visit number moves them": [ADMIT, adt("A06", 60, "WARD", visit="V2")],
    "the discharge is dated before the last move": [
        ADMIT,
        adt("A02", 55, "MICU^^9"),
        adt("A03", 60, left=48),
    ],
    "the discharge has only a date": [ADMIT, adt("A03", 60, f45="20260304")],
    "a merged duplicate is never closed": [
        ADMIT,
        adt("A01", 1, visit="V2", patient="twin", since=1),
        MERGE,
        adt("A03", 60, left=60),
    ],
}


@pytest.mark.parametrize("name", STILL_THERE)
def test_the_patient_stays_on_the_board(events, name):
    assert census(events(*STILL_THERE[name])) == {"p": "MICU"}


@pytest.mark.parametrize("name", GONE)
def test_the_patient_leaves_the_board(events, name):
    assert census(events(*GONE[name][:-1])) == {"p": "MICU"}
    assert census(events(*GONE[name])) == {}


def test_two_records_may_use_one_name_for_their_stays(catalogue):
    merge = {"type": "merge", "patient": "twin", "time": at(80), "into": {"patient": "p1"}}
    sent = [
        admission(time=at(70), location="MICU"),
        admission("twin"),
        discharge("twin", at(9)),
        merge,
    ]
    assert census([parse_event(event, catalogue) for event in sent]) == {"p1": "MICU"}


def test_a_change_of_identifier_that_is_sent_anew_leaves_the_numbers_next_holder_alone(events):
    def change(entered):
        return adt("A47", entered, patient="new", happened=50, mrg={"f1": "p"})

    sent = events(ADMIT, change(50), adt("A01", 70, "SICU", "V9", since=70), change(80))
    assert census(sent) == {"new": "MICU", "p": "SICU"}


def test_moving_an_outpatient_visit_leaves_the_icu_stay_its_results(events):
    result = oru(obx("8867-4", 90, "/min"), patient="p", time=time(20))
    move = adt("A45", 50, "XRAY", "V7", "other", mrg={"f1": "p", "f5": "V7"})
    charts = build_charts(events(ADMIT, adt("A04", 10, "XRAY", "V7", since=10), result, move))
    assert {chart.patient.identifier: chart.changes["count"].sum() for chart in charts} == {
        "p": 1,
        "other": 0,
    }


def culture(code, text, status, hour):
    request = {"f4": "600-7", "f22": time(hour), "f25": status}
    return oru(*([obx(code, text, kind="ST", status=status)] if text else []), request=request)


@pytest.mark.parametrize(
    "later", ["No growth to date", "Susceptibilities to follow", "See comment"]
)
def test_an_interim_report_takes_back_no_growth(events, later):
    sent = events(culture("600-7", "Escherichia coli", "P", 20), culture("600-7", later, "P", 30))
    assert labels(sent) == labels(sent[::-1]) == ["pathogen"]
    assert labels(sent + events(culture("600-7", "No growth", "C", 40))) == ["negative"]


def test_bottles_that_are_reported_apart_add_up_and_are_cancelled_together(events):
    sent = events(culture("17928-3", "E. coli", "F", 20), culture("17934-1", "No growth", "F", 120))
    assert labels(sent) == ["pathogen"]
    assert labels(sent + events(culture("17928-3", "No growth", "C", 130))) == ["negative"]
    assert labels(sent + events(culture("", "", "X", 130))) == ["cancelled"]


def test_a_plus_sign_is_growth(events, scorer):
    (sent,) = events(culture("600-7", "+", "F", 20))
    assert scorer.labeller.organisms.growth(sent.organisms) == ["+"]
