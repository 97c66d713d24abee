import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from forewarn_models.statistics.change import Numbers, Share, count_change, expected_auc, fisher_tail, onset


@given(st.integers(0, 30), st.integers(1, 30), st.integers(0, 300), st.integers(1, 300))
def test_fishers_tail_is_scipys_on_whole_numbers(a, b, c, d):
    expected = stats.fisher_exact([[a, b], [c, d]], alternative="greater").pvalue
    assert fisher_tail(a, a + b, c, c + d) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("exams", [10, 200])
def test_p_values_hold_their_level_with_repeat_exams_ties_and_skew(exams):
    rng = np.random.default_rng(0)

    def sample(count):
        patients = np.repeat(np.arange(count), rng.geometric(0.35, count))[:count]
        return np.exp(rng.normal(0, 1, count)[patients] + rng.normal(0, 0.3, count)).clip(1).round(1), patients

    found = []
    for _ in range(1500):
        (before, theirs), (now, ours) = sample(400), sample(exams)
        numbers = min(change.p for change in Numbers(before, theirs).changes(now, ours))
        found.append(
            (
                numbers,
                Share(before > 4, theirs).change(now > 4, ours).p,
                stats.ks_2samp(before, now, method="asymp").pvalue,
            )
        )
    numbers, share, by_row = (np.array(found) < 0.01).mean(axis=0)
    assert max(numbers, share) <= 0.015 < by_row


def test_one_patient_with_many_exams_is_not_a_change():
    rng, patients = np.random.default_rng(0), np.r_[np.arange(35), np.full(15, 35)]
    values = np.r_[rng.normal(size=35), np.full(15, 9.0)]
    assert min(change.p for change in Numbers(rng.normal(size=500), np.arange(500)).changes(values, patients)) > 0.05
    assert Share(np.zeros(500, dtype=bool), np.arange(500)).change(values > 5, patients).p > 0.01


def test_the_onset_of_a_change_and_a_fall_in_volume():
    assert onset(np.random.default_rng(0).normal(size=500) + 2 * (np.arange(500) >= 430)) == pytest.approx(430, abs=3)
    assert count_change(48, [55, 60, 49, 52], 1).p > 0.3 > 1e-6 > count_change(10, [55, 60, 49, 52], 1).p


def test_expected_auc_is_what_calibrated_risks_achieve():
    rng = np.random.default_rng(0)
    risks = rng.beta(1, 4, 200_000).round(2)
    assert expected_auc(risks) == pytest.approx(roc_auc_score(rng.random(len(risks)) < risks, risks), abs=0.004)
