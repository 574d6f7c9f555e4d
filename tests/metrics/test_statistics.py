import numpy as np
import pytest
from scipy import stats

from monai_ext.cases.patients import group_by_patient
from monai_ext.io.case import Case
from monai_ext.metrics.statistics import apply_holm_correction, compute_bootstrap_intervals, compute_paired_t_test

SCORES = np.random.default_rng(0).beta(5, 2, 40)
CASE_INDICES = np.arange(len(SCORES))


def compute_mean_interval(scores, group_indices):
    return compute_bootstrap_intervals(scores.reshape(-1, 1, 1), group_indices)[-1, 0]


def test_the_bootstrap_interval_matches_scipy():
    expected = stats.bootstrap([SCORES], np.mean, method="percentile", random_state=0).confidence_interval
    assert compute_mean_interval(SCORES, CASE_INDICES) == pytest.approx(expected, abs=0.005)


def test_duplicates_within_a_group_do_not_narrow_the_interval():
    expected = compute_mean_interval(SCORES, CASE_INDICES)
    assert compute_mean_interval(SCORES.repeat(9), CASE_INDICES.repeat(9)) == pytest.approx(expected)


def test_a_single_group_has_no_interval():
    assert np.isnan(compute_bootstrap_intervals(SCORES.reshape(-1, 1, 1), np.zeros_like(CASE_INDICES))).all()


def test_cases_linked_by_a_patient_or_a_group_form_one_cluster():
    linked_cases = [Case(id="a", patient="1"), Case(id="b", patient="1", group="x"), Case(id="c", group="x")]
    separate_case = Case(id="d", group="1")
    assert len(set(group_by_patient([*linked_cases, separate_case]).values())) == 2


@pytest.mark.parametrize("cases_per_group", [1, 3])
def test_the_paired_t_test_matches_scipy_on_one_case_per_group(cases_per_group):
    scores, baseline_scores = np.random.default_rng(0).random((2, 12))
    reference = stats.ttest_rel(scores, baseline_scores)
    expected = [np.mean(scores - baseline_scores), *reference.confidence_interval(), reference.pvalue]
    scores_by_case = dict(enumerate(scores.repeat(cases_per_group)))
    baseline_scores_by_case = dict(enumerate(baseline_scores.repeat(cases_per_group)))
    groups = {case_id: case_id // cases_per_group for case_id in scores_by_case}
    result = compute_paired_t_test(scores_by_case, baseline_scores_by_case, groups)
    assert list(result.values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("baseline_scores", "published_p_value"),
    [
        ([94.5, 93.8, 94.1, 93.0, 94.1], 0.004),
        ([94.5, 94.1, 94.9, 92.4, 94.5], 0.025),
        ([94.1, 94.2, 93.9, 93.6, 94.5], 0.002),
    ],
)
def test_the_paired_t_test_reproduces_the_p_values_of_the_mimo_fan_paper(baseline_scores, published_p_value):
    mimo_fan_scores = [96.2, 95.6, 94.6, 95.7, 96.2]
    result = compute_paired_t_test(dict(enumerate(mimo_fan_scores)), dict(enumerate(baseline_scores)), {})
    one_sided_p_value = result["p"] / 2
    assert round(one_sided_p_value, 3) == published_p_value


def test_holm_correction_adjusts_the_defined_p_values():
    assert apply_holm_correction([None, 0.04, 0.01, 0.03]) == pytest.approx([None, 0.06, 0.03, 0.06])


def test_holm_correction_adjusts_ties_equally():
    assert apply_holm_correction([0.02, 0.02]) == [0.04, 0.04]
