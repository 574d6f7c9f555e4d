"""Means of the metrics over cases, with their confidence intervals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from monai_ext.metrics.cases import CUBIC_MM_PER_ML, DEFAULT_METRIC_OPTIONS, METRIC_NAMES, MetricOptions
from monai_ext.metrics.masks import compute_dice_from_counts
from monai_ext.metrics.statistics import CaseGroups, compute_bootstrap_intervals, compute_group_indices
from monai_ext.task import Task

ScoreRows = Sequence[Mapping[str, Any]]
"""Rows from ``score_case``: one for each case and region."""

ISIC_JACCARD_THRESHOLD = 0.65
SINGLE_VOXEL_THRESHOLD = 1.5  # between one voxel and two, so that rounded sizes compare correctly
EMPTY_MASK_RULE = (
    "A region that is empty in both masks scores 1, with HD95 0. If only one mask is empty, it scores 0 and its HD95 "
    "is the image's diagonal. A region that no case has gets no score. Cases with no labelled pixel at all are left "
    "out of every mean, and give the false alarm rate."
)


class _ConfidenceIntervals(NamedTuple):
    """Intervals keyed by ``"<metric>_interval"``, and the number of groups that were resampled."""

    by_region: dict[str, dict[str, Any]]
    mean_over_regions: dict[str, Any]
    group_count: int


def compute_optional_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the ``values`` that are not ``None``, or ``None`` if there are none."""
    defined_values = [value for value in values if value is not None]
    return sum(defined_values) / len(defined_values) if defined_values else None


def _compute_metric_mean(rows: ScoreRows, metric: str) -> float | None:
    """Return the mean of ``metric`` over the rows that define it, with NumPy's more accurate pairwise summation."""
    values = [row[metric] for row in rows if row[metric] is not None]
    return float(np.mean(values)) if values else None


def get_metric_units(task: Task) -> dict[str, str]:
    """Return the units of distances, under ``"hd95"``, and of sizes."""
    return {"hd95": "px", "size": "px"} if task.is_2d else {"hd95": "mm", "size": "ml"}


def _find_labeled_regions(rows: ScoreRows) -> set[str]:
    return {row["region"] for row in rows if row["true_voxels"]}


def select_scored_rows(rows: ScoreRows) -> ScoreRows:
    """Return the ``rows`` that means include: of cases with a non-empty label, for regions that some label has."""
    labeled_regions = _find_labeled_regions(rows)
    return [row for row in rows if row["has_lesion"] and row["region"] in labeled_regions]


def clear_absent_region_scores(rows: ScoreRows) -> list[dict[str, Any]]:
    """Return copies of ``rows``, with ``None`` for the metrics of each region that no label contains."""
    labeled_regions = _find_labeled_regions(rows)
    cleared_rows = [dict(row) for row in rows]
    for row in cleared_rows:
        if row["region"] not in labeled_regions:
            row.update(dict.fromkeys(METRIC_NAMES))
    return cleared_rows


def compute_case_mean_scores(rows: ScoreRows, metric: str = "dice") -> dict[str, float]:
    """Return each case's mean of ``metric`` over those of its ``rows`` that ``select_scored_rows`` keeps."""
    scores_by_case = defaultdict(list)
    for row in select_scored_rows(rows):
        if row.get(metric) is not None:
            scores_by_case[row["case"]].append(row[metric])
    return {case_id: sum(scores) / len(scores) for case_id, scores in scores_by_case.items()}


def _compute_min_lesion_size(row: Mapping[str, Any], is_2d: bool, options: MetricOptions) -> float:
    """Return ``options.min_lesion_size`` in the units of the sizes in ``row``, which has at least one lesion."""
    if isinstance(options.min_lesion_size, str):
        return SINGLE_VOXEL_THRESHOLD * row["true_size"] / row["true_voxels"]
    return options.min_lesion_size if is_2d else options.min_lesion_size / CUBIC_MM_PER_ML


