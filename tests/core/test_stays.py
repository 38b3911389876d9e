"""Stays from movements, merges of identifiers, and cultures that arrive in parts."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsiwatch import load
from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.cultures import UNNAMED_GROWTH, CultureRule, Labeller
from bsiwatch.clinical.events import (
    UNDATED,
    Culture,
    Demographics,
    Merge,
    Movement,
    Observation,
    Patient,
    parse_event,
)
from bsiwatch.clinical.identity import survivors
from bsiwatch.clinical.stays import resolve_stays
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.clinical.wire import event_to_json
from tests.support.events import vitals

A, B, C = (Patient("H", name) for name in "abc")
START = parse_time("2026-03-02T00:00:00Z")


def move(hour, kind, place, bed=None, entered=None, **more):
    recorded = START + (hour if entered is None else entered) * HOUR
    icu = place.endswith("ICU")
    return Movement(
        A, START + hour * HOUR, "v", kind, icu, place, bed, recorded_at=recorded, **more
    )


def spells(*events):
    return [
        (
            came.stay,
            came.location,
            came.bed,
            (came.time - START) // HOUR,
            end and (end - START) // HOUR,
        )
        for came, end, *_ in resolve_stays(events)
    ]


JOURNEY = (
    move(1, "admit", "Ward"),
    move(3, "transfer", "MICU", "1"),
    move(5, "transfer", "MICU", "2"),
    move(6, "update", "MICU", "3"),
    move(8, "transfer", "SICU", "9"),
    move(10, "transfer", "Ward"),
    move(12, "transfer", "MICU", "1"),
    move(14, "discharge", "MICU"),
    move(20, "update", "MICU", "1"),
)


@settings(derandomize=True, max_examples=40)
@given(st.permutations(JOURNEY))
def test_each_spell_in_a_unit_is_one_stay_in_any_order_of_arrival(events):
    assert spells(*events, *events) == [
        ("v", "MICU", "3", 3, 8),
        ("v/2", "SICU", "9", 8, 10),
        ("v/3", "MICU", "1", 12, 14),
    ]
    assert [stay.in_care_since() - START for stay in resolve_stays(events)] == [
        hours * HOUR for hours in (3, 3, 3)
    ]


def test_cancellations_undo_an_admit_a_transfer_and_a_discharge():
    admit, out = move(1, "admit", "MICU", "1"), move(3, "transfer", "Ward")
    left, still_in = move(3, "discharge", "MICU"), [("v", "MICU", "1", 1, None)]
    assert spells(admit, move(2, "admit", "MICU", cancelled=True), admit) == []
    assert spells(admit, out, move(4, "transfer", "MICU", "1", cancelled=True), out) == still_in
    undo = move(4, "discharge", "MICU", cancelled=True)
    assert spells(admit, left, undo, left) == still_in
    again = move(3, "discharge", "MICU", entered=5)
    assert spells(admit, left, undo, again) == [("v", "MICU", "1", 1, 3)]


def test_a_cancellation_sent_twice_undoes_only_one_transfer():
    events = [move(1, "admit", "Ward"), move(2, "transfer", "MICU", "1"), move(3, "transfer", "OR")]
    events += [move(hour, "transfer", "MICU", "1", cancelled=True) for hour in (4, 5)]
    assert spells(*events) == [("v", "MICU", "1", 2, None)]


def test_a_second_admit_or_discharge_corrects_the_first():
    events = [move(1, "admit", "MICU"), move(2, "admit", "MICU"), move(5, "discharge", "MICU")]
    assert spells(*events, move(7, "discharge", "MICU")) == [("v", "MICU", None, 2, 7)]


def test_an_update_places_a_patient_who_was_there_before_the_feed_began():
    events = [move(4, "update", "MICU", "1"), move(6, "update", "MICU", "1")]
    assert spells(*events, move(7, "transfer", "MICU", "2")) == [("v", "MICU", "2", 4, None)]


def test_a_stay_of_unknown_age_is_not_scored_until_demographics_come(catalogue):
    admit = move(1, "admit", "MICU")._replace(patient=Patient("", "p1"))
    assert math.isnan(resolve_stays([admit])[0].age_years(START))
    events = [event_to_json(admit, catalogue), *vitals("p1", "2026-03-02T02:00:00Z")]
    scorer = load()
    withheld = scorer.score(events)
    assert (withheld.status, withheld.risk) == ("not_eligible", None)
    assert "age" in withheld.reason
    born = Demographics(admit.patient, UNDATED, "male", "1958-03-14")
    assert scorer.score([*events, event_to_json(born, catalogue)]).status == "scored"


def test_late_demographics_do_not_replace_newer_ones():
    new, old = Demographics(A, START + 1, None, "1960"), Demographics(A, START, "male", "1950")
    (stay,) = resolve_stays([new, move(1, "admit", "MICU"), old])
    assert (stay.admission.sex, stay.admission.birth_date) == ("male", "1960")


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([(A, B), (B, C)], {A: C, B: C}),
        ([(A, B), (A, B), (B, A), (A, A)], {A: B}),
        ([(A, B), (A, C)], {A: C, B: C}),
        ([(A, B), (B, C), (C, A)], {A: C, B: C}),
    ],
)
def test_merges_survive_chains_repeats_and_cycles(pairs, expected):
    assert survivors(Merge(old, START, new) for old, new in pairs) == expected


def test_a_chart_has_what_came_for_a_retired_identifier_before_and_after_the_merge():
    early, late = (Observation(A, START + n * HOUR, "heart_rate", 80_000_000) for n in (1, 2))
    (chart,) = build_charts([move(0, "admit", "MICU"), early, Merge(A, START, B), late])
    assert (chart.patient, chart.stays[0].admission.patient, len(chart.changes)) == (B, B, 2)


def test_the_new_events_survive_json(catalogue):
    events = [
        Merge(A, START, Patient("", "b"), "adt"),
        Demographics(A, UNDATED, "female", "1958-03"),
        move(1, "transfer", "MICU", "7", cancelled=True, account="x"),
        Culture(A, START, "s", "final", (), part="aerobic"),
    ]
    assert [parse_event(event_to_json(each, catalogue), catalogue) for each in events] == events


@pytest.mark.parametrize(
    ("parts", "label"),
    [
        ([("final", "Escherichia coli"), ("final", None)], "pathogen"),
        ([("final", "Escherichia coli"), ("final", "Micrococcus")], "pathogen"),
        ([("preliminary", UNNAMED_GROWTH), ("final", "Micrococcus")], "contaminant_only"),
        ([("preliminary", UNNAMED_GROWTH), ("final", None)], "unknown_organism"),
        ([("preliminary", None), ("final", None)], "pending"),
        ([("pending", None), ("final", None)], "negative"),
        ([("retracted", "Escherichia coli"), ("final", None)], "negative"),
    ],
)
def test_the_parts_of_a_specimen_add_up(parts, label):
    cultures = [
        Culture(A, START, "s", status, (name,) if name else (), part=str(number))
        for number, (status, name) in enumerate(parts)
    ]
    assert [each.label for each in Labeller(CultureRule()).specimens(cultures)] == [label]


@given(st.permutations(range(4)))
def test_a_reused_specimen_number_does_not_replace_an_earlier_culture(order):
    later = START + 72 * HOUR
    versions = [
        Culture(A, START - HOUR // 2, "s", "pending", ()),
        Culture(A, START, "s", "final", ("Escherichia coli",), START + 20 * HOUR),
        Culture(A, later, "s", "final", ("Micrococcus luteus",), later + 20 * HOUR),
        Culture(A, later + 2 * HOUR, "s", "corrected", (), later + 30 * HOUR),
    ]
    specimens = Labeller(CultureRule()).specimens(versions[index] for index in order)
    assert [specimen.label for specimen in specimens] == ["pathogen", "negative"]
