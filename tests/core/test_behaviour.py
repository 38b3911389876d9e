"""The behaviour check, and how the shipped and released bundles behave."""

import math

import numpy as np
import pytest

import bsiwatch
from bsiwatch.clinical.site_map import read_site_map
from bsiwatch.errors import BsiwatchError
from bsiwatch.evaluation.behaviour.check import check_behaviour
from bsiwatch.evaluation.behaviour.variants import Variants
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch.windows.builder import WindowBuilder
from bsiwatch.windows.timeline import Span, Timeline
from bsiwatch_export.probes import probe_windows
from tests.support.bundles import RELEASED_BUNDLE
from tests.support.events import admission, at, observation, vitals

OWN_VARIABLE = """[variables.ferritin]
label = "Ferritin"
kind = "lab"
unit = "ug/L"
low = 0
high = 100000
"""


def a_day(*labs, **values):
    return [admission(), *(e for h in range(24) for e in vitals(time=at(h), **values)), *labs]


def lab(variable, value, catalogue):
    return observation("p1", at(22), variable, value, unit=catalogue[variable].unit)


def failed(behaviour):
    return {finding.name for finding in behaviour.findings if not finding.passed}


@pytest.mark.parametrize("name", ["sepsis-stand-in", "bacteremia-labs"])
def test_the_shipped_bundles_pass(name):
    assert failed(check_behaviour(bsiwatch.load(name))) == set()


def test_the_stand_in_passes_on_real_windows(scorer, real_stays):
    source = open_source(real_stays, ReadOptions(scorer.catalogue))
    spans = [Span(c, c.stays[0], source.hours(c, c.stays[0])) for c in source.charts()]
    timeline = Timeline(scorer.builder, spans)
    behaviour = check_behaviour(scorer, timeline.windows(np.arange(0, len(timeline), 4)))
    assert failed(behaviour) == set()
    assert behaviour.findings[0].value < 0.001


@pytest.mark.parametrize(
    ("variable", "fault", "expected"),
    [
        ("bun", lambda values, ages: -np.nan_to_num(values) / 100, "Direction"),
        ("calcium", lambda values, ages: -0.5 * ~np.isnan(values), "Ordering"),
        ("heart_rate", lambda values, ages: 0.2 * (ages == 0), "Charting pace"),
        ("lactate", lambda values, ages: -2.0 * (values > 14.9), "A very high lactate alone"),
    ],
)
def test_each_planted_fault_is_found(variable, fault, expected):
    scorer = bsiwatch.load()
    column, sound = scorer.builder.variables.index(variable), scorer.logits
    scorer.logits = lambda w: sound(w) + fault(w.values[:, column, -1], w.ages[:, column, -1])
    assert expected in failed(check_behaviour(scorer))


def test_altered_windows_are_what_they_claim(scorer, catalogue):
    variants, random = Variants(scorer.builder, catalogue), np.random.default_rng(0)
    windows = probe_windows(scorer.builder, catalogue)
    milder, worse, extent = variants.worsened(windows, random)
    normal = variants.normal(windows, random)
    for column, name in enumerate(scorer.builder.measured):
        variable = catalogue[name]
        low, high = np.float32(variable.normal)
        before, after = milder.values[:, column, -1], worse.values[:, column, -1]
        rose, fell = (before >= high) & (after >= before), (before <= low) & (after <= before)
        if variable.bad:
            assert ((rose & ("high" in variable.bad)) | (fell & ("low" in variable.bad))).all()
            assert variable.low - 1e-3 <= after.min() < after.max() <= variable.high + 1e-3
            assert extent[:, column].max() > 0.8
        if variable.kind != "vital":
            assert low - 1e-4 <= np.nanmin(normal.values[:, column])
            assert 0.1 < np.isnan(normal.values[:, column, -1]).mean() < 0.3
            assert np.nanmax(normal.values[:, column]) <= high + 1e-4
    np.testing.assert_array_equal(milder.ages, worse.ages)


def test_the_stand_in_reads_results_and_not_orders(scorer, catalogue):
    well = scorer.score(a_day()).risk
    normal = {"ph": 7.4, "paco2": 40, "base_excess": 0, "lactate": 0.8, "bilirubin": 0.6}
    assert scorer.score(a_day(*(lab(*each, catalogue) for each in normal.items()))).risk < 2 * well
    lactates = [scorer.score(a_day(lab("lactate", v, catalogue))).risk for v in (0.8, 4, 15)]
    assert lactates == sorted(lactates)
    labs = (lab("lactate", 6, catalogue), lab("wbc", 0.3, catalogue))
    assert scorer.score(a_day(*labs, temperature=34, heart_rate=135, map=52)).risk > 10 * well
    pushes = scorer.score(a_day(labs[1], temperature=34)).attributions
    assert min(pushes["wbc"], pushes["temperature"]) > 0.1


def test_an_unavailable_variable_is_averaged_out_until_it_has_a_value(scorer, catalogue, tmp_path):
    (tmp_path / "site.toml").write_text('unavailable = ["fio2", "ph", "sodium"]')
    declared = bsiwatch.load(site_map=tmp_path / "site.toml")
    score = declared.score(a_day())
    assert (score.attributions["fio2"], score.attributions["ph"]) == (0, 0)
    assert score.risk > scorer.score(a_day()).risk
    total = score.base_logit + sum(score.attributions.values())
    assert total == pytest.approx(math.log(score.risk / (1 - score.risk)), abs=1e-4)
    sent = a_day(lab("fio2", 100, catalogue), lab("ph", 7.1, catalogue))
    assert declared.score(sent) == scorer.score(sent)


def test_a_released_bundle_gives_the_same_risks_and_fails_the_check(tmp_path):
    (tmp_path / "site.toml").write_text('unavailable = ["ph"]')
    for site_map in (None, tmp_path / "site.toml"):
        released = bsiwatch.load(RELEASED_BUNDLE, site_map)
        risks = [
            released.score([admission(), *vitals(time=at(50), **values)]).risk
            for values in ({}, {"temperature": 39.7, "heart_rate": 138})
        ]
        assert risks == pytest.approx([0.0225021, 0.0455196], abs=1e-6)
        assert released.averaged_out == ()
    assert "Direction" in failed(check_behaviour(released))


def test_a_site_gives_its_own_variable_a_normal_range_and_a_bad_side(tmp_path):
    (tmp_path / "site.toml").write_text(OWN_VARIABLE + 'normal = [30, 300]\nbad = ["high"]')
    catalogue = read_site_map(tmp_path / "site.toml").catalogue()
    variants = Variants(WindowBuilder({"sodium": 48, "ferritin": 48}), catalogue)
    assert (list(variants.directed), list(variants.ordered)) == ([1], [0, 1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('bad = ["high"]', "need normal"),
        ("normal = [300, 30]", "must lie within"),
        ('normal = [0, 300]\nbad = ["low"]', "no value lies on that side"),
        ("normal = [30, 300]\nassumed_rise = 0.5", "needs bad"),
    ],
)
def test_ranges_that_make_no_sense_are_refused(tmp_path, text, words):
    (tmp_path / "site.toml").write_text(OWN_VARIABLE + text)
    with pytest.raises(BsiwatchError, match=words):
        read_site_map(tmp_path / "site.toml")