def _compute_small_lesion_recall(rows: ScoreRows, is_2d: bool, options: MetricOptions) -> float | None:
    """Return the detected fraction of the smallest third of the lesions that exceed the minimum size."""
    lesions = []
    for row in rows:
        if row["each_lesion"]:
            min_size = _compute_min_lesion_size(row, is_2d, options)
            lesions += [(size, is_detected) for size, is_detected in row["each_lesion"] if size > min_size]
    if not lesions:
        return None
    sorted_sizes = sorted(size for size, _ in lesions)
    max_small_size = sorted_sizes[(len(sorted_sizes) - 1) // 3]
    return compute_optional_mean(is_detected for size, is_detected in lesions if size <= max_small_size)


def _sum_column(rows: ScoreRows, column: str) -> int:
    return sum(row[column] for row in rows)


def _compute_global_dice(rows: ScoreRows) -> float | None:
    """Return the Dice of the voxel counts summed over ``rows``."""
    if not rows:
        return None
    return compute_dice_from_counts(
        _sum_column(rows, "shared_voxels"), _sum_column(rows, "predicted_voxels"), _sum_column(rows, "true_voxels")
    )


def _summarize_region(rows: ScoreRows, is_2d: bool, options: MetricOptions) -> dict[str, Any]:
    """Return one region's means and counts, given its rows for the cases with a non-empty label."""
    scored_rows = select_scored_rows(rows)
    labeled_rows = [row for row in scored_rows if row["true_voxels"]]
    size_errors = [row["predicted_size"] - row["true_size"] for row in scored_rows if row["true_size"] is not None]
    summary = {metric: _compute_metric_mean(scored_rows, metric) for metric in METRIC_NAMES}
    if is_2d:
        jaccard_scores = [row["jaccard"] for row in scored_rows]
        thresholded_scores = [score if score >= ISIC_JACCARD_THRESHOLD else 0.0 for score in jaccard_scores]
        summary["thresholded_jaccard"] = compute_optional_mean(thresholded_scores)
    return summary | {
        "global_dice": _compute_global_dice(scored_rows),
        "labelled_cases": len(labeled_rows),
        "dice_where_labelled": compute_optional_mean(row["dice"] for row in labeled_rows),
        "hd95_undefined": sum(bool(row["true_voxels"]) != bool(row["predicted_voxels"]) for row in scored_rows),
        "small_lesion_recall": _compute_small_lesion_recall(rows, is_2d, options),
        "size_bias": compute_optional_mean(size_errors),
        "size_difference": compute_optional_mean(map(abs, size_errors)),
        "lesions": _sum_column(rows, "lesions"),
        "lesions_detected": _sum_column(rows, "lesions_detected"),
        "false_alarms": _sum_column(rows, "false_alarms"),
    }


def _name_intervals(intervals: np.ndarray) -> dict[str, Any]:
    """Return the bounds ``(metrics, 2)`` by key, with ``None`` for an undefined interval."""
    return {
        f"{metric}_interval": None if np.isnan(bounds).any() else bounds.tolist()
        for metric, bounds in zip(METRIC_NAMES, intervals)
    }


def _compute_confidence_intervals(rows: ScoreRows, regions: Sequence[str], groups: CaseGroups) -> _ConfidenceIntervals:
    case_ids = list(dict.fromkeys(row["case"] for row in rows))
    case_indices = {case_id: index for index, case_id in enumerate(case_ids)}
    region_indices = {region: index for index, region in enumerate(regions)}
    scores = np.full((len(case_ids), len(regions), len(METRIC_NAMES)), np.nan)
    for row in rows:
        scores[case_indices[row["case"]], region_indices[row["region"]]] = [row[metric] for metric in METRIC_NAMES]
    group_indices = compute_group_indices(case_ids, groups)
    *region_intervals, mean_intervals = map(_name_intervals, compute_bootstrap_intervals(scores, group_indices))
    return _ConfidenceIntervals(dict(zip(regions, region_intervals)), mean_intervals, len(set(group_indices)))


def summarize_scores(
    rows: ScoreRows, task: Task, groups: CaseGroups | None = None, options: MetricOptions = DEFAULT_METRIC_OPTIONS
) -> dict[str, Any]:
    """Summarize the metrics of a dataset.

    Args:
        rows: the rows of ``score_case`` for all cases.
        task: defines the regions and the units.
        groups: the patient or group of each case ID, for the confidence intervals.
        options: the parameters with which the rows were computed.

    Returns:
        The metrics of ``summary.json``: each region's means over cases, their means over regions, 95% confidence
        intervals, and the fraction of the cases with an empty label that have a non-empty prediction.
    """
    options = options.apply_conventions(task)
    rows_by_region: dict[str, list] = {region: [] for region in task.regions}
    for row in rows:
        if row["has_lesion"]:
            rows_by_region[row["region"]].append(row)
    intervals = _compute_confidence_intervals(select_scored_rows(rows), list(task.regions), groups or {})
    region_summaries = {
        region: _summarize_region(region_rows, task.is_2d, options) | intervals.by_region[region]
        for region, region_rows in rows_by_region.items()
    }

    summary: dict[str, Any] = {"cases": len({row["case"] for row in rows}), "groups": intervals.group_count}
    for metric in (*METRIC_NAMES, "dice_where_labelled"):
        summary[f"mean_{metric}"] = _compute_metric_mean(list(region_summaries.values()), metric)
    for key, bounds in intervals.mean_over_regions.items():
        summary[f"mean_{key}"] = bounds

    negative_cases = {row["case"] for row in rows if not row["has_lesion"]}
    false_positive_cases = {row["case"] for row in rows if not row["has_lesion"] and row["predicted_voxels"]}
    return summary | {
        "regions": region_summaries,
        "cases_without_geometry": len({row["case"] for row in rows if row["true_size"] is None}),
        "cases_without_lesion": len(negative_cases),
        "false_alarm_rate": len(false_positive_cases) / len(negative_cases) if negative_cases else None,
        "units": get_metric_units(task),
        "criteria": asdict(options),
        "empty_mask_rule": EMPTY_MASK_RULE,
    }
