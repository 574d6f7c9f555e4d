"""Calibration: how closely predicted probabilities match observed frequencies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_ext.metrics.masks import compute_region_mask
from monai_ext.metrics.summary import compute_optional_mean
from monai_ext.networks.probabilities import convert_to_probabilities
from monai_ext.task import Task

CALIBRATION_BIN_COUNT = 10
CALIBRATION_CHUNK_ELEMENT_COUNT = 2**22
BIN_STATISTIC_COUNT = 3  # the voxel count, the sum of probabilities, and the count of labeled voxels


def _compute_bin_statistics(probabilities: np.ndarray, true_mask: np.ndarray) -> np.ndarray:
    """Return the statistics ``(3, bins)`` of one region, from two flattened arrays."""
    # Most voxels are in the first bin, so its statistics are computed by subtraction.
    upper_indices = np.flatnonzero(probabilities >= 1 / CALIBRATION_BIN_COUNT)
    upper_probabilities = probabilities[upper_indices]
    bin_indices = (upper_probabilities * CALIBRATION_BIN_COUNT).astype(int).clip(1, CALIBRATION_BIN_COUNT - 1)
    voxel_counts = np.bincount(bin_indices, minlength=CALIBRATION_BIN_COUNT)
    probability_sums = np.bincount(bin_indices, upper_probabilities, CALIBRATION_BIN_COUNT)
    labeled_counts = np.bincount(bin_indices, true_mask[upper_indices], CALIBRATION_BIN_COUNT)
    statistics = np.array([voxel_counts, probability_sums, labeled_counts], float)
    totals = np.array([len(true_mask), probabilities.sum(dtype=float), np.count_nonzero(true_mask)])
    statistics[:, 0] = totals - statistics.sum(1)
    return statistics


def compute_calibration_bins(logits: Tensor, label: Tensor, task: Task) -> np.ndarray:
    """Accumulate one case's calibration statistics.

    Args:
        logits: ``(C, X, Y, Z)``. The spatial axes may have any order; their order in memory is the fastest.
        label: class indices ``(X, Y, Z)``, with the same axis order.
        task: defines the regions and the activation.

    Returns:
        An array ``(regions, 3, bins)``: for each probability bin, the voxel count, the sum of the probabilities, and
        the count of labeled voxels.
    """
    statistics = np.zeros((len(task.regions), BIN_STATISTIC_COUNT, CALIBRATION_BIN_COUNT))
    chunk_size = max(1, CALIBRATION_CHUNK_ELEMENT_COUNT // logits[:, 0].numel())
    for logit_chunk, label_chunk in zip(logits.split(chunk_size, 1), label.split(chunk_size)):
        probabilities = convert_to_probabilities(logit_chunk[None], task.softmax)[0].flatten(1).cpu().numpy()
        flattened_label = label_chunk.flatten().to(torch.uint8).numpy()
        for region_index, class_indices in enumerate(task.regions.values()):
            region_probabilities = probabilities[class_indices].sum(0) if task.softmax else probabilities[region_index]
            true_mask = compute_region_mask(flattened_label, class_indices)
            statistics[region_index] += _compute_bin_statistics(region_probabilities, true_mask)
    return statistics


def summarize_calibration(statistics: Iterable[np.ndarray], task: Task) -> dict[str, Any]:
    """Return the calibration errors and the reliability curve of each labeled region, and their mean error.

    ``statistics`` is the sum of ``compute_calibration_bins`` over the cases.
    """
    regions: dict[str, Any] = {}
    for region, (voxel_counts, probability_sums, labeled_counts) in zip(task.regions, statistics):
        if not labeled_counts.any():
            continue
        absolute_error = np.abs(probability_sums - labeled_counts).sum()
        is_occupied = voxel_counts > 0
        bin_sums = np.column_stack([probability_sums, labeled_counts])
        regions[region] = {
            "ece": float(absolute_error / voxel_counts.sum()),
            "calibration_error": float(absolute_error / (probability_sums.sum() + labeled_counts.sum())),
            "curve": (bin_sums[is_occupied] / voxel_counts[is_occupied, None]).tolist(),
        }
    mean_error = compute_optional_mean(scores["calibration_error"] for scores in regions.values())
    return {"calibration_error": mean_error, "calibration": regions}
