"""Confidence intervals and tests that treat the cases of a patient or group as one cluster."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

BOOTSTRAP_RESAMPLE_COUNT = 2000
BOOTSTRAP_BATCH_SIZE = 100
BOOTSTRAP_SEED = 0
INTERVAL_PERCENTILES = (2.5, 97.5)
INTERVAL_UPPER_QUANTILE = 0.975
STATISTICAL_TEST_DESCRIPTION = "two-sided paired t-test, clustered by patient or group, with Holm's correction"
T_TEST_KEYS = ("difference", "difference_low", "difference_high", "p")

CaseGroups = Mapping[str, str]
"""The group of each case ID. A case that is not listed forms a separate group."""


def compute_group_indices(case_ids: Sequence[str], groups: CaseGroups) -> np.ndarray:
    """Return the index of each case's group. The indices are consecutive from 0."""
    group_names = [groups.get(case_id, case_id) for case_id in case_ids]
    _, group_indices = np.unique(group_names, return_inverse=True)
    return group_indices


def _resample_means(group_totals: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return one batch of bootstrap means ``(resamples, regions + 1, metrics)``, ending with the mean over regions.

    ``group_totals`` is ``(groups, 2, regions, metrics)``: each group's sums of scores, and its counts of scores.
    """
    group_count = len(group_totals)
    resamples = generator.integers(group_count, size=(BOOTSTRAP_BATCH_SIZE, group_count))
    multiplicities = [np.bincount(resample, minlength=group_count) for resample in resamples]
    resampled_totals = np.tensordot(np.array(multiplicities, float), group_totals, 1)
    region_means = resampled_totals[:, 0] / resampled_totals[:, 1]
    return np.concatenate([region_means, np.nanmean(region_means, 1, keepdims=True)], 1)


def compute_bootstrap_intervals(scores: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    """Compute 95% percentile intervals of mean scores, by resampling whole groups.

    Args:
        scores: ``(cases, regions, metrics)``, with NaN where a case has no score.
        group_indices: each case's group, from ``compute_group_indices``.

    Returns:
        The bounds ``(regions + 1, metrics, 2)``. The last row is for the mean over regions. An interval is NaN if
        fewer than two groups have a score.
    """
    group_count = group_indices.max(initial=-1) + 1
    _, region_count, metric_count = scores.shape
    if group_count < 2:
        return np.full((region_count + 1, metric_count, 2), np.nan)
    case_totals = np.stack([np.nan_to_num(scores), ~np.isnan(scores)], 1)
    group_totals = np.zeros((group_count, 2, region_count, metric_count))
    np.add.at(group_totals, group_indices, case_totals)

    generator = np.random.default_rng(BOOTSTRAP_SEED)
    batch_count = BOOTSTRAP_RESAMPLE_COUNT // BOOTSTRAP_BATCH_SIZE
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # for metrics that no resampled case has
        means = np.concatenate([_resample_means(group_totals, generator) for _ in range(batch_count)])
        intervals = np.moveaxis(np.nanpercentile(means, INTERVAL_PERCENTILES, axis=0), 0, -1)

    scored_group_counts = (group_totals[:, 1] > 0).sum(0)
    region_has_interval = scored_group_counts > 1
    has_interval = np.vstack([region_has_interval, region_has_interval.any(0)])
    return np.where(has_interval[..., None], intervals, np.nan)


def compute_paired_t_test(
    scores: Mapping[str, float], baseline_scores: Mapping[str, float], groups: CaseGroups
) -> dict[str, float | None]:
    """Compare two methods on the cases that both have scored.

    The standard error is cluster-robust. With one case per group, this is the ordinary paired t-test.

    Args:
        scores: one method's score for each case ID.
        baseline_scores: the other method's, which are subtracted.
        groups: the group of each case ID.

    Returns:
        The mean ``difference``, its 95% t-interval from ``difference_low`` to ``difference_high``, and the two-sided
        ``p``. All are ``None`` without common cases, and all but ``difference`` with a single group.
    """
    case_ids = [case_id for case_id in scores if case_id in baseline_scores]
    undefined_result: dict[str, float | None] = dict.fromkeys(T_TEST_KEYS)
    if not case_ids:
        return undefined_result
    differences = np.array([scores[case_id] - baseline_scores[case_id] for case_id in case_ids])
    mean_difference = float(differences.mean())
    group_residuals = np.bincount(compute_group_indices(case_ids, groups), differences - mean_difference)
    group_count = len(group_residuals)
    degrees_of_freedom = group_count - 1
    if not degrees_of_freedom:
        return undefined_result | {"difference": mean_difference}

    sum_variance = (group_residuals**2).sum() * group_count / degrees_of_freedom
    standard_error = float(np.sqrt(sum_variance) / len(differences))
    half_width = float(stdtrit(degrees_of_freedom, INTERVAL_UPPER_QUANTILE)) * standard_error
    if standard_error:
        p_value = float(2 * stdtr(degrees_of_freedom, -abs(mean_difference) / standard_error))
    else:
        p_value = 0.0 if mean_difference else 1.0
    return {
        "difference": mean_difference,
        "difference_low": mean_difference - half_width,
        "difference_high": mean_difference + half_width,
        "p": p_value,
    }


def apply_holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Return ``p_values`` adjusted by Holm's step-down method. ``None`` is kept, and does not count as a test."""
    sorted_p_values = sorted(p_value for p_value in p_values if p_value is not None)
    adjusted_p_values = {}
    running_maximum = 0.0
    for rank, p_value in enumerate(sorted_p_values):
        running_maximum = max(running_maximum, p_value * (len(sorted_p_values) - rank))
        adjusted_p_values[p_value] = min(1.0, float(running_maximum))
    return [None if p_value is None else adjusted_p_values[p_value] for p_value in p_values]
