"""Real performance, on archives small enough to check by hand."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.events import Admission, Culture, Discharge, Merge, Patient, known_at
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.evaluation.shadow import labelling as reasons
from bsiwatch.evaluation.shadow.assessment import assess_performance
from bsiwatch.evaluation.shadow.labelling import ArchiveSnapshot
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.microbiology import FEED_DOWN, UNSETTLED
from bsiwatch.scoring.eligibility import SCORED, TOO_EARLY
from tests.support.archives import (
    START,
    add,
    add_events,
    add_model,
    daily_results,
    hour_rows,
    write_ward,
)

ONE = Patient("", "p1")
ADMISSION = Admission(ONE, START, "s1", "female", age=60)
NOW = START + 40 * DAY


def culture(hour, *organisms, status="final", days_later=2, patient=ONE):
    drawn = START + hour * HOUR
    return Culture(patient, drawn, f"bc{hour}", status, organisms, drawn + days_later * DAY)


def grew(hour, **fields):
    return culture(hour, "Escherichia coli", **fields)


@pytest.fixture
def label_scores(tmp_path):
    def build(events, hours=60, now=NOW, feed=range(41), risks=None, verdicts=None, **model):
        archive = Archive.create(tmp_path / str(len(list(tmp_path.iterdir()))))
        add_events(archive, sorted([ADMISSION, *events, *daily_results(feed)], key=known_at))
        add_model(archive, "m", **model)
        risks = np.full(hours, 0.1) if risks is None else risks
        add(archive, hours=hour_rows("m", ADMISSION, risks, verdicts=verdicts))
        return ArchiveSnapshot(archive, now, CultureRule()).label_scores("m", 10)

    return build


def runs(scores):
    """Return each run of hours as (length, its label or the reason that it is excluded)."""
    marks = scores.logged.truth.labels.astype(object)
    for reason, mask in scores.exclusions.items():
        marks[mask] = reason
    ends = [*np.flatnonzero(marks[1:] != marks[:-1]) + 1, len(marks)]
    return list(zip(np.diff(ends, prepend=0).tolist(), marks[np.array(ends) - 1], strict=True))


def test_the_day_before_a_pathogen_is_positive_and_revisions_are_followed(label_scores):
    assert runs(label_scores([grew(40)])) == [(16, False), (24, True), (20, reasons.INSIDE_EPISODE)]
    contaminant = culture(40, "Staphylococcus epidermidis", status="corrected", days_later=30)
    assert runs(label_scores([grew(40), contaminant])) == [(60, False)]
    assert runs(label_scores([grew(40), contaminant], now=START + 20 * DAY))[1] == (24, True)
    pending = culture(40, status="preliminary")
    assert runs(label_scores([pending])) == [
        (16, False),
        (24, reasons.UNKNOWN_CULTURE),
        (20, False),
    ]


def test_a_merge_brings_its_cultures_and_a_late_discharge_ends_the_hours(label_scores):
    twin = Patient("lab", "p1")
    assert runs(label_scores([grew(40, patient=twin)])) == [(60, False)]
    left = Discharge(ONE, START + 30 * HOUR, "s1")
    merged = label_scores([grew(40, patient=twin), Merge(twin, START + DAY, ONE), left])
    assert runs(merged) == [(16, False), (14, True), (30, reasons.NOT_IN_ICU)]


def test_no_hour_is_judged_until_eight_days_on_even_if_growth_is_in(label_scores):
    now = START + 8 * DAY + 20 * HOUR
    assert runs(label_scores([], now=now)) == [(20, False), (40, UNSETTLED)]
    assert runs(label_scores([grew(40)], now=now)) == [
        (16, False),
        (4, reasons.PARTIAL_EPISODE),
        (40, UNSETTLED),
    ]


def test_an_uncultured_hour_is_negative_only_while_the_feed_was_live(label_scores):
    assert runs(label_scores([], feed=[])) == [(60, FEED_DOWN)]
    assert runs(label_scores([], feed=range(1, 41))) == [(24, FEED_DOWN), (36, False)]
    broken = [*range(10), *range(17, 41)]
    assert runs(label_scores([], 500, feed=broken)) == [(24, False), (384, FEED_DOWN), (92, False)]
    orders = [culture(24 * day, status="pending", patient=Patient("", "x")) for day in range(39)]
    assert runs(label_scores(orders, feed=[])) == [(60, FEED_DOWN)]


def test_a_bundle_is_judged_on_its_population_after_its_cutoff(label_scores):
    assert runs(label_scores([], cutoff="2026-03-03")) == [(60, reasons.BEFORE_CUTOFF)]
    verdicts = [TOO_EARLY] * 48 + [SCORED] * 12
    scores = label_scores([], cutoff="2026-03-02", verdicts=verdicts)
    assert runs(scores) == [(48, reasons.NOT_ELIGIBLE), (12, False)]


def test_alerts_are_the_rule_s_over_every_logged_hour(label_scores):
    drawn = culture(30, status="pending", days_later=0)
    scores = label_scores([drawn, culture(30)], risks=np.full(90, 0.9), feed=range(1, 41))
    assert np.flatnonzero(scores.logged.alerted).tolist() == [1, 25, 54, 78]
    assert scores.included.alerted.sum() == 3


def test_the_draw_is_judged_at_the_bundle_s_lead(label_scores):
    rows = label_scores([culture(20), grew(50)], question="culture", lead_hours=12).included
    assert rows.truth.icu_hours[rows.drawn].tolist() == [8, 38]
    assert rows.grew[rows.drawn].tolist() == [False, True]


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    archive = Archive.create(tmp_path_factory.mktemp("archive"))
    models = {"fair": 1.0, "good": 3.0, "twin": 1.0, "blind": -0.5}
    return archive, *write_ward(archive, 120, 5, models)


def test_the_figures_are_scikit_learn_s_and_the_comparison_is_paired(ward):
    archive, now, labels, risks = ward
    report = assess_performance(archive, now, "fair", ["good", "twin", "blind"], CultureRule())
    champion = report.bundles[0]
    scored = ~np.isnan(risks["fair"])
    cultured = np.repeat(np.arange(120) % 5 < 2, 48)
    for population, rows in (
        (champion.all_patients, np.ones_like(cultured)),
        (champion.cultured_patients, cultured),
    ):
        truth = labels[rows]
        risk = np.nan_to_num(risks["fair"][rows])
        assert [population.hourly[name] for name in ("auroc", "auprc", "brier")] == pytest.approx(
            [
                roc_auc_score(truth, risk),
                average_precision_score(truth, risk),
                brier_score_loss(truth[scored[rows]], risk[scored[rows]]),
            ],
            abs=5e-5,
        )
        for name in ("sensitivity", "ppv", "median_lead_hours", "alerts_per_100_patient_days"):
            low, high = population.alerts[f"{name}_interval"]
            assert low <= population.alerts[name] <= high
    verdicts = [comparison.verdict for comparison in report.comparisons]
    assert verdicts == ["better", "no_clear_difference", "worse"]
    gain = (
        roc_auc_score(labels, np.nan_to_num(risks["good"])) - champion.all_patients.hourly["auroc"]
    )
    assert report.comparisons[0].differences["auroc"] == pytest.approx(gain, abs=1e-4)
    assert ("good", "challenger", "versus_champion", "auroc") in [
        headline[:4] for headline in report.headlines()
    ]
    assert "patient-" not in report.model_dump_json().replace("patient-days", "")


def test_few_episodes_and_new_bundles_give_no_figure_and_no_small_count(ward):
    archive, *_ = ward
    report = assess_performance(archive, START + 20 * DAY, "fair", ["good", "new"], CultureRule())
    champion, _, new = report.bundles
    assert champion.all_patients.hourly["patients"] > 10
    assert not champion.enough
    assert set(champion.all_patients.alerts.values()) == {None}
    assert champion.at_draw["positive_patients"] is None
    assert new.notes == ["It has no hourly score in the archive yet."]
    assert [(comparison.verdict, comparison.episodes) for comparison in report.comparisons] == [
        ("too_few_episodes", None)
    ] * 2
    assert report.headlines() == []
