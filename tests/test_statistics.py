import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from lifelines.utils import concordance_index
from sklearn import metrics

import intervals
import verdict as simulation
from forewarn_models.fusion import logit
from forewarn_models.news2 import PARTS, news2
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.calibration import calibration
from forewarn_models.statistics.delong import auc_variance, compare, placements
from forewarn_models.statistics.ranking import ranking, ranking_draws
from forewarn_models.statistics.survival import concordance, kaplan_meier, log_rank, time_dependent_auc
from forewarn_models.statistics.thresholds import choose_thresholds, net_benefit, operating_point
from forewarn_models.statistics.verdict import Evidence, Finding, events_needed, evidence, judge, periods
from forewarn_schemas.recipe import Margins, ThresholdAims
from repeat_exams import repeat_exams

SEEDS, DECIMALS = st.integers(0, 10**6), st.sampled_from([1, 2, 9])


def tied(seed, decimals, count=300):
    rng = np.random.default_rng(seed)
    scores = rng.random(count).round(decimals)
    return Sample.of(rng.integers(0, count // 2, count)), scores, rng.random(count) < 0.1 + 0.5 * scores, rng


@given(SEEDS, DECIMALS, st.sampled_from([300, 5000]))
def test_auc_and_pr_auc_agree_with_scikit_learn(seed, decimals, count):
    sample, scores, events, _ = tied(seed, decimals, count)
    got = ranking(sample, scores, events)
    expected = metrics.roc_auc_score(events, scores), metrics.average_precision_score(events, scores)
    assert (got.auc.value, got.pr_auc.value) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("count", "decimals", "tolerance"), [(300, 1, 1e-6), (300, 9, 1e-6), (8000, 9, 2e-4)])
def test_each_draw_is_a_resample_of_whole_patients(count, decimals, tolerance):
    sample, scores, events, _ = tied(0, decimals, count)
    rows, draws = np.arange(count), ranking_draws(sample, scores, events)
    weights = sample.statistic(rows, rows, np.ones(count), count, lambda sums: sums).astype(int)
    for draw in (1, 500, 1000):
        per_patient = set(zip(sample.patients, weights[:, draw], strict=True))
        assert len(per_patient) == sum(weight for _, weight in per_patient) == len(set(sample.patients))
        again = np.repeat(rows, weights[:, draw])
        expected = [
            measure(events[again], scores[again])
            for measure in (metrics.roc_auc_score, metrics.average_precision_score)
        ]
        assert draws[:, draw] == pytest.approx(expected, abs=tolerance)


def test_hanley_and_mcneils_ratings_give_their_auc():
    """Radiology 143:29 (1982), table 1: 58 normal and 51 abnormal scans, area 0.893, standard error 0.032."""
    scores = np.repeat([1.0, 2, 3, 4, 5] * 2, [33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    events, patients = np.arange(109) >= 58, np.arange(109)
    assert ranking(Sample.of(patients), scores, events).auc.value == pytest.approx(0.893, abs=5e-4)
    assert auc_variance(placements(scores, events), events, patients) ** 0.5 == pytest.approx(0.032, abs=2e-3)


def test_freireichs_remissions_give_the_textbook_figures():
    """Blood 21:699 (1963), 6-MP against placebo: log-rank 16.79, and 0.448 still in remission at 23 weeks."""
    treated = [6, 6, 6, 7, 10, 13, 16, 22, 23, 6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    placebo = [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23]
    times, rows = np.array(treated + placebo, dtype=float), np.arange(42)
    events = (rows < 9) | (rows >= 21)
    assert log_rank(Sample.of(rows), rows // 21, times, events).chi_squared == pytest.approx(16.79, abs=0.005)
    assert kaplan_meier(times[:21], events[:21], np.array([23.0]))[0] == pytest.approx(0.448, abs=5e-4)


@given(SEEDS, DECIMALS)
def test_delong_agrees_with_its_definition_by_pairs(seed, decimals):
    _, scores, events, rng = tied(seed, decimals)
    other = (scores + rng.normal(0, 0.3, 300)).round(decimals)
    one, two = ((np.sign(s[events][:, None] - s[~events]) + 1) / 2 for s in (scores, other))
    gaps = one - two
    variance = gaps.mean(axis=1).var(ddof=1) / events.sum() + gaps.mean(axis=0).var(ddof=1) / (~events).sum()
    assert compare(Sample.of(np.arange(300)), scores, other, events).z == pytest.approx(gaps.mean() / variance**0.5)


def test_repeating_every_exam_adds_no_certainty():
    exams = repeat_exams(np.random.default_rng(0), 600)
    once, thrice = (
        compare(
            Sample.of(np.tile(exams.patients, n)), *(np.tile(x, n) for x in (exams.risks, exams.other, exams.events))
        )
        for n in (1, 3)
    )
    assert (thrice.z, thrice.auc.low) == pytest.approx((once.z, once.auc.low), abs=1e-5)


@given(SEEDS, DECIMALS, st.sampled_from([0, 1, 9]))
def test_survival_measures_agree_with_lifelines(seed, decimals, time_decimals):
    sample, scores, events, rng = tied(seed, decimals)
    times, groups, at = (
        (1 + rng.exponential(4 - 3 * scores)).round(time_decimals),
        rng.integers(0, 3, 300),
        np.arange(9.0),
    )
    assert concordance(sample, scores, times, events).value == pytest.approx(concordance_index(times, -scores, events))
    assert kaplan_meier(times, events, at) == pytest.approx(
        KaplanMeierFitter().fit(times, events).predict(at).to_numpy()
    )
    expected = multivariate_logrank_test(times, groups, events)
    assert log_rank(Sample.of(np.arange(300)), groups, times, events).p == pytest.approx(expected.p_value)


def test_time_dependent_auc_undoes_censoring():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=60_000)
    times, lost = rng.exponential(np.exp(-1.5 * scores)), rng.exponential(0.8, 60_000)
    got = time_dependent_auc(Sample.of(np.arange(60_000)), scores, np.minimum(times, lost), times < lost, 1)
    assert got.value == pytest.approx(metrics.roc_auc_score(times <= 1, scores), abs=0.005)


def test_calibration_agrees_with_statsmodels():
    exams = repeat_exams(np.random.default_rng(0), 3000, blur=0.5, shift=0.7)
    got, odds, events = (
        calibration(Sample.of(exams.patients), exams.risks, exams.events),
        logit(exams.risks),
        exams.events * 1,
    )
    by_patient = {"cov_type": "cluster", "cov_kwds": {"groups": exams.patients}}
    slope = sm.GLM(events, sm.add_constant(odds), sm.families.Binomial()).fit(**by_patient)
    intercept = sm.GLM(events, np.ones(3000), sm.families.Binomial(), offset=odds).fit(**by_patient)
    for estimate, fit in ((got.slope, slope), (got.intercept, intercept)):
        assert estimate.value == pytest.approx(fit.params[-1])
        assert [estimate.low, estimate.high] == pytest.approx(fit.conf_int()[-1], abs=0.02)
    assert got.brier.value == pytest.approx(metrics.brier_score_loss(events, exams.risks))
    assert [b.observed.value for b in got.bins] == pytest.approx(
        pd.Series(events).groupby(pd.qcut(exams.risks, 10), observed=True).mean()
    )


@given(SEEDS, DECIMALS)
def test_thresholds_meet_their_aims_and_their_figures_agree_with_scikit_learn(seed, decimals):
    sample, scores, events, _ = tied(seed, decimals)
    chosen = choose_thresholds(scores, events, ThresholdAims(sensitivity=0.9, npv=0.75))
    fall_out, recall, levels = metrics.roc_curve(events, scores, drop_intermediate=False)
    assert chosen["high_sensitivity"] == levels[recall >= 0.9][0]
    if "target_npv" in chosen:
        assert (~events[scores < chosen["target_npv"]]).mean() >= 0.75
    point, alerts = operating_point(sample, scores, events, chosen["youden"]), scores >= chosen["youden"]
    assert point.sensitivity.value + point.specificity.value - 1 == pytest.approx((recall - fall_out).max())
    assert (point.ppv.value, point.f1.value) == pytest.approx(
        (metrics.precision_score(events, alerts), metrics.f1_score(events, alerts))
    )
    flagged = scores >= 0.2
    assert net_benefit(scores, events).y[19] == pytest.approx(
        (flagged & events).mean() - (flagged & ~events).mean() / 4, abs=1e-5
    )


def test_too_few_events_are_not_estimable_and_a_perfect_share_is_not_certain():
    scores, patients = np.linspace(0, 1, 200), np.arange(200) // 2
    assert ranking(Sample.of(patients), scores, np.arange(200) >= 182).auc.value is None  # 18 exams, of 9 patients
    sensitivity = operating_point(Sample.of(patients), scores, np.arange(200) >= 160, 0.5).sensitivity
    assert (sensitivity.value, sensitivity.low) == (1, pytest.approx(0.832, abs=1e-3))


def test_intervals_cover_with_repeat_exams():
    """A quick, coarse run of benchmarks/intervals.py."""
    shares = intervals.coverage(runs=200, size=600, population=200_000)
    assert shares.pop("AUC, drawing rows") < 0.87
    assert min(shares.values()) >= 0.9
    assert 0.93 <= np.mean(list(shares.values())) <= 0.97


def test_a_year_of_looks_rarely_cries_wolf_and_finds_a_real_fall():
    rng = np.random.default_rng(0)
    false = [simulation.first(Finding.DEGRADED, simulation.weekly_findings(rng, 11, 800)) for _ in range(200)]
    delays = [simulation.first(Finding.DEGRADED, simulation.weekly_findings(rng, 11, 4000, 26)) for _ in range(30)]
    assert np.isfinite(false).mean() <= 0.05
    assert np.median(delays) < 26


def figures(auc=0.8, ratio=1.0, events=400):
    return Evidence(
        events=events,
        degrees=events,
        auc=auc,
        logit_auc_error=1.5 / events**0.5,
        observed_over_expected=ratio,
        log_ratio_error=events**-0.5,
    )


@pytest.mark.parametrize(
    ("now", "reference", "finding"),
    [
        ([figures()], figures(), Finding.HOLDING),
        ([figures(events=20)], figures(), Finding.TOO_EARLY),
        ([figures(events=10**6)], figures(events=30), Finding.TOO_EARLY),
        ([figures(auc=0.7)], figures(), Finding.DEGRADED),
        ([figures(auc=0.79, events=10**6)], figures(events=10**6), Finding.HOLDING),
        ([figures(), figures(auc=0.68)], figures(), Finding.DEGRADED),
        ([figures(), figures(auc=0.73, events=25)], figures(), Finding.TOO_EARLY),
        ([figures(ratio=1.6)], figures(), Finding.DEGRADED),
        ([figures(ratio=0.6)], figures(), Finding.DEGRADED),
        ([figures(ratio=1)], figures(ratio=1.6), Finding.HOLDING),
    ],
)
def test_the_verdict(now, reference, finding):
    assert judge(now, reference, Margins()) is finding


def test_the_events_needed_are_enough_and_none_can_mend_a_small_reference():
    more = events_needed([figures(events=20)], 20, figures(), Margins())
    assert [judge([figures(events=20 + n)], figures(), Margins()) for n in (more * 0.9 // 1, more)] == [
        Finding.TOO_EARLY,
        Finding.HOLDING,
    ]
    assert events_needed([], 0, figures(), Margins()) == pytest.approx(more + 20, rel=0.05)
    assert events_needed([figures(events=20)], 20, figures(events=30), Margins()) is None


def test_a_perfect_small_sample_is_not_taken_as_certain():
    rows = np.arange(20)
    assert evidence(rows, (rows + 1) / 21, rows >= 10).auc_limit(-1.645) < 0.8
    assert periods(rows, (rows + 1) / 21, rows >= 11, rows * 1.0) == []


@pytest.mark.parametrize(
    ("part", "points"),
    [
        ("respiratory_rate", {8: 3, 9: 1, 11: 1, 12: 0, 20: 0, 21: 2, 24: 2, 25: 3}),
        ("spo2", {91: 3, 92: 2, 93: 2, 94: 1, 95: 1, 96: 0}),
        ("supplemental_oxygen", {0: 0, 1: 2}),
        ("systolic_bp", {90: 3, 91: 2, 100: 2, 101: 1, 110: 1, 111: 0, 219: 0, 220: 3}),
        ("heart_rate", {40: 3, 41: 1, 50: 1, 51: 0, 90: 0, 91: 1, 110: 1, 111: 2, 130: 2, 131: 3}),
        ("temperature", {35: 3, 35.1: 1, 36: 1, 36.1: 0, 38.02: 0, 38.1: 1, 39: 1, 39.1: 2}),
    ],
)
def test_news2_follows_the_chart_at_every_edge(part, points):
    values = np.array([*points, np.nan], dtype=np.float32)
    got = news2({name: values if name == part else values * np.nan for name in PARTS})
    assert np.array_equal(got, [*points.values(), np.nan], equal_nan=True)
